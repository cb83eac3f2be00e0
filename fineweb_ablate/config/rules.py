"""From the names in a recipe to steps, through the `rules` that the configuration and its variants define."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from data_pipeline.operations import EDITS, SIGNALS
from data_pipeline.select import Bounds
from fineweb_ablate.config.binding import Binding
from fineweb_ablate.config.validation import validate
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.calls import PLUGIN_COLUMN
from fineweb_ablate.experiment.recipe import Decontaminate, Dedup, DomainFilter, Edit, Filter, Rehydrate, Step
from fineweb_ablate.text import unknown


@dataclass(frozen=True, kw_only=True)
class FilterRule(Bounds):
    signal: str
    args: Mapping[str, Any] = field(default_factory=dict)

    def step(self, name: str, binding: Binding) -> Filter:
        bounds = _bounds(self)
        if ":" in self.signal:
            return Filter(name, binding.call(self.signal, self.args), PLUGIN_COLUMN, bounds)
        if self.signal not in SIGNALS:
            raise UserError(f"{unknown('signal', self.signal, SIGNALS)} Your own is written FILE.py:FUNCTION.")
        if SIGNALS[self.signal] not in EDITS:
            return Filter(name, binding.call(SIGNALS[self.signal], self.args), self.signal, bounds)
        if self.args:
            raise UserError(f"{self.signal} takes no args: they belong to the edit {SIGNALS[self.signal]}.")
        return Filter(name, None, self.signal, bounds)


@dataclass(frozen=True)
class EditRule:
    edit: str
    args: Mapping[str, Any] = field(default_factory=dict)

    def step(self, name: str, binding: Binding) -> Step:
        if ":" not in self.edit and self.edit not in EDITS:
            raise UserError(f"{unknown('edit', self.edit, EDITS)} Your own is written FILE.py:FUNCTION.")
        return Edit(name, binding.call(self.edit, self.args, is_edit=True))


@dataclass(frozen=True)
class DatatroveRule:
    datatrove: str
    args: Mapping[str, Any] = field(default_factory=dict)

    def step(self, name: str, binding: Binding) -> Step:
        return Edit(name, binding.datatrove_call(self.datatrove, self.args))


@dataclass(frozen=True)
class DedupRule:
    dedup: Literal["minhash", "exact", "url", "lines"]
    scope: Literal["snapshot", "global"] = "snapshot"
    keep: Literal["survivors", "removed"] = "survivors"
    args: Mapping[str, Any] = field(default_factory=dict)

    def step(self, name: str, binding: Binding) -> Step:
        if self.dedup == "lines" and self.keep == "removed":
            raise UserError("keep: removed is for whole documents, not lines.")
        return Dedup(name, binding.call(self.dedup, self.args), self.scope == "snapshot", self.keep == "removed")


@dataclass(frozen=True, kw_only=True)
class DomainRule(Bounds):
    domains_of: str
    passing: Bounds


@dataclass(frozen=True)
class DecontaminateRule:
    decontaminate: Literal["eval"] | Annotated[tuple[str, ...], Field(min_length=1)]
    ngram: Annotated[int, Field(ge=1, le=100)] = 13
    max: NonNegativeInt = 0

    def step(self, name: str, binding: Binding) -> Step:
        benchmarks = () if self.decontaminate == "eval" else self.decontaminate
        return Decontaminate(name, benchmarks, self.ngram, Bounds(max=self.max))


@dataclass(frozen=True)
class RehydrateRule:
    rehydrate: str
    copies: tuple[tuple[PositiveInt, Annotated[int, Field(ge=1, le=100)]], ...]

    def step(self, name: str, binding: Binding) -> Step:
        return Rehydrate(name, self.rehydrate, self.copies)


def _bounds(rule: Bounds) -> Bounds:
    return Bounds(**{key.name: getattr(rule, key.name) for key in fields(Bounds)})


KINDS: dict[str, Any] = {
    "signal": FilterRule,
    "edit": EditRule,
    "datatrove": DatatroveRule,
    "dedup": DedupRule,
    "domains_of": DomainRule,
    "decontaminate": DecontaminateRule,
    "rehydrate": RehydrateRule,
}
SAME_SIDE = {"min": "above", "above": "min", "max": "below", "below": "max"}


class Rules:
    """Layers of rules: the configuration's, then each variant's, from the first ancestor on.

    One layer defines a rule by naming its kind. The other layers change its keys, in order. `defaults` lie under all.
    """

    def __init__(self, layers: Iterable[Mapping[str, Any]], defaults: Callable[[str], dict[str, Any]]) -> None:
        self.defaults = defaults
        self.layers: dict[str, list[Any]] = {}
        # Rule sets, and rules that others refer to.
        self.also_used: set[str] = set()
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
                self.also_used.add(name)
                expanded += self.expand(members, (*within, name))
            else:
                expanded.append(name)
        return expanded

    def with_referred(self, names: Iterable[str]) -> list[str]:
        """Also the filters whose signals these rules count by domain."""
        found = ((name, *(layer.get("domains_of") for layer in self.layers[name])) for name in names)
        return [name for own in found for name in own if isinstance(name, str) and name in self.layers]

    def step(self, name: str, binding: Binding) -> Step:
        rule = self._rule(name)
        try:
            return (
                self._domain_filter(name, rule, binding) if isinstance(rule, DomainRule) else rule.step(name, binding)
            )
        except UserError as error:
            raise UserError(f"rules.{name}: {error}") from error

    def _domain_filter(self, name: str, rule: DomainRule, binding: Binding) -> Step:
        is_rule = self.expand([other := rule.domains_of]) == [other]
        if not (
            is_rule
            and isinstance(inner := self._rule(other), FilterRule)
            and (passing := inner.step(name, binding)).call
        ):
            raise UserError(f"domains_of must name a filter on a signal, and {other} is not one.")
        self.also_used.add(other)
        return DomainFilter(name, replace(passing, bounds=rule.passing), _bounds(rule))

    def _rule(self, name: str) -> Any:
        merged = self.merged(name)
        return validate(next(KINDS[key] for key in KINDS if key in merged), merged, f"rules.{name}")

    def merged(self, name: str) -> dict[str, Any]:
        definitions = [rule for rule in self.layers[name] if rule.keys() & KINDS]
        if not definitions:
            raise UserError(f"rules.{name} needs one of the keys {', '.join(KINDS)}.")
        if not all(map(_restates, definitions[1:], definitions)):
            raise UserError(f"rules.{name} is defined twice. Give only the keys to change, or use another name.")
        merged = self.defaults(name)
        for layer in (definitions[0], *(rule for rule in self.layers[name] if rule is not definitions[0])):
            # Key by key, since Hydra appends a bound from the command line to the layer that it replaces one in.
            for key, value in layer.items():
                if value is not None:
                    merged.pop(SAME_SIDE.get(key, ""), None)
                merged[key] = _merge(merged.get(key), value)
        return merged


def _restates(later: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    """It is the same rule, and inherits no key unseen. A recipe that `select` wrote meets its experiment so."""
    return all(later.get(key) == earlier.get(key) for key in KINDS) and later.keys() >= earlier.keys()


def _merge(base: Any, change: Any) -> Any:
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: _merge(base.get(key), value) for key, value in change.items()}
    return change
