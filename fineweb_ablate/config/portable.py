"""Writes a recipe as one variant that needs neither its experiment nor its command line, as for an export's card."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from itertools import takewhile
from typing import Any

import yaml

from fineweb_ablate.config import packaged_rules
from fineweb_ablate.config.language import language_defaults, read_thresholds
from fineweb_ablate.config.recipes import steps_after
from fineweb_ablate.config.rule_kinds import names_a_kind
from fineweb_ablate.config.rules import Rules
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.experiment.variant import VariantConfig


def as_variant(recipe: Recipe, config: Config) -> dict[str, Any]:
    """The keys of a variant that gives this recipe by itself, apart from the source.

    It extends the last recipe file that the recipe did.
    """
    files = _definitions_from_files(recipe)
    in_experiment = _rules_in_experiment(recipe, config)
    standalone = _rules_without_experiment(recipe, config)
    inherited: list[str] = []
    for definition in files:
        inherited = steps_after(definition, inherited, in_experiment)
    # A rule set that the experiment changed is restated, so that the variant inherits the same steps in it and alone.
    changed_sets = {
        name: in_experiment.layers[name][-1]
        for name in sorted(in_experiment.also_used)
        if in_experiment.layers[name] != standalone.layers.get(name)
    }
    step_names = [step.name for step in recipe.steps]
    kept = _leading_steps_in_order(step_names, inherited)
    names_an_extractor = any(definition.extractor for definition in recipe.lineage[len(files) :])
    variant = {
        "extends": files[-1].file if files else "raw",
        "extractor": recipe.extractor if names_an_extractor else None,
        "without": [name for name in inherited if name not in kept],
        "pool": len(kept) in recipe.pools and kept == inherited,
        "steps": step_names[len(kept) :],
        "rules": changed_sets | changed_rules(recipe, within=recipe, config=config),
    }
    return {key: value for key, value in variant.items() if value}


def changed_rules(recipe: Recipe, within: Recipe, config: Config) -> dict[str, Any]:
    """What `as_variant(within)` must say of each of the recipe's rules: the keys that its files do not give."""
    in_experiment = _rules_in_experiment(recipe, config)
    standalone = _rules_without_experiment(within, config)
    changes = {}
    for name in in_experiment.with_referred(step.name for step in recipe.steps):
        is_defined = any(map(names_a_kind, standalone.layers.get(name, ())))
        known = standalone.merged(name) if is_defined else {}
        change = {key: value for key, value in in_experiment.merged(name).items() if known.get(key) != value}
        if change:
            changes[name] = change
    return changes


def source_settings(source: SourceConfig) -> dict[str, Any]:
    """The source's keys that differ from their defaults."""
    settings = {}
    for key in fields(source):
        value = getattr(source, key.name)
        if value != key.default:
            settings[key.name] = value
    if source.format == "commoncrawl":
        # Left out, it would be one file of each snapshot, and not all.
        settings["files"] = source.files
    return settings


def language_settings(config: Config) -> dict[str, Any]:
    """The top-level keys that FineWeb2's rules depend on, if a language is set."""
    keys = ("language", "language_configs", "language_model") if config.language else ()
    return {key: getattr(config, key) for key in keys}


def as_yaml(values: Mapping[str, Any]) -> str:
    """YAML that OmegaConf reads back as these values, even where a text looks like an interpolation."""
    return yaml.safe_dump(_escaped(values), sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)


def _escaped(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    if isinstance(value, str):
        # "${" gets a backslash, and those that stand before it are doubled.
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return value


def _definitions_from_files(recipe: Recipe) -> list[VariantConfig]:
    return list(takewhile(lambda definition: definition.file, recipe.lineage))


def _leading_steps_in_order(step_names: Sequence[str], inherited: Sequence[str]) -> list[str]:
    """The longest start of `step_names` that `inherited` has in the same order, maybe with gaps."""
    # Looking a name up in an iterator uses up all that comes before it.
    remaining = iter(inherited)
    return list(takewhile(lambda name: name in remaining, step_names))


def _rules_in_experiment(recipe: Recipe, config: Config) -> Rules:
    return _rules(config.rules, recipe.lineage, config)


def _rules_without_experiment(recipe: Recipe, config: Config) -> Rules:
    return _rules(packaged_rules(), _definitions_from_files(recipe), config)


def _rules(first_layer: Mapping[str, Any], definitions: Sequence[VariantConfig], config: Config) -> Rules:
    layers = [first_layer, *(definition.rules for definition in definitions)]
    return Rules(layers, defaults=partial(language_defaults, config, read_thresholds))
