"""How often `select` finds the true set, and what it costs beside the full grid, in simulation.

python perf/selection_rates.py [SEARCHES] [--budget RUNS]
"""

import argparse
import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fineweb_ablate.commands.select.search import Search
from fineweb_ablate.experiment.candidates import Steps
from fineweb_ablate.verdicts.interval import Comparison, intervals

GRID_SEEDS = 3
CONFIRMING_SEEDS = 5
# Gains in a run's standard deviations. They add up, but of those with one first letter only the largest counts.
CASES = {
    "8 useless": dict.fromkeys("abcdefgh", 0),
    **{
        f"3 gain {gain}, 3 useless, 2 harmful": dict(zip("abcdefgh", [gain] * 3 + [0] * 3 + [-gain] * 2, strict=True))
        for gain in (1.5, 3, 6)
    },
    "2 gain 4, each with a weaker twin, 4 useless": {"a": 4, "a2": 2, "b": 4, "b2": 2} | dict.fromkeys("cdef", 0),
}


class Trial(NamedTuple):
    """One search, and one full grid. A figure that does not apply is NaN."""

    finds_true_set: float
    share_of_gain: float
    runs: float
    is_confirmed: float
    # Whether the confirmation's interval holds the chosen set's true gain.
    is_covered: float
    grid_finds_true_set: float
    grid_share_of_gain: float
    grid_runs: float


def simulate(effects: dict[str, float], budget: float, random: np.random.Generator) -> Trial:
    def true_gain(steps: Sequence[str]) -> float:
        largest_by_letter = {name[0]: effects[name] for name in sorted(steps, key=effects.__getitem__)}
        return sum(largest_by_letter.values())

    def scores(sets: Sequence[Steps], seeds: int) -> np.ndarray:
        return np.array(list(map(true_gain, sets)))[:, None] + random.normal(size=(len(sets), seeds))

    grid = [steps for size in range(len(effects) + 1) for steps in combinations(effects, size)]
    true_set = max(grid, key=true_gain)
    search = Search(
        measure=lambda scale, trials: scores([trial.steps for trial in trials], seeds=1)[:, 0],
        costs=[1],
        budget=budget - 2 * CONFIRMING_SEEDS,
    )
    # The design is the same every time, so the candidates take its columns at random.
    chosen = search.run(random.permutation(list(effects)).tolist())
    chosen_by_grid = grid[scores(grid, GRID_SEEDS).mean(axis=1).argmax()]
    (interval,) = intervals(scores([(), chosen], CONFIRMING_SEEDS), [Comparison(1, 0)])
    return Trial(
        finds_true_set=set(chosen) == set(true_set),
        share_of_gain=true_gain(chosen) / true_gain(true_set) if true_set else np.nan,
        runs=search.runs + (2 * CONFIRMING_SEEDS if chosen else 0),
        is_confirmed=bool(chosen) and interval.delta > interval.margin,
        is_covered=abs(interval.delta - true_gain(chosen)) <= interval.margin if chosen else np.nan,
        grid_finds_true_set=set(chosen_by_grid) == set(true_set),
        grid_share_of_gain=true_gain(chosen_by_grid) / true_gain(true_set) if true_set else np.nan,
        grid_runs=GRID_SEEDS * len(grid),
    )


def cell(field: str, mean: float | None) -> str:
    if mean is None:
        return ""
    return f"{mean:.0f}" if field.endswith("runs") else f"{mean:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("searches", type=int, nargs="?", default=1000, help="for each case")
    parser.add_argument("--budget", type=float, default=math.inf, help="the most runs, confirmation included")
    arguments = parser.parse_args()
    print("| Case | True set | Of its gain | Runs | Confirmed | Covered | Grid: true set | Of its gain | Runs |")
    for case, effects in CASES.items():
        trials = [
            simulate(effects, arguments.budget, np.random.default_rng(seed)) for seed in range(arguments.searches)
        ]
        means = np.ma.masked_invalid(trials).mean(axis=0).tolist()
        print(f"| {case} | {' | '.join(map(cell, Trial._fields, means))} |")


if __name__ == "__main__":
    main()
