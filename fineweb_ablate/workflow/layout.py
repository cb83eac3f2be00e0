"""Lays out a factorial experiment's runs, from what its candidates' masks show."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import combinations, compress

import numpy as np

from fineweb_ablate.experiment.candidates import Candidates, Steps
from fineweb_ablate.experiment.settings import MOST_FACTORIAL_RUNS
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.store.reader import Store
from fineweb_ablate.verdicts.design import as_matrix, lay_out, runs_needed
from fineweb_ablate.workflow.checks import shortages_of
from fineweb_ablate.workflow.removal import read_removal, tokens_needed

# A candidate is pointed out if another removes this share of what it does, beyond what chance gives.
COVERED_SHARE_NOTED = 0.8


class Layout:
    """The graph has the candidates, and their data is built. `barred` sets are known to leave too few tokens."""

    def __init__(self, graph: Graph, candidates: Candidates, barred: Sequence[Steps] = ()) -> None:
        store = Store(graph.store)
        self.candidates = candidates
        self.barred = list(barred)
        self.removal = read_removal(graph, candidates.baseline, {name: name for name in candidates.added})
        self._tokens_needed = tokens_needed(graph.experiment, next(iter(candidates.added)))

        def supply(name: str) -> int:
            return store.counts(graph.variant(name).training_supply)["one_pass"]

        self.too_short = [name for name in candidates.added if shortages_of(graph, name)]
        self.unchanged = [
            name
            for name in candidates.added
            if supply(name) == supply(candidates.baseline) and not candidates.rewrites(name)
        ]
        self.names = [name for name in candidates.added if name not in (*self.too_short, *self.unchanged)]
        self._may_train: dict[Steps, bool] = {}

    @property
    def is_exact(self) -> bool:
        """Whether `may_train` is certain, so that no combination need be built to find out."""
        return self.removal.has_all_files and all(map(self.candidates.only_filters, self.names))

    @cached_property
    def kept_apart(self) -> dict[str, set[str]]:
        """For each candidate, those that are in no run with it: its rivals, and its twins."""
        twins = self.removal.twins()
        return {name: self.candidates.rivals[name] | twins[name] for name in self.names}

    def may_train(self, steps: Steps) -> bool:
        if steps not in self._may_train:
            is_barred = any(set(barred) <= set(steps) for barred in self.barred)
            # A candidate alone has been built, and is known to have enough.
            has_enough = len(steps) < 2 or self.removal.tokens_left(steps) > self._tokens_needed
            self._may_train[steps] = has_enough and not is_barred
        return self._may_train[steps]

    def runs(self, count: int | None) -> list[Steps]:
        """The candidates of each run. A design with more runs than the default one starts with those of that."""
        default = runs_needed(as_matrix(self.names, self.kept_apart), self._is_allowed, MOST_FACTORIAL_RUNS)
        first_runs = self.completed([], min(count or default, default))
        return self.completed(first_runs, count) if count and count > default else first_runs

    def completed(self, first_runs: Sequence[Steps], count: int) -> list[Steps]:
        """These runs, and the best further ones, up to that count."""
        first_rows = np.array([[name in steps for name in self.names] for steps in first_runs], bool)
        design = lay_out(
            count,
            as_matrix(self.names, self.kept_apart),
            is_allowed=self._is_allowed,
            first_rows=first_rows.reshape(-1, len(self.names)),
        )
        return [tuple(compress(self.names, row)) for row in design]

    def _is_allowed(self, row: np.ndarray) -> bool:
        return self.may_train(tuple(compress(self.names, row)))

    def notes(self) -> list[str]:
        """What the masks have shown, and what the design does about it."""
        notes = []
        if self.too_short:
            notes.append(f"These leave too few tokens for a run, and are not measured: {', '.join(self.too_short)}.")
        rivals = self.candidates.rivals
        if groups := _groups(self.names, rivals):
            notes.append(f"These exclude each other, as thresholds of one rule do, and share no run: {groups}.")
        if groups := _groups(self.names, {name: self.kept_apart[name] - rivals[name] for name in self.names}):
            notes.append(
                f"These remove mostly the same text, so their gains do not add up, and share no run: {groups}."
            )

        shares = {
            pair: share
            for pair, share in self.removal.covered().items()
            if set(pair) <= set(self.names) and pair[1] not in self.kept_apart[pair[0]] and share >= COVERED_SHARE_NOTED
        }
        if shares:
            covering = {name: [other for first, other in shares if first == name] for name, _ in shares}
            cases = "; ".join(f"{name} by {', '.join(others)}" for name, others in covering.items())
            notes.append(
                "Most of what these remove is also removed by a broader candidate. They do little in its runs, so "
                f"their effects understate what they do alone: {cases}."
            )
        if self.barred or not all(self._may_train.values()):
            notes.append(
                "Combinations that leave too few tokens for a run were avoided, which can widen the intervals."
            )
        return notes


def culprits(short: Collection[Steps], trainable: Collection[Steps]) -> list[Steps]:
    """What to bar so as to avoid these sets: their pairs that no trainable set has, or else the whole set."""
    innocent = {pair for steps in trainable for pair in combinations(steps, 2)}
    barred: list[Steps] = []
    for steps in short:
        barred += [pair for pair in combinations(steps, 2) if pair not in innocent] or [steps]
    return list(dict.fromkeys(barred))


def _groups(names: Sequence[str], related: Mapping[str, Collection[str]]) -> str:
    """Such as "a / b / c; c / d": groups whose members are all related, and which cover every related pair."""
    groups: list[list[str]] = []
    for first, second in combinations(names, 2):
        if second in related[first] and not any({first, second} <= set(group) for group in groups):
            group = [first, second]
            for name in names:
                if all(name in related[member] for member in group):
                    group.append(name)
            groups.append(group)
    return "; ".join(" / ".join(group) for group in groups)
