"""Selection by a factorial design that grows in rounds. It sees only scores, so it can be simulated.

Each run has the recipe so far and about half of the open candidates, so every run informs every candidate. After each
round all the runs at that scale are fitted together. A candidate that is added stays on in later runs, and one that is
given up stays off. With five candidates, of which b is a weaker twin of a:

    round 1   a is added; e is given up, as clearly harmful
    round 2   c is added; b gains on average, but not in the runs that have a
    round 3   b and d are clearly short of a gain that the search could find, so it ends

Those still in doubt when a scale has had its runs go on to the next.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from fineweb_ablate.commands.select.evidence import Evidence, Gain, Trial
from fineweb_ablate.experiment.candidates import Steps
from fineweb_ablate.verdicts.design import as_matrix, information, lay_out

# Runs that share a seed are compared with each other, so what the seed does to all of them cancels.
RUNS_PER_SEED = 8
# For each candidate, the runs in a scale's first round. Each later round has about one.
FIRST_ROUND_RUNS = 3
ROUNDS_AT_LAST_SCALE = 7
ROUNDS_AT_EARLIER_SCALES = 2
# The chance that one round adds a useless step, over all its candidates: while nothing is added, and after that.
FIRST_ERROR_RATE = 0.0125
LATER_ERROR_RATE = 0.05
# The later rate in a round after which the budget allows no other, and which so need save nothing for one.
LAST_ERROR_RATE = 0.15
# The chance that one round gives a useful step up for good.
GIVING_UP_RATE = 0.02
# A candidate is set aside if, at that rate of error, it gains less than this many standard deviations of a run.
SMALLEST_GAIN_PURSUED = 1.2
SETTING_ASIDE_RATE = 0.1
# See `_adds_to`.
REDUNDANCY_RATE = 0.002
MUCH_STRONGER = 1.7
MUCH_STRONGER_AT_LAST = 2.3
CLEARLY_BETTER_FIT = 2

# What a round can decide about a candidate. Only one that is in doubt or set aside is in the next round.
ADDED = "added"
IN_DOUBT = "in doubt"
SET_ASIDE = "set aside"
GIVEN_UP = "given up"
CHANGES_NOTHING = "changes nothing"
CANNOT_BE_TRAINED = "cannot be trained"


class Decision(NamedTuple):
    """What one round decided about one candidate."""

    round: int
    # The scale's position.
    scale: int
    candidate: str
    # Those under which it has been trained at this scale.
    seeds: int
    # Its gain and that gain's standard error. None if there is nothing to compare.
    gain: float | None
    error: float | None
    outcome: str


def fewest_runs(candidates: int) -> int:
    """The least that a budget must leave for the search."""
    return 2 * (candidates + 1)


@dataclass
class Search:
    """No seed is used in two rounds, and a larger budget only adds to the runs of a smaller one."""

    # Takes a scale's position and runs. It gives their scores, where higher is better, and NaN for one that cannot be
    # trained.
    measure: Callable[[int, list[Trial]], np.ndarray]
    # The cost of one run at each scale.
    costs: Sequence[float]
    # In the same unit.
    budget: float = math.inf
    min_gain: float = 0
    # For each candidate, those that cannot go with it.
    rivals: Mapping[str, Collection[str]] = field(default_factory=dict)
    # For each candidate, those that do much the same. They meet in a run only once one of them is added.
    twins: Mapping[str, Collection[str]] = field(default_factory=dict)
    # Takes a scale's position, the recipe so far, and candidates. It gives the outcome of those not worth a run.
    rule_out: Callable[[int, Steps, Sequence[str]], Mapping[str, str]] = lambda scale, chosen, names: {}
    # Takes a scale's position and a set of candidates, and guesses whether that can be trained.
    may_train: Callable[[int, Steps], bool] = lambda scale, steps: True

    def __post_init__(self) -> None:
        self.chosen: Steps = ()
        self.decisions: list[Decision] = []
        self.runs = 0
        self.spent = 0.0
        self.is_out_of_budget = False
        self._candidates: list[str] = []
        self._round = 0
        self._next_seed = 0

    def run(self, candidates: Sequence[str]) -> Steps:
        """The candidates to add, in the order in which they were given."""
        self._candidates = list(candidates)
        in_doubt = list(candidates)
        for scale in range(len(self.costs)):
            if in_doubt and not self.is_out_of_budget:
                in_doubt = self._search_at(scale, in_doubt)
        # A round that was cut short may still have settled everything.
        self.is_out_of_budget = self.is_out_of_budget and bool(in_doubt)
        return self.chosen

    def _search_at(self, scale: int, open_names: list[str]) -> list[str]:
        """Run rounds at this scale, and return the candidates that they leave in doubt."""
        scores: dict[Trial, float] = {}
        in_doubt = open_names
        is_last = scale == len(self.costs) - 1
        for _ in range(ROUNDS_AT_LAST_SCALE if is_last else ROUNDS_AT_EARLIER_SCALES):
            self._round += 1
            ruled_out = self.rule_out(scale, self.chosen, open_names)
            for name, outcome in ruled_out.items():
                self.decisions.append(Decision(self._round, scale, name, 0, gain=None, error=None, outcome=outcome))
            open_names = [name for name in open_names if name not in ruled_out]
            if not set(in_doubt) & set(open_names):
                return []

            trials = self._affordable(scale, self._lay_out(scale, open_names, Evidence(open_names, scores)))
            measured = zip(trials, self.measure(scale, trials), strict=True) if trials else []
            new_scores = {trial: score for trial, score in measured if not math.isnan(score)}
            if new_scores:
                scores |= new_scores
                outcomes = self._judge(scale, open_names, Evidence(self._candidates, scores))
                open_names = [name for name in open_names if outcomes[name] in (IN_DOUBT, SET_ASIDE)]
                in_doubt = [name for name in open_names if outcomes[name] == IN_DOUBT]
            if not in_doubt or self.is_out_of_budget:
                break
        return in_doubt

    def _with_chosen(self, names: Collection[str]) -> Steps:
        return tuple(name for name in self._candidates if name in names or name in self.chosen)

    def _lay_out(self, scale: int, names: Sequence[str], earlier: Evidence) -> list[Trial]:
        """A round's runs, on fresh seeds. They fill the gaps that the earlier ones leave."""

        def steps_of(row: np.ndarray) -> Steps:
            return self._with_chosen(list(compress(names, row)))

        wanted = len(names) if len(earlier.scores) else FIRST_ROUND_RUNS * len(names)
        apart = {name: {*self.rivals.get(name, ()), *self.twins.get(name, ())} for name in names}
        design = lay_out(
            RUNS_PER_SEED * max(1, round(wanted / RUNS_PER_SEED)),
            as_matrix(names, apart),
            is_allowed=lambda row: self.may_train(scale, steps_of(row)),
            runs_per_seed=RUNS_PER_SEED,
            known=information(earlier.design, earlier.seeds),
            effort=0,
        )
        trials = []
        for block in design.reshape(-1, RUNS_PER_SEED, len(names)):
            # The same steps under the same seed are the same run, so repeats go under a further seed.
            waiting = Counter(map(steps_of, block))
            while len(waiting) > 1:
                trials += [Trial(steps, self._next_seed) for steps in waiting]
                waiting -= Counter(waiting.keys())
                self._next_seed += 1
        return trials

    def _affordable(self, scale: int, trials: list[Trial]) -> list[Trial]:
        """The first of these that the budget covers, which are then paid for."""
        if self.spent + len(trials) * self.costs[scale] > self.budget:
            self.is_out_of_budget = True
            trials = trials[: max(0, int((self.budget - self.spent) / self.costs[scale]))]
            # A seed's only run has nothing to be compared with.
            runs_by_seed = Counter(trial.seed for trial in trials)
            trials = [trial for trial in trials if runs_by_seed[trial.seed] > 1]
        self.runs += len(trials)
        self.spent += len(trials) * self.costs[scale]
        return trials

    def _judge(self, scale: int, names: Sequence[str], evidence: Evidence) -> dict[str, str]:
        """Decide on each candidate, best first, and so on top of those that this round has added before it."""
        gains = {name: evidence.gain(name) for name in names}
        sizes = {name: gain.size if gain else -math.inf for name, gain in gains.items()}
        chosen_before = self.chosen
        is_last = self.is_out_of_budget or self.budget - self.spent < 2 * self.costs[scale]
        decisions = []
        for name in sorted(names, key=lambda name: -sizes[name]):
            gain, outcome = self._outcome(name, gains[name], evidence, is_last)
            if outcome == ADDED and self.chosen != chosen_before:
                outcome = self.rule_out(scale, self.chosen, [name]).get(name, ADDED)
            if outcome == ADDED:
                self.chosen = self._with_chosen([name])
            decisions.append(
                Decision(
                    round=self._round,
                    scale=scale,
                    candidate=name,
                    seeds=len(set(evidence.seeds[evidence.has(name)])),
                    gain=gain.size if gain else None,
                    error=gain.error if gain else None,
                    outcome=outcome,
                )
            )
        for decision in decisions:
            is_beaten = decision.outcome != ADDED and self._has_rival_chosen(decision.candidate)
            self.decisions.append(decision._replace(outcome=GIVEN_UP) if is_beaten else decision)
        return {decision.candidate: decision.outcome for decision in self.decisions[-len(decisions) :]}

    def _has_rival_chosen(self, name: str) -> bool:
        return any(name in self.rivals.get(added, ()) or added in self.rivals.get(name, ()) for added in self.chosen)

    def _outcome(self, name: str, gain: Gain | None, evidence: Evidence, is_last: bool) -> tuple[Gain | None, str]:
        """What to do with a candidate, and the gain that decides it."""
        if self._has_rival_chosen(name):
            return gain, GIVEN_UP
        if gain is None:
            return gain, IN_DOUBT
        if abs(gain.size) < evidence.rounding_error:
            return gain, CHANGES_NOTHING
        if gain.bound(1 - GIVING_UP_RATE) < self.min_gain:
            return gain, GIVEN_UP
        later_rate = LAST_ERROR_RATE if is_last else LATER_ERROR_RATE
        # Holm's correction: an added candidate can no longer be a false one among the rest.
        rate = (later_rate if self.chosen else FIRST_ERROR_RATE) / (len(self._candidates) - len(self.chosen))
        is_clear = gain.size >= self.min_gain and gain.bound(rate) > 0
        if is_clear and all(_adds_to(added, name, gain, evidence, is_last) for added in self.chosen):
            return gain, ADDED

        pursued = max(self.min_gain, SMALLEST_GAIN_PURSUED * evidence.noise)
        if not is_clear and gain.bound(1 - SETTING_ASIDE_RATE) < pursued:
            return gain, SET_ASIDE
        # The least of several gains is biased downwards, so this takes the stricter rate.
        on_top = list(filter(None, (evidence.gain_on_top(name, added) for added in self.chosen)))
        least = min(on_top, key=lambda gain: gain.bound(1 - GIVING_UP_RATE), default=None)
        if least and least.bound(1 - GIVING_UP_RATE) < pursued:
            return least, SET_ASIDE
        return gain, IN_DOUBT


def _adds_to(added: str, name: str, gain: Gain, evidence: Evidence, is_last: bool) -> bool:
    """Whether a candidate that gains on average also gains on top of `added`, and is no twin of it.

    Only about half of the runs show that, so demanding proof would double the runs. Proof is demanded where `added` is
    much stronger, which is how a weaker twin looks. Otherwise it is enough that gains which add up explain the scores
    better, by a few of a run's variances, than a gain which `added` takes away. With no round to come, they
    need only not explain them clearly worse.
    """
    on_top, gain_of_added = evidence.gain_on_top(name, added), evidence.gain(added)
    if on_top is None or on_top.size <= 0:
        return False
    if on_top.bound(REDUNDANCY_RATE) > 0:
        return True
    ratio = MUCH_STRONGER_AT_LAST if is_last else MUCH_STRONGER
    is_much_weaker = gain_of_added is not None and gain_of_added.size > ratio * gain.size
    lead_needed = -CLEARLY_BETTER_FIT if is_last else CLEARLY_BETTER_FIT
    return not is_much_weaker and evidence.against_redundancy(name, added) > lead_needed
