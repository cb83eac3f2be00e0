"""Greedy selection, in which the candidates of each round race. It sees only scores, so it can be simulated."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fineweb_ablate.verdicts.interval import residual_variance

# Further seeds for the candidates that are still in doubt: at the last scale, and at each before it.
LAST_HEATS, EARLIER_HEATS = (2, 2, 4), (2, 2)
# For adding a useless step in one round, over all its candidates and heats.
ERROR_RATE = 0.1
# For giving a useful one up for good, at one heat.
GIVING_UP_RATE = 0.02

Steps = tuple[str, ...]
# Takes a scale's position, sets of candidates, and seeds. It gives a row of scores for each set, where higher is
# better, and NaN for a set that cannot be trained.
Measure = Callable[[int, list[Steps], list[int]], np.ndarray]


class Decision(NamedTuple):
    round: int
    scale: int
    candidate: str
    seeds: int
    gain: float | None
    error: float | None
    outcome: str


@dataclass
class Search:
    """`costs` has a run's at each scale, and `rivals` the candidates that cannot go with each. No seed comes twice."""

    measure: Measure
    costs: Sequence[float]
    budget: float = math.inf
    min_gain: float = 0
    rivals: Mapping[str, Collection[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.chosen: Steps = ()
        self.decisions: list[Decision] = []
        self.runs, self.spent, self.is_out_of_budget = 0, 0.0, False
        self._seeds = count()
        # For each scale, the variance and the degrees of freedom of each race.
        self._noise: dict[int, dict[int, tuple[float, int]]] = {}

    def run(self, candidates: Sequence[str]) -> Steps:
        left = list(candidates)
        for round_ in count(1):
            if not left or self.is_out_of_budget or not (best := self._round(round_, left)):
                break
            self.chosen += (best,)
            gone = {own.candidate for own in self.decisions if own.outcome not in ("in doubt", "set aside")}
            left = [name for name in left if name not in gone and name not in self.rivals.get(best, ())]
        return self.chosen

    def _round(self, round_: int, racing: list[str]) -> str | None:
        rate = ERROR_RATE / len(racing) / len(LAST_HEATS + EARLIER_HEATS * (len(self.costs) - 1))
        for scale, cost in enumerate(self.costs):
            scores: dict[str | None, list[float]] = {name: [] for name in (None, *racing)}
            for more in LAST_HEATS if scale == len(self.costs) - 1 else EARLIER_HEATS:
                if self.spent + cost * (runs := more * (1 + len(racing))) > self.budget:
                    self.is_out_of_budget = True
                    return None
                sets, seeds = [self.chosen, *((*self.chosen, name) for name in racing)], [*islice(self._seeds, more)]
                for name, row in zip((None, *racing), self.measure(scale, sets, seeds), strict=True):
                    scores[name] += list(row)
                self.runs, self.spent = self.runs + runs, self.spent + cost * runs
                heat = self._judge(round_, scale, {name: np.array(scores[name]) for name in (None, *racing)}, rate)
                self.decisions += heat
                if best := next((own.candidate for own in heat if own.outcome == "added"), None):
                    return best
                if not (racing := [own.candidate for own in heat if own.outcome == "in doubt"]):
                    return None
        return None

    def _judge(self, round_: int, scale: int, scores: dict[str | None, np.ndarray], rate: float) -> list[Decision]:
        seeds = len(base := scores.pop(None))
        out = {name: "cannot be trained" for name, own in scores.items() if np.isnan(own - base).any()}
        out |= {name: "changes nothing" for name, own in scores.items() if (own == base).all()}
        decisions = [Decision(round_, scale, str(name), seeds, None, None, why) for name, why in out.items()]
        if not (gains := {str(name): own - base for name, own in scores.items() if name not in out}):
            return decisions
        variance, freedom = residual_variance(np.array([base, *(scores[name] for name in gains)]))
        races = self._noise.setdefault(scale, {})
        # A later heat has fewer candidates, and may know less of the noise.
        if freedom >= races.get(round_, (0, 0))[1]:
            races[round_] = float(variance), freedom
        freedom = sum(own for _, own in races.values())
        pooled = 2 * sum(variance * own for variance, own in races.values()) / freedom

        for rank, name in enumerate(sorted(gains, key=lambda name: -gains[name].mean())):
            gain, error = (
                float(gains[name].mean()),
                math.sqrt(max(pooled, gains[name].var(ddof=1) * (seeds > 2)) / seeds),
            )
            if rank == 0 and gain >= self.min_gain and gain + stdtrit(freedom, rate) * error > 0:
                outcome = "added"
            elif gain - stdtrit(freedom, GIVING_UP_RATE) * error < self.min_gain:
                outcome = "given up"
            else:
                # Another round may bring it back.
                outcome = (
                    "in doubt" if rank < max(2, len(gains) / 2) and gain + error / 2 > self.min_gain else "set aside"
                )
            decisions.append(Decision(round_, scale, name, seeds, gain, error, outcome))
        return decisions
