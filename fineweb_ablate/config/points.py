"""One point of a sweep, and the experiment that it would be by itself. A command with no sweep has one point."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fineweb_ablate.config.binding import Binding
from fineweb_ablate.config.overrides import overridden_rules
from fineweb_ablate.config.validation import validate
from fineweb_ablate.config.variants import resolve_experiment
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment, short_key
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.store.keys import key_of

NARROWING_KEYS = ("only_variant", "seed")


class SweepPoint(NamedTuple):
    # With one value for each swept key.
    overrides: list[str]
    # The whole configuration, composed but not yet validated.
    values: dict[str, Any]
    # The edition of the defaults that gave those values.
    edition: str

    @property
    def given(self) -> dict[str, str]:
        """Each override's key and value, without Hydra's plus signs and quotes."""
        given = {}
        for override in self.overrides:
            key, _, value = override.partition("=")
            given[key.lstrip("+")] = value.strip("'\"")
        return given

    @property
    def setting(self) -> str:
        """A key of all that runs must share to be compared: everything but their data and their seed."""
        may_differ = dict.fromkeys((*NARROWING_KEYS, "rules", "source"))
        without_variants = self.values["experiment"] | {"variants": None}
        return key_of(self.values | may_differ | {"experiment": without_variants})


def resolve_point(
    point: SweepPoint, group: Sequence[SweepPoint], files: Mapping[str, Path], binding: Binding
) -> Experiment:
    """The experiment of one point among the comparable points `group`.

    Swept seeds become the experiment's seeds. With no experiment, the variants and the baseline that the command
    line names become its variants.
    """
    # The values under the key `experiment`.
    settings = dict(point.values["experiment"])
    seeds = _distinct_values(group, "seed")
    if len(seeds) > 1:
        settings["seeds"] = seeds
    _check_names_no_swept_variant(point, files)
    named_variants = [name for name in _distinct_values(group, "only_variant") if name]
    if not named_variants and isinstance(point.values["mix"]["ingredients"], list):
        named_variants = point.values["mix"]["ingredients"]
    variants = [str(name) for name in settings["variants"] or named_variants]
    if point.values["rule"] and not variants:
        variants = ["raw"]

    if settings["candidates"]:
        values = point.values | _with_candidates(settings, variants, point.values["only_variant"])
    else:
        values = point.values | {"experiment": _with_variants(settings, variants)}
    config = validate(Config, values).annealed()
    experiment = resolve_experiment(config, files, overridden_rules(point.overrides), binding)
    if variants and not settings["name"] and not settings["candidates"]:
        return replace(experiment, name=variants[0])
    return experiment


def _check_names_no_swept_variant(point: SweepPoint, files: Mapping[str, Path]) -> None:
    """Refuse a `variant` such as "base words.min=50", which only a sweep's report has, and say what to give instead."""
    name, defined = str(point.values["only_variant"]), point.values["experiment"]["variants"] or {}
    origin, *swept_values = re.split(r" (?=[^\s=]+=)", name)
    known = {*map(str, defined), *files}
    if name in known or origin not in known:
        return
    overrides = [f"variant={origin}"]
    for swept_value in swept_values:
        key, _, value = swept_value.partition("=")
        overrides.append(f"{_full_key(key, origin, point)}={value}")
    raise UserError(
        f"{name!r} is a variant's name in a sweep. To choose it, give this in place of the swept values: "
        f"{shlex.join(overrides)}"
    )


def _full_key(key: str, variant: str, point: SweepPoint) -> str:
    """The override's key that a swept variant's name shortens to `key`."""
    if typed := next((typed for typed in point.given if short_key(typed) == key), None):
        return typed
    first_part = key.partition(".")[0]
    definition = (point.values["experiment"]["variants"] or {}).get(variant) or {}
    # What a variant sets itself is out of the reach of a general key.
    if first_part in (definition.get("rules") or {}):
        return f"experiment.variants.{variant}.rules.{key}"
    if first_part in definition:
        return f"experiment.variants.{variant}.{key}"
    return f"rules.{key}" if first_part in point.values["rules"] else key


def _distinct_values(points: Sequence[SweepPoint], key: str) -> list[Any]:
    return list(dict.fromkeys(point.values[key] for point in points))


def _with_variants(settings: dict[str, Any], variants: list[str]) -> dict[str, Any]:
    """The experiment's settings, with a baseline and variants that one point can resolve."""
    baseline = settings["baseline"]
    if baseline is not None and str(baseline) not in variants:
        # It may be one swept value of a variant, as "base words.min=50" is. The point knows only "base".
        origins = [name for name in variants if re.match(rf"{re.escape(name)} \S+=", str(baseline))]
        baseline = max(origins, key=len, default=baseline)
    if settings["variants"] or not variants:
        return settings | {"baseline": baseline}
    if not baseline:
        baseline = variants[0] if len(variants) > 1 else None
    return settings | {"baseline": baseline, "variants": dict.fromkeys(filter(None, [baseline, *variants]))}


def _with_candidates(settings: dict[str, Any], variants: list[str], only_variant: str | None) -> dict[str, Any]:
    """The values that give each candidate, a rule or a rule set, a variant that adds it to the baseline."""
    baseline = settings["baseline"] or next(iter(variants), None)
    if not baseline or not isinstance(settings["candidates"], list):
        raise UserError("candidates is a list of rules to add to a baseline, as in baseline=base candidates=[c4,pii].")
    if not settings["variants"] and not settings["baseline"]:
        # With no experiment, `variant` names the baseline, and narrows nothing.
        only_variant = None
    added = {f"with_{name}": {"extends": baseline, "steps": [name]} for name in settings["candidates"]}
    definitions = (settings["variants"] or {baseline: None}) | added
    return {"experiment": settings | {"baseline": baseline, "variants": definitions}, "only_variant": only_variant}
