"""From a variant and all that it extends to a recipe."""

from collections import Counter
from dataclasses import asdict
from functools import partial

from data_pipeline.operations import SIGNALS
from fineweb_ablate.config.binding import Binding
from fineweb_ablate.config.language import language_defaults
from fineweb_ablate.config.rules import Rules
from fineweb_ablate.config.validation import validate
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.recipe import Dedup, Edit, Filter, Recipe, Rehydrate, Step
from fineweb_ablate.experiment.settings import Config, VariantConfig
from fineweb_ablate.experiment.source import SourceConfig


def resolve_recipe(lineage: list[VariantConfig], config: Config, binding: Binding) -> tuple[Recipe, set[str]]:
    """Also returns the names of the rules and rule sets that it uses."""
    rules = Rules(
        [config.rules, *(variant.rules for variant in lineage)], partial(language_defaults, config, binding.thresholds)
    )
    names: list[str] = []
    pooled: list[set[str]] = []
    extractor, source = "trafilatura", config.source
    for variant in lineage:
        if variant.source:
            # Another format starts afresh: the experiment's path and keys are not for it.
            new_format = variant.source.get("format", source.format)
            fresh = {"files": 1} if new_format == "commoncrawl" else {}
            inherited = asdict(source) if new_format == source.format else fresh
            source = validate(SourceConfig, {**inherited, **variant.source}, "source")
        extractor = variant.extractor or extractor
        pooled += [set(names)] * variant.pool
        names = steps_after(variant, names, rules)
        for name in variant.rules:
            if name not in rules.also_used and set(rules.expand([name])).isdisjoint(rules.with_referred(names)):
                raise UserError(f"rules.{name} would change nothing: it is not among its steps.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"the step {repeated[0]} comes twice.")
    # A corpus that is named by its path is taken as it is.
    pool = rules.expand(config.experiment.pool) if source.path not in config.corpora else []
    if names[: len(pool)] != pool:
        raise UserError("its steps do not start with experiment.pool.")

    steps, pools = (
        tuple(rules.step(name, binding) for name in names),
        sorted({len(set(names) & set(own)) for own in (pool, *pooled)} - {0}),
    )
    for index, step in enumerate(steps):
        _check_needs(step, steps[max((size for size in pools if size <= index), default=0) : index])
        if isinstance(step, Rehydrate) and (
            max(pools, default=0) > index or any(isinstance(s, Rehydrate) for s in steps[:index])
        ):
            raise UserError(f"{step.name} must be its only rehydration, and come after any pool.")
    focus = (
        tuple(name for name in rules.expand([config.rule]) if name in names)
        if config.rule and config.rule in rules.layers
        else ()
    )
    return Recipe(source, extractor, steps, tuple(pools), focus, tuple(lineage)), set(names) | rules.also_used


def steps_after(variant: VariantConfig, inherited: list[str], rules: Rules) -> list[str]:
    """A step that it inherits, removes and lists again moves to the end."""
    added, removed = rules.expand(variant.steps or ()), rules.expand(variant.without)
    for name in variant.without:
        if {*inherited, *added}.isdisjoint(rules.expand([name])):
            raise UserError(f"without names {name}, which is not among its steps.")
    kept = [name for name in inherited if name not in removed]
    return kept + [name for name in added if name not in removed or name in inherited]


def _check_needs(step: Step, earlier: tuple[Step, ...]) -> None:
    edits = [own.call.name for own in earlier if isinstance(own, Edit)]
    if isinstance(step, Filter) and step.call is None and SIGNALS[step.column] not in edits:
        raise UserError(f"{step.name} needs the edit {SIGNALS[step.column]} before it, on its side of the pool.")
    dedups = [own.name for own in earlier if isinstance(own, Dedup) and own.call.name != "lines"]
    if isinstance(step, Rehydrate) and step.dedup not in dedups:
        raise UserError(f"{step.name} needs the deduplication {step.dedup} before it, on its side of the pool.")
