"""From the names in a recipe to steps, through the `rules` that the configuration and its variants define."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os.path import isfile
from pathlib import Path
from typing import Any, Literal

from data_pipeline.operations import EDITS, SIGNALS
from data_pipeline.select import Bounds
from fineweb_ablate.calls import PLUGIN_COLUMN, bind, load_plugin
from fineweb_ablate.config.schema import unknown, validate
from fineweb_ablate.errors import UserError
from fineweb_ablate.recipe import Dedup, Edit, Filter, Step


@dataclass(frozen=True, kw_only=True)
class FilterRule(Bounds):
    signal: str
    args: Mapping[str, Any] = field(default_factory=dict)

    def step(self, name: str) -> Step:
        bounds = Bounds(self.min, self.max, self.above, self.below, self.or_zero, self.drop_share)
        if ":" in self.signal:
            return Filter(name, bind(self.signal, load_plugin(self.signal, False), self.args), PLUGIN_COLUMN, bounds)
        if self.signal not in SIGNALS:
            raise UserError(f"{unknown('signal', self.signal, SIGNALS)} Your own is written FILE.py:FUNCTION.")
        if SIGNALS[self.signal] not in EDITS:
            return Filter(name, bind(SIGNALS[self.signal], None, self.args), self.signal, bounds)
        if self.args:
            raise UserError(f"{self.signal} takes no args: they belong to the edit {SIGNALS[self.signal]}.")
        return Filter(name, None, self.signal, bounds)


@dataclass(frozen=True)
class EditRule:
    edit: str
    args: Mapping[str, Any] = field(default_factory=dict)

    def step(self, name: str) -> Step:
        if ":" not in self.edit and self.edit not in EDITS:
            raise UserError(f"{unknown('edit', self.edit, EDITS)} Your own is written FILE.py:FUNCTION.")
        return Edit(name, bind(self.edit, load_plugin(self.edit, True) if ":" in self.edit else None, self.args))


@dataclass(frozen=True)
class DatatroveRule:
    datatrove: str
    args: Mapping[str, Any] = field(default_factory=dict)

    def step(self, name: str) -> Step:
        # As a Path, a model or a list that the filter reads gets its content into the key.
        files = {key: Path(value) for key, value in self.args.items() if isinstance(value, str) and isfile(value)}  # noqa: PTH113
        return Edit(name, bind("datatrove", None, {"name": self.datatrove, "arguments": {**self.args, **files}}))


@dataclass(frozen=True)
class DedupRule:
    dedup: Literal["minhash", "exact", "url", "lines"]
    scope: Literal["snapshot", "global"] = "snapshot"
    keep: Literal["survivors", "removed"] = "survivors"
    args: Mapping[str, Any] = field(default_factory=dict)

    def step(self, name: str) -> Step:
        if self.dedup == "lines" and self.keep == "removed":
            raise UserError("keep: removed is for whole documents, not lines.")
        return Dedup(name, bind(self.dedup, None, self.args), self.scope == "snapshot", self.keep == "removed")


KINDS: dict[str, type[FilterRule | EditRule | DatatroveRule | DedupRule]] = {
    "signal": FilterRule,
    "edit": EditRule,
    "datatrove": DatatroveRule,
    "dedup": DedupRule,
}
SAME_SIDE = {"min": "above", "above": "min", "max": "below", "below": "max"}


class Rules:
    """Layers of rules: the configuration's, then each variant's, from the first ancestor on.

    One layer defines a rule by naming its signal, edit or dedup. The other layers change its keys, in order.
    """

    def __init__(self, layers: Iterable[Mapping[str, Any]]) -> None:
        self.layers: dict[str, list[Any]] = {}
        self.sets_used: set[str] = set()
        for layer in layers:
            for name, rule in layer.items():
                if not isinstance(rule, dict | list):
                    raise UserError(f"rules.{name} must be a rule such as {{max: 0.5}} or a list, not {rule!r}.")
                self.layers.setdefault(name, []).append(rule)

    def expand(self, names: Iterable[str], within: tuple[str, ...] = ()) -> list[str]:
        """Replace rule sets by their members."""
        expanded = []
        for name in map(str, names):
            if name not in self.layers:
                raise UserError(unknown("rule", name, self.layers))
            if name in within:
                raise UserError(f"The rule set {name} contains itself.")
            members = self.layers[name][-1]
            if len({type(rule) for rule in self.layers[name]}) > 1:
                raise UserError(f"rules.{name} is a rule set, and has no keys. Change one of its rules instead.")
            if isinstance(members, list):
                self.sets_used.add(name)
                expanded += self.expand(members, (*within, name))
            else:
                expanded.append(name)
        return expanded

    def step(self, name: str) -> Step:
        definitions = [rule for rule in self.layers[name] if rule.keys() & KINDS]
        if not definitions:
            raise UserError(f"rules.{name} needs one of the keys {', '.join(KINDS)}.")
        if len(definitions) > 1:
            raise UserError(f"rules.{name} is defined twice. Give only the keys to change, or use another name.")
        merged: dict[str, Any] = {}
        for layer in (definitions[0], *(rule for rule in self.layers[name] if rule is not definitions[0])):
            # Key by key, since Hydra appends a bound from the command line to the layer that it replaces one in.
            for key, value in layer.items():
                if value is not None:
                    merged.pop(SAME_SIDE.get(key, ""), None)
                merged[key] = _merge(merged.get(key), value)
        rule = validate(next(KINDS[key] for key in KINDS if key in merged), merged, f"rules.{name}")
        try:
            return rule.step(name)
        except UserError as error:
            raise UserError(f"rules.{name}: {error}") from error


def _merge(base: Any, change: Any) -> Any:
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: _merge(base.get(key), value) for key, value in change.items()}
    return change
