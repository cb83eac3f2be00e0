"""From a variant and all that it extends to a recipe."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from data_pipeline.operations import SIGNALS
from fineweb_ablate.config.binding import Binding
from fineweb_ablate.config.language import language_defaults
from fineweb_ablate.config.lineage import Lineage
from fineweb_ablate.config.rules import Rules
from fineweb_ablate.config.validation import validate
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.recipe import (
    Dedup,
    Edit,
    Filter,
    Recipe,
    Rehydrate,
    Repeat,
    Step,
    columns_of,
    inner_step,
)
from fineweb_ablate.experiment.rewrite import pools_before_rewrites
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.experiment.variant import VariantConfig

DEFAULT_EXTRACTOR = "trafilatura"


def resolve_recipe(lineage: Lineage, config: Config, binding: Binding) -> tuple[Recipe, set[str]]:
    """Apply each definition in turn. Gives the recipe, and the names of the rules and rule sets that it uses."""
    layers = [config.rules, *(variant.rules for variant in lineage)]
    rules = Rules(layers, defaults=partial(language_defaults, config, binding.thresholds))
    source = config.source
    extractor = DEFAULT_EXTRACTOR
    step_names: list[str] = []
    # For each pool, the steps that come before it.
    pooled_steps: list[list[str]] = []
    for variant in lineage:
        source = _source_after(variant, source)
        extractor = variant.extractor or extractor
        if variant.pool:
            pooled_steps.append(step_names)
        step_names = steps_after(variant, step_names, rules)
        _check_rules_are_used(variant, step_names, rules)
    repeated = [name for name, count in Counter(step_names).items() if count > 1]
    if repeated:
        raise UserError(f"the step {repeated[0]} comes twice.")

    sieve: list[str] = []
    # A corpus that is named by its path is taken as it is.
    if source.path not in config.corpora:
        experiment_pool = rules.expand(config.experiment.pool)
        if step_names[: len(experiment_pool)] != experiment_pool:
            raise UserError("its steps do not start with experiment.pool.")
        pooled_steps.append(experiment_pool)
        sieve = rules.expand(config.experiment.sieve)
        if step_names[: len(sieve)] != sieve:
            raise UserError("its steps do not start with experiment.sieve. To do without one, set that to [].")
    # A later `without` may have taken steps out of a pool, or all of them.
    pools = sorted({len(set(step_names) & set(pooled)) for pooled in pooled_steps} - {0})

    steps = tuple(rules.step(name, binding) for name in step_names)
    pools = sorted({*pools, *pools_before_rewrites(steps)})
    _check_order(steps, pools)
    _check_sieve(steps[: len(sieve)])
    focus = rules.expand([config.rule]) if config.rule and config.rule in rules.layers else []
    recipe = Recipe(
        source=source,
        extractor=extractor,
        steps=steps,
        pools=tuple(pools),
        sieved=len(sieve),
        focus=tuple(name for name in focus if name in step_names),
        lineage=tuple(lineage),
    )
    return recipe, set(step_names) | rules.also_used


def steps_after(variant: VariantConfig, inherited: list[str], rules: Rules) -> list[str]:
    """The names of the steps once the variant has changed the inherited ones.

    A step that it inherits, removes and lists again moves to the end.
    """
    added = rules.expand(variant.steps or ())
    removed = rules.expand(variant.without)
    for name in variant.without:
        if {*inherited, *added}.isdisjoint(rules.expand([name])):
            raise UserError(f"without names {name}, which is not among its steps.")
    kept = [name for name in inherited if name not in removed]
    return kept + [name for name in added if name not in removed or name in inherited]


def _source_after(variant: VariantConfig, inherited: SourceConfig) -> SourceConfig:
    if not variant.source:
        return inherited
    source_format = variant.source.get("format", inherited.format)
    # Another format starts afresh: the experiment's path and keys are not for it.
    if source_format == inherited.format:
        defaults = asdict(inherited)
    elif source_format == "commoncrawl":
        defaults = {"files": 1}
    else:
        defaults = {}
    return validate(SourceConfig, {**defaults, **variant.source}, "source")


def _check_rules_are_used(variant: VariantConfig, step_names: list[str], rules: Rules) -> None:
    for name in variant.rules:
        if name not in rules.also_used and set(rules.expand([name])).isdisjoint(rules.with_referred(step_names)):
            raise UserError(f"rules.{name} would change nothing: it is not among its steps.")


def _check_sieve(steps: Sequence[Step]) -> None:
    for step in steps:
        is_plain = isinstance(step, Filter) and step.call and step.bounds.drop_share == 1 and not step.bounds.shares
        if not is_plain or columns_of(step) or (step.call and step.call.runs_a_model):
            raise UserError(
                f"{step.name} cannot be in experiment.sieve, which takes only filters on a signal, "
                "with no classifier or other model, no column, and no drop_share, top or bottom."
            )


def _check_order(steps: Sequence[Step], pools: Sequence[int]) -> None:
    for index, step in enumerate(steps):
        last_pool = max((size for size in pools if size <= index), default=0)
        _check_needs(step.name, inner_step(step), earlier=steps[last_pool:index])
        if isinstance(step, Repeat):
            is_before_a_pool = max(pools, default=0) > index
            is_second = any(isinstance(earlier, Repeat) for earlier in steps[:index])
            if is_before_a_pool or is_second:
                raise UserError(f"{step.name} must be its only rehydration or upsampling, and come after any pool.")


def _check_needs(name: str, step: Step, earlier: Sequence[Step]) -> None:
    """Check that a step which reads another's output comes after it. A pool keeps no such output."""
    if isinstance(step, Filter) and step.reads_an_edit:
        edits = [edit.call.name for edit in earlier if isinstance(edit, Edit)]
        if SIGNALS[step.column] not in edits:
            raise UserError(f"{name} needs the edit {SIGNALS[step.column]} before it, on its side of the pool.")
    if isinstance(step, Rehydrate):
        dedups = [dedup.name for dedup in earlier if isinstance(dedup, Dedup) and dedup.call.name != "lines"]
        if step.dedup not in dedups:
            raise UserError(f"{name} needs the deduplication {step.dedup} before it, on its side of the pool.")
