"""A recipe as one variant that needs neither its experiment nor its command line."""

import re
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from itertools import takewhile
from typing import Any

import yaml

from fineweb_ablate.config import packaged_rules
from fineweb_ablate.config.language import language_defaults, read_thresholds
from fineweb_ablate.config.recipes import steps_after
from fineweb_ablate.config.rules import KINDS, Rules
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.settings import Config, VariantConfig
from fineweb_ablate.experiment.source import SourceConfig


def as_variant(recipe: Recipe, config: Config) -> dict[str, Any]:
    """It extends the last recipe file that the recipe did. The source is left out."""
    files, names = _files(recipe), [step.name for step in recipe.steps]
    ours, theirs = _rules_here_and_alone(recipe, recipe, config)
    inherited: list[str] = []
    for own in files:
        inherited = steps_after(own, inherited, ours)
    # A rule set that the experiment changed is restated, so that the variant inherits the same steps in it and alone.
    sets = {
        name: ours.layers[name][-1] for name in sorted(ours.also_used) if ours.layers[name] != theirs.layers.get(name)
    }
    rest = iter(inherited)
    kept = list(takewhile(lambda name: name in rest, names))
    variant = {
        "extends": files[-1].file if files else "raw",
        "extractor": any(own.extractor for own in recipe.lineage[len(files) :]) and recipe.extractor,
        "without": [name for name in inherited if name not in kept],
        "pool": len(kept) in recipe.pools and kept == inherited,
        "steps": names[len(kept) :],
        "rules": sets | changed_rules(recipe, recipe, config),
    }
    return {key: value for key, value in variant.items() if value}


def changed_rules(recipe: Recipe, within: Recipe, config: Config) -> dict[str, Any]:
    """What `as_variant(within)` must say of each of the recipe's rules."""
    ours, theirs = _rules_here_and_alone(recipe, within, config)
    changes = {}
    for name in ours.with_referred(step.name for step in recipe.steps):
        known = theirs.merged(name) if any(own.keys() & KINDS for own in theirs.layers.get(name, ())) else {}
        changes[name] = {key: value for key, value in ours.merged(name).items() if known.get(key) != value}
    return {name: change for name, change in changes.items() if change}


def _files(recipe: Recipe) -> list[VariantConfig]:
    return list(takewhile(lambda own: own.file, recipe.lineage))


def _rules_here_and_alone(recipe: Recipe, within: Recipe, config: Config) -> tuple[Rules, Rules]:
    """The recipe's rules in its experiment, and those that the files of `within` have without one."""
    defaults = partial(language_defaults, config, read_thresholds)
    return (
        Rules([config.rules, *(own.rules for own in recipe.lineage)], defaults),
        Rules([packaged_rules(), *(own.rules for own in _files(within))], defaults),
    )


def source_settings(source: SourceConfig) -> dict[str, Any]:
    own = {key.name: value for key in fields(source) if (value := getattr(source, key.name)) != key.default}
    return own | ({"files": source.files} if source.format == "commoncrawl" else {})


def language_settings(config: Config) -> dict[str, Any]:
    keys = ("language", "language_configs", "language_model") if config.language else ()
    return {key: getattr(config, key) for key in keys}


def as_yaml(values: Mapping[str, Any]) -> str:
    """OmegaConf reads every text in it as text."""

    def escaped(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: escaped(own) for key, own in value.items()}
        if isinstance(value, list | tuple):
            return list(map(escaped, value))
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value

    return yaml.safe_dump(escaped(values), sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
