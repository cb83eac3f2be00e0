"""How often `select` finds the true set, and what it costs beside the full grid, in simulation."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fineweb_ablate.commands.select.search import Search, Steps
from fineweb_ablate.verdicts.interval import Comparison, intervals

REPEATS, GRID_SEEDS, CONFIRMING_SEEDS = 1000, 3, 5
# Gains in a run's standard deviations. They add up, but of those with one first letter only the largest counts.
CASES = {
    "8 useless": dict.fromkeys("abcdefgh", 0),
    **{
        f"3 gain {gain}, 3 useless, 2 harmful": dict(zip("abcdefgh", [gain] * 3 + [0] * 3 + [-gain] * 2, strict=True))
        for gain in (1.5, 3, 6)
    },
    "2 gain 4, each with a weaker twin, 4 useless": {"a": 4, "a2": 2, "b": 4, "b2": 2} | dict.fromkeys("cdef", 0),
}


def simulate(effects: dict[str, float], random: np.random.Generator) -> list[float]:
    def value(steps: Sequence[str]) -> float:
        return sum({name[0]: effects[name] for name in sorted(steps, key=effects.__getitem__)}.values())

    def measure(_: int, sets: Sequence[Steps], seeds: Sequence[int]) -> np.ndarray:
        return np.array(list(map(value, sets)))[:, None] + random.normal(size=(len(sets), len(seeds)))

    grid = [steps for size in range(len(effects) + 1) for steps in combinations(effects, size)]
    truth = max(grid, key=value)
    chosen = (search := Search(measure, [1])).run(list(effects))
    by_grid = grid[measure(0, grid, range(GRID_SEEDS)).mean(axis=1).argmax()]
    (interval,) = intervals(measure(0, [(), chosen], range(CONFIRMING_SEEDS)), [Comparison(1, 0)])
    return [
        set(chosen) == set(truth),
        value(chosen) / value(truth) if truth else np.nan,
        search.runs + 2 * CONFIRMING_SEEDS * bool(chosen),
        bool(chosen) and interval.delta > interval.margin,
        abs(interval.delta - value(chosen)) <= interval.margin if chosen else np.nan,
        set(by_grid) == set(truth),
        value(by_grid) / value(truth) if truth else np.nan,
        GRID_SEEDS * len(grid),
    ]


if __name__ == "__main__":
    print("| Case | True set | Of its gain | Runs | Confirmed | Covered | Grid: true set | Of its gain | Runs |")
    for case, effects in CASES.items():
        trials = [simulate(effects, np.random.default_rng(seed)) for seed in range(REPEATS)]
        means = np.ma.masked_invalid(trials).mean(0).tolist()
        cells = ("" if mean is None else format(mean, ".0f" if n in (2, 7) else ".1%") for n, mean in enumerate(means))
        print(f"| {case} | {' | '.join(cells)} |")
