"""What is mixed: variants and recipes as they are, or the groups that `mix.by` splits one variant into.

A group is the variant with one more step, such as {label: domain, one_of: [a.com]} or {signal: words, below: 200}.
"""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from data_pipeline.operations import SIGNALS
from fineweb_ablate.commands.mix.counting import COUNT_GROUPS, DEFAULT_LABELS
from fineweb_ablate.commands.mix.trials import data_trial
from fineweb_ablate.commands.searching import Execute
from fineweb_ablate.config.binding import Bound
from fineweb_ablate.config.files import recipe_files
from fineweb_ablate.config.hydra_session import config_dir_of
from fineweb_ablate.config.language import language_defaults, read_thresholds
from fineweb_ablate.config.lineage import Lineage, lineage_of
from fineweb_ablate.config.recipes import resolve_recipe
from fineweb_ablate.config.rules import Rules
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.columns import INPUT_PREFIX
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.labels import BUILT_IN_LABELS, OPERATION_OF_LABEL
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.experiment.variant import VariantConfig
from fineweb_ablate.text import some_of, suggestion, unknown
from fineweb_ablate.workflow.columns import NAMES_SHOWN

# The name of the step that makes a group.
STEP = "ingredient"

Rule = dict[str, Any]


class Ingredients(NamedTuple):
    recipes: dict[str, Recipe]
    notes: list[str]


def named_ingredients(experiment: Experiment) -> Ingredients:
    """Those of `mix.ingredients`, or else the experiment's variants."""
    names = experiment.config.mix.ingredients or [name for name in experiment.variants if name in experiment.recipes]
    if len(names) < 2 or experiment.narrowed_to:
        raise UserError(
            "mix needs ingredients: an experiment of two or more variants, a list such as "
            "'mix.ingredients=[base,fineweb_edu]', or variant=NAME with mix.by=LABEL to split it."
        )
    return Ingredients({name: _named_recipe(name, experiment) for name in names}, notes=[])


def split_ingredients(experiment: Experiment, execute: Execute) -> Ingredients:
    """The groups of the chosen variant, or else of the baseline. It builds the variant's data to find them."""
    config = experiment.config
    by = str(config.mix.by)
    name = _variant_to_split(experiment)
    base = experiment.recipes[name]
    signal = _signal_named(by, base, config)
    keeps_all = signal | {"min": 0, "drop_share": 0} if signal else {"label": by, "none_of": []}
    counts = execute(COUNT_GROUPS, data_trial(experiment, {name: _with_step(base, keeps_all, config)})).json

    notes = []
    if signal:
        rules = _band_rules(by, signal, counts["edges"])
    else:
        rules = _label_rules(by, counts, config.mix.groups or DEFAULT_LABELS)
        notes = _notes_on_labels(by, counts, rules, base)
    if len(rules) < 2:
        raise UserError(_why_not_split(name, by, counts))
    return Ingredients({group: _with_step(base, rule, config) for group, rule in rules.items()}, notes)


def _named_recipe(name: str, experiment: Experiment) -> Recipe:
    if name in experiment.recipes:
        return experiment.recipes[name]
    files = recipe_files(config_dir_of(experiment.command_line))
    if name not in files and name not in experiment.mixtures:
        raise UserError(f"mix.ingredients: {unknown('variant', name, {*experiment.variants, *files})}")
    lineage = [] if name in experiment.mixtures else lineage_of(name, {}, files)
    if not lineage or any(variant.mix for variant in lineage):
        raise UserError(f"mix.ingredients: {name} is a mixture itself.")
    return _resolved(lineage, experiment.config, f"Variant {name}")


def _variant_to_split(experiment: Experiment) -> str:
    variants = experiment.chosen_variants
    name = variants[0] if len(variants) == 1 else str(experiment.config.experiment.baseline)
    if name not in experiment.recipes:
        raise UserError(f"{name} is a mixture, and mix.by splits a variant that is not. Choose one with variant=NAME.")
    return name


def _signal_named(by: str, base: Recipe, config: Config) -> Rule | None:
    """The keys of a filter, without its bounds, if `by` is a signal, or a filter on a signal or a column."""
    if by in BUILT_IN_LABELS or by.startswith(INPUT_PREFIX):
        return None
    layers = [config.rules, *(variant.rules for variant in base.lineage)]
    rules = Rules(layers, defaults=partial(language_defaults, config, read_thresholds))
    return rules.signal_keys(by)


def _with_step(base: Recipe, rule: Rule, config: Config) -> Recipe:
    lineage = [*base.lineage, VariantConfig(steps=(STEP,), rules={STEP: rule})]
    return _resolved(lineage, config, "mix.by")


def _resolved(lineage: Lineage, config: Config, subject: str) -> Recipe:
    try:
        return resolve_recipe(lineage, config, Bound())[0]
    except UserError as error:
        raise UserError(f"{subject}: {error}") from error


def _band_rules(by: str, signal: Rule, edges: list[float]) -> dict[str, Rule]:
    if not edges:
        return {}
    name = by.rpartition(":")[2]
    rules = {f"{name} below {edges[0]:.15g}": signal | {"below": edges[0]}}
    for start, end in pairwise(edges):
        rules[f"{name} {start:.15g} to {end:.15g}"] = signal | {"min": start, "below": end}
    return rules | {f"{name} from {edges[-1]:.15g}": signal | {"min": edges[-1]}}


def _label_rules(by: str, counts: dict[str, Any], groups: int) -> dict[str, Rule]:
    """A group for each label. If there are too many, the last group has all of the smaller ones."""
    has_rest = counts["labels"] > groups
    labels = [label for label, _ in counts["largest"][: groups - has_rest]]
    rules = {label or _unused("unlabelled", labels): {"label": by, "one_of": [label]} for label in labels}
    if has_rest:
        rules[_unused("other", labels)] = {"label": by, "none_of": labels}
    return rules


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _notes_on_labels(by: str, counts: dict[str, Any], rules: dict[str, Rule], base: Recipe) -> list[str]:
    notes = []
    if counts["labels"] > len(rules):
        rest = 1 - sum(size for _, size in counts["largest"][: len(rules) - 1]) / counts["characters"]
        notes.append(
            f"{by} has {counts['labels']:,} values. All but the {len(rules) - 1} largest are one ingredient, "
            f"{list(rules)[-1]}, with {rest:.0%} of the text. mix.groups changes that."
        )
    if by in OPERATION_OF_LABEL and base.source.format in ("jsonl", "parquet", "hub"):
        notes.append(f"The {by} is worked out from each document. For a column, give mix.by={INPUT_PREFIX}{by}.")
    return notes


def _why_not_split(variant: str, by: str, counts: dict[str, Any]) -> str:
    if counts.get("labels") == 0:
        return f"Variant {variant} keeps no documents. `data` shows what drops them."
    if "edges" in counts or counts["largest"][0][0]:
        return f"All documents of {variant} have the same {by}, so there is nothing to mix."
    if by in BUILT_IN_LABELS:
        return f"No document of {variant} has a {by}. For a column of that name, give mix.by={INPUT_PREFIX}{by}."
    hint = "docs/built-in-rules.md lists the signals."
    columns = counts["columns"]
    advice = suggestion(by, {*SIGNALS, *BUILT_IN_LABELS, *columns} - {by}, hint=hint)
    listed = f" Columns to split by: {some_of(columns, NAMES_SHOWN)}." if columns else ""
    return f"No document of {variant} has a column {by}, and it is no signal or label. {advice}{listed}"
