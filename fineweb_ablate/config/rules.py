"""From the names in a recipe to steps, through the `rules` that the configuration and its variants define."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from data_pipeline.operations import SIGNALS
from fineweb_ablate.config.binding import Binding
from fineweb_ablate.config.rewrite_rule import RewriteRule
from fineweb_ablate.config.rule_kinds import (
    KINDS,
    REFERRING_KEYS,
    ColumnRule,
    DomainRule,
    FilterRule,
    RandomLikeRule,
    RehydrateRule,
    UpsampleRule,
    names_a_kind,
)
from fineweb_ablate.config.validation import validate
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.columns import INPUT_PREFIX
from fineweb_ablate.experiment.plugins import is_plugin
from fineweb_ablate.experiment.recipe import SIDES, Filter, Step
from fineweb_ablate.text import unknown

# A new bound replaces the others on its side.
SAME_SIDE = {key: side - {key} for side in SIDES for key in side}
# The keys of a filter that say which numbers it reads.
SIGNAL_KEYS = ("signal", "args", "columns", "column", "join", "join_id", "reduce")
WHERE_RULES_ARE_LISTED = "docs/built-in-rules.md lists the built-in ones, and your own go under `rules`."


class Rules:
    """The rules that one recipe sees, in layers: the configuration's, then each variant's, from the first ancestor on.

    One layer defines a rule by naming its kind, and the others change its keys, in order. So {signal: words, min: 50}
    and then {above: 20} make {signal: words, above: 20}. A rule set is a list of names, and its last layer wins.
    """

    def __init__(self, layers: Iterable[Mapping[str, Any]], defaults: Callable[[str], dict[str, Any]]) -> None:
        # Gives the keys that lie under all the layers of a rule.
        self.defaults = defaults
        # What each layer says of a name.
        self.layers: dict[str, list[Any]] = {}
        # What has been used so far without being a step: rule sets, and rules that others refer to.
        self.also_used: set[str] = set()
        for layer in layers:
            for name, rule in layer.items():
                if not isinstance(rule, dict | list):
                    raise UserError(f"rules.{name} must be a rule such as {{max: 0.5}} or a list, not {rule!r}.")
                self.layers.setdefault(name, []).append(rule)

    def expand(self, names: Iterable[str], enclosing_sets: tuple[str, ...] = ()) -> list[str]:
        """Replace rule sets by their members."""
        expanded = []
        for name in map(str, names):
            if name not in self.layers:
                raise UserError(unknown("rule", name, self.layers, hint=WHERE_RULES_ARE_LISTED))
            if name in enclosing_sets:
                raise UserError(f"The rule set {name} contains itself.")
            if len({type(layer) for layer in self.layers[name]}) > 1:
                raise UserError(f"rules.{name} is a rule set, and has no keys. Change one of its rules instead.")
            last_layer = self.layers[name][-1]
            if isinstance(last_layer, list):
                self.also_used.add(name)
                expanded += self.expand(last_layer, (*enclosing_sets, name))
            else:
                expanded.append(name)
        return expanded

    def with_referred(self, names: Iterable[str]) -> list[str]:
        """These rules, and those that they refer to, such as a filter whose signal they count by domain."""
        rules: dict[str, None] = {}

        def add(name: str) -> None:
            rules[name] = None
            for layer in self.layers[name]:
                for referred in map(layer.get, REFERRING_KEYS):
                    if isinstance(referred, str) and referred not in rules and self._is_one_rule(referred):
                        add(referred)

        for name in names:
            add(name)
        return list(rules)

    def step(self, name: str, binding: Binding) -> Step:
        rule = self._validated(name)
        try:
            if isinstance(rule, DomainRule):
                return rule.step_counting(name, self._counted_filter(name, rule.domains_of, binding))
            if isinstance(rule, UpsampleRule):
                return rule.step_by(name, self._banded_filter(name, rule.upsample, binding))
            if isinstance(rule, RandomLikeRule):
                return rule.step_like(name, self._imitated_step(name, rule.random_like, binding))
            return rule.step(name, binding)
        except UserError as error:
            raise UserError(f"rules.{name}: {error}") from error

    def merged(self, name: str) -> dict[str, Any]:
        """The rule's keys, with all its layers applied."""
        definitions = [layer for layer in self.layers[name] if names_a_kind(layer)]
        if not definitions:
            raise UserError(f"rules.{name} needs one of the keys {', '.join(KINDS)}.")
        if not all(_restates(later, earlier) for earlier, later in pairwise(definitions)):
            raise UserError(f"rules.{name} is defined twice. Give only the keys to change, or use another name.")
        changes = [layer for layer in self.layers[name] if layer is not definitions[0]]
        merged = self.defaults(name)
        for layer in (definitions[0], *changes):
            # Key by key, since Hydra appends a bound from the command line to the layer that it replaces one in.
            for key, value in layer.items():
                if value is not None and key in SAME_SIDE:
                    merged = {other: kept for other, kept in merged.items() if other not in SAME_SIDE[key]}
                merged[key] = _merge_deeply(merged.get(key), value)
        return merged

    def _validated(self, name: str) -> Any:
        """The rule as the dataclass of its kind."""
        merged = self.merged(name)
        kind = next(KINDS[key] for key in KINDS if key in merged)
        return validate(kind, merged, f"rules.{name}")

    def signal_keys(self, name: str) -> dict[str, Any] | None:
        """The keys that say which numbers a name stands for, if it is a filter's, a signal's or FILE.py:FUNCTION."""
        if self._is_one_rule(name):
            rule = self.merged(name)
            if rule.keys() & {"signal", "column"} and not rule.keys() & {"one_of", "none_of"}:
                self.also_used.add(name)
                return {key: rule[key] for key in SIGNAL_KEYS if key in rule}
        return {"signal": name} if name in SIGNALS or is_plugin(name) else None

    def _is_one_rule(self, name: str) -> bool:
        return name in self.layers and all(isinstance(layer, dict) for layer in self.layers[name])

    def _counted_filter(self, step_name: str, counted: str, binding: Binding) -> Filter:
        """The filter that a domain rule names in `domains_of`."""
        is_rule_set = self.expand([counted]) != [counted]
        rule = None if is_rule_set else self._validated(counted)
        step = rule.step(step_name, binding) if isinstance(rule, FilterRule | ColumnRule) else None
        if not isinstance(step, Filter) or step.reads_an_edit:
            raise UserError(f"domains_of must name a filter on a signal, and {counted} is not one.")
        self.also_used.add(counted)
        return step

    def _banded_filter(self, step_name: str, by: str | Mapping[str, Any], binding: Binding) -> Filter:
        """A filter on the numbers that a rule names in `upsample`."""
        keys = (self.signal_keys(by) or {"column": by.removeprefix(INPUT_PREFIX)}) if isinstance(by, str) else by
        if not keys.keys() & {"signal", "column"} or keys.keys() - set(SIGNAL_KEYS):
            raise UserError(f"upsample takes a name, or only these keys of a filter: {', '.join(SIGNAL_KEYS)}.")
        kind: Any = FilterRule if "signal" in keys else ColumnRule
        return validate(kind, {**keys, "min": 0}, "upsample").step(step_name, binding)

    def _imitated_step(self, step_name: str, imitated: str, binding: Binding) -> Step:
        """The step that a rule names in `random_like`, under a name of its own, since the recipe may have it too."""
        if self.expand([imitated]) != [imitated]:
            raise UserError(f"random_like takes one rule, and {imitated} is a set of them.")
        if isinstance(self._validated(imitated), RandomLikeRule | RehydrateRule | UpsampleRule | RewriteRule):
            raise UserError(f"random_like takes a filter, an edit or a deduplication, and {imitated} is none of those.")
        self.also_used.add(imitated)
        return replace(self.step(imitated, binding), name=f"{imitated} as in {step_name}")


def keys_on_side_of(key: str) -> set[str]:
    """The key, with any bounds that replace it and that it replaces."""
    return {key, *SAME_SIDE.get(key, ())}


def _restates(later: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    """Whether a second definition is of the same rule, and gives all its keys again, so that it inherits none unseen.

    A recipe that `select` wrote meets its experiment in this way.
    """
    return all(later.get(key) == earlier.get(key) for key in KINDS) and later.keys() >= earlier.keys()


def _merge_deeply(base: Any, change: Any) -> Any:
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: _merge_deeply(base.get(key), value) for key, value in change.items()}
    return change
