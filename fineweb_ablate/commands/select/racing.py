"""The search of commit 6d05723. One that began with it goes on with it, so that its stored runs still serve.

Each round adds at most one candidate to the recipe. Within a round the candidates race, as in successive halving: at
each rung those that are still in doubt are trained on more seeds, and then judged. With two scales, the rungs are:

    first scale    2 seeds, then 4
    second scale   2 seeds, then 4, then 8

A round ends when a candidate is added, or when none is in doubt. The search ends with a round that adds nothing.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fineweb_ablate.commands.select.search import (
    ADDED,
    CANNOT_BE_TRAINED,
    CHANGES_NOTHING,
    GIVEN_UP,
    IN_DOUBT,
    SET_ASIDE,
    Decision,
)
from fineweb_ablate.experiment.candidates import Steps
from fineweb_ablate.verdicts.interval import residual_variance

# Its runs count their seeds from here, which is how a store shows that it began a search.
FIRST_RACING_SEED = 1000
# The seeds that each rung adds: at the last scale, and at each scale before it.
RUNGS_AT_LAST_SCALE = (2, 2, 4)
RUNGS_AT_EARLIER_SCALES = (2, 2)
# The chance of adding a useless step in one round, over all its candidates and rungs.
ERROR_RATE = 0.1
# The chance of giving a useful step up for good, at one rung.
GIVING_UP_RATE = 0.02

# Takes a scale's position, sets of candidates, and seeds. It gives a row of scores for each set, where higher is
# better, and NaN for a set that cannot be trained.
Measure = Callable[[int, list[Steps], list[int]], np.ndarray]


class _Noise(NamedTuple):
    """An estimate of the variance between runs."""

    variance: float
    degrees_of_freedom: int


@dataclass
class RacingSearch:
    """No seed is used twice, so no round's luck carries over into the next."""

    measure: Measure
    # The cost of one run at each scale.
    costs: Sequence[float]
    # In the same unit.
    budget: float = math.inf
    min_gain: float = 0
    # For each candidate, those that cannot go with it.
    rivals: Mapping[str, Collection[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.chosen: Steps = ()
        self.decisions: list[Decision] = []
        self.runs = 0
        self.spent = 0.0
        self.is_out_of_budget = False
        self._unused_seeds = count(FIRST_RACING_SEED)
        # For each scale, the best estimate from each round.
        self._noise: dict[int, dict[int, _Noise]] = {}

    def run(self, candidates: Sequence[str]) -> Steps:
        remaining = list(candidates)
        round_number = 1
        while remaining:
            winner = self._race(round_number, remaining)
            if not winner:
                break
            self.chosen += (winner,)
            settled = {
                decision.candidate for decision in self.decisions if decision.outcome not in (IN_DOUBT, SET_ASIDE)
            }
            remaining = [name for name in remaining if name not in settled and name not in self.rivals.get(winner, ())]
            round_number += 1
        return self.chosen

    def _race(self, round_number: int, racing: list[str]) -> str | None:
        """Run one round, and return the candidate that it adds."""
        rungs_by_scale = [*(RUNGS_AT_EARLIER_SCALES for _ in self.costs[:-1]), RUNGS_AT_LAST_SCALE]
        # Bonferroni's correction.
        error_rate = ERROR_RATE / len(racing) / sum(map(len, rungs_by_scale))
        for scale, rungs in enumerate(rungs_by_scale):
            # At this scale, seed by seed: the scores of the recipe so far, and of each candidate on top of it.
            reference: list[float] = []
            scores: dict[str, list[float]] = {name: [] for name in racing}
            for more_seeds in rungs:
                new_scores = self._measure_if_affordable(scale, racing, more_seeds)
                if new_scores is None:
                    self.is_out_of_budget = True
                    return None
                reference.extend(new_scores[0])
                for name, row in zip(racing, new_scores[1:], strict=True):
                    scores[name].extend(row)

                decisions = self._judge(
                    round_number=round_number,
                    scale=scale,
                    reference=np.array(reference),
                    scores={name: np.array(scores[name]) for name in racing},
                    error_rate=error_rate,
                )
                self.decisions += decisions
                for decision in decisions:
                    if decision.outcome == ADDED:
                        return decision.candidate
                racing = [decision.candidate for decision in decisions if decision.outcome == IN_DOUBT]
                if not racing:
                    return None
        return None

    def _measure_if_affordable(self, scale: int, racing: Sequence[str], seeds: int) -> np.ndarray | None:
        """Scores on fresh seeds: a row for the recipe so far, then one for each candidate."""
        sets = [self.chosen, *((*self.chosen, name) for name in racing)]
        runs = seeds * len(sets)
        cost = self.costs[scale] * runs
        if self.spent + cost > self.budget:
            return None
        scores = self.measure(scale, sets, list(islice(self._unused_seeds, seeds)))
        self.runs += runs
        self.spent += cost
        return scores

    def _judge(
        self, round_number: int, scale: int, reference: np.ndarray, scores: Mapping[str, np.ndarray], error_rate: float
    ) -> list[Decision]:
        """One rung's decisions: first on the candidates that cannot be compared, then on the rest, best first."""
        seeds = len(reference)

        def decision(name: str, outcome: str, gain: float | None = None, error: float | None = None) -> Decision:
            return Decision(
                round=round_number, scale=scale, candidate=name, seeds=seeds, gain=gain, error=error, outcome=outcome
            )

        untrainable = [name for name in scores if np.isnan(scores[name] - reference).any()]
        unchanged = [name for name in scores if (scores[name] == reference).all()]
        decisions = [decision(name, CANNOT_BE_TRAINED) for name in untrainable]
        decisions += [decision(name, CHANGES_NOTHING) for name in unchanged]
        gains = {name: scores[name] - reference for name in scores if name not in [*untrainable, *unchanged]}
        if not gains:
            return decisions

        noise = self._pooled_noise(round_number, scale, np.array([reference, *(scores[name] for name in gains)]))
        # Quantiles of Student's t, in standard errors.
        clearly_better = -stdtrit(noise.degrees_of_freedom, error_rate)
        clearly_short = -stdtrit(noise.degrees_of_freedom, GIVING_UP_RATE)
        for rank, name in enumerate(sorted(gains, key=lambda name: -gains[name].mean())):
            gain, error = float(gains[name].mean()), _standard_error(gains[name], noise)
            is_in_better_half = rank < max(2, len(gains) / 2)
            if rank == 0 and gain >= self.min_gain and gain - clearly_better * error > 0:
                outcome = ADDED
            elif gain + clearly_short * error < self.min_gain:
                outcome = GIVEN_UP
            elif is_in_better_half and gain + error / 2 > self.min_gain:
                outcome = IN_DOUBT
            else:
                outcome = SET_ASIDE
            decisions.append(decision(name, outcome, gain, error))
        return decisions

    def _pooled_noise(self, round_number: int, scale: int, scores: np.ndarray) -> _Noise:
        """Take in this rung's scores, and return the noise that all rounds have shown at this scale."""
        variance, degrees_of_freedom = residual_variance(scores)
        by_round = self._noise.setdefault(scale, {})
        # A later rung has fewer candidates, and may know less of the noise.
        if round_number not in by_round or degrees_of_freedom >= by_round[round_number].degrees_of_freedom:
            by_round[round_number] = _Noise(float(variance), degrees_of_freedom)
        all_degrees = sum(noise.degrees_of_freedom for noise in by_round.values())
        sum_of_squares = sum(noise.variance * noise.degrees_of_freedom for noise in by_round.values())
        return _Noise(sum_of_squares / all_degrees, all_degrees)


def _standard_error(gains: np.ndarray, noise: _Noise) -> float:
    """Of the mean of one candidate's gains, each of which is the difference of two runs."""
    variance = 2 * noise.variance
    # A candidate may be noisier than the rest. Two seeds are too few to tell.
    if len(gains) > 2:
        variance = max(variance, gains.var(ddof=1))
    return math.sqrt(variance / len(gains))
