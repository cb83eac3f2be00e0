"""The error rates of `experiment.seeds=auto`, and the runs that it saves, in seeded simulations.

python perf/sequential_rates.py [EXPERIMENTS]

Margins and seeds come from the product. Its looks are counted here, without a store, so that experiments in the same
state can be judged together. A test checks that this agrees with `judge`.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fineweb_ablate.verdicts.interval import Comparison, error_rate, intervals, seeds_needed
from fineweb_ablate.verdicts.sequential import FIRST_SEEDS, LOOKS_RESERVED, more_seeds

BASELINE = "0"


class Outcomes(NamedTuple):
    """A row for each experiment, and a column for each variant."""

    # At the end. `seeds` has the baseline's too.
    low: np.ndarray
    high: np.ndarray
    seeds: np.ndarray
    # In any round, since a user may act on any round's report.
    ever_kept: np.ndarray


def simulate(
    gains: Sequence[float], seeds: int, experiments: int, correlation: float = 0, noise: Sequence[float] | None = None
) -> np.ndarray:
    """Scores for as many seeds as might be used. Gains are in standard deviations of the noise that pairing leaves."""
    random = np.random.default_rng([len(gains), seeds])
    scores = random.normal(size=(experiments, len(gains) + 1, seeds)) * np.array(noise or [1])[:, None]
    levels = random.normal(size=(experiments, 1, seeds)) * np.sqrt(correlation / (1 - correlation))
    return scores + levels + np.array([0, *gains])[:, None]


def run_rounds(scores: np.ndarray, budget: int, min_gain: float = 0) -> Outcomes:
    """Each experiment's rounds. The baseline is row 0, and no variant gets more seeds than `scores` has."""
    experiments, rows, most_seeds = scores.shape
    low, high = np.zeros((2, experiments, rows - 1))
    seeds = np.full((experiments, rows), FIRST_SEEDS)
    looks = np.ones((experiments, rows - 1), int)
    ever_kept = np.zeros((experiments, rows - 1), bool)
    running = list(range(experiments))
    while running:
        by_state = defaultdict(list)
        for experiment in running:
            by_state[tuple(seeds[experiment]), tuple(looks[experiment])].append(experiment)
        running = []
        for (counts, numbers), group in by_state.items():
            is_run = np.arange(max(counts)) < np.array(counts)[:, None]
            comparisons = [Comparison(row, 0, int(look) + LOOKS_RESERVED) for row, look in enumerate(numbers, 1)]
            computed = intervals(np.where(is_run, scores[group, :, : max(counts)], np.nan), comparisons)
            delta, margin, variance = np.array(computed).transpose(1, 2, 0)
            low[group], high[group] = delta - margin, delta + margin
            is_decided = (low[group] > 0) | (high[group] < min_gain)
            ever_kept[group] |= (low[group] > 0) & (high[group] >= min_gain)
            for place, experiment in enumerate(group):
                distances = np.maximum(delta[place], min_gain - delta[place])
                verdicts = _verdicts(comparisons, counts, is_decided[place], distances, variance[place])
                chosen = more_seeds(verdicts, {str(row): int(number) for row, number in enumerate(counts)}, budget)
                new_counts = np.minimum(list(chosen.values()), most_seeds)
                has_grown = new_counts > counts
                looks[experiment] += has_grown[1:] | (has_grown[0] & ~is_decided[place])
                seeds[experiment] = new_counts
                if has_grown.any():
                    running.append(experiment)
    return Outcomes(low=low, high=high, seeds=seeds, ever_kept=ever_kept)


def _verdicts(
    comparisons: Sequence[Comparison],
    counts: Sequence[int],
    is_decided: np.ndarray,
    distances: np.ndarray,
    variances: np.ndarray,
) -> dict[str, dict[str, Any]]:
    """What `more_seeds` reads of the open verdicts' rows."""
    return {
        str(comparison.variant): {
            "verdict": "inconclusive",
            "against": BASELINE,
            "low": -distance,
            "seeds_needed": seeds_needed(
                distance, variance, counts[comparison.variant], len(comparisons), error_rate(comparison.look), counts[0]
            ),
        }
        for comparison, decided, distance, variance in zip(comparisons, is_decided, distances, variances, strict=True)
        if not decided
    }


def fixed_design(scores: np.ndarray, seeds: int) -> tuple[np.ndarray, np.ndarray]:
    """The low and high ends from one look at that many seeds of every variant."""
    comparisons = [Comparison(row, 0) for row in range(1, scores.shape[1])]
    delta, margin, _ = np.array(intervals(scores[..., :seeds], comparisons)).transpose(1, 2, 0)
    return delta - margin, delta + margin


def share_right(low: np.ndarray, high: np.ndarray, gains: Sequence[float], min_gain: float) -> np.ndarray:
    """For each variant, how often it gets the right verdict. With no gain and no `min_gain` there is none to get."""
    truth = np.array(gains)
    is_right = np.where(truth > 0, (low > 0) & (high >= min_gain), high < min_gain)
    return is_right[:, (truth != 0) | (min_gain > 0)].mean(axis=0)


def print_error_rates(experiments: int) -> None:
    print("| No variant is better, and | Variants | Budget | Any `keep`, in any round | All last intervals cover |")
    print("|---|--:|--:|--:|--:|")
    for name, gains, budget, options in [
        ("Noise is equal", [0], 48, {}),
        ("Noise is equal", [0], 192, {}),
        ("Noise is equal", [0] * 4, 100, {}),
        ("Half are clearly worse, and seeds correlate at 0.9", [0, 0, -4, -4], 100, {"correlation": 0.9}),
        ("The baseline is 2.5 times as noisy", [0] * 4, 100, {"noise": [2.5, 1, 1, 1, 1]}),
        ("One variant is 2.5 times as noisy", [0] * 4, 100, {"noise": [1, 2.5, 1, 1, 1]}),
    ]:
        outcomes = run_rounds(simulate(gains, budget // 2, experiments, **options), budget)
        covered = ((outcomes.low <= gains) & (outcomes.high >= gains)).all(axis=1).mean()
        kept = outcomes.ever_kept.any(axis=1).mean()
        print(f"| {name} | {len(gains)} | {budget} | {kept:.1%} | {covered:.1%} |", flush=True)


def print_savings(experiments: int) -> None:
    print("| True gains | `min_gain` | Budget | Mean runs | Hardest verdict right | Runs of a fixed design as good |")
    print("|---|--:|--:|--:|--:|--:|")
    for gains, min_gain, budget in [
        ([1.5], 0, 48),
        ([1.5] * 4, 0, 120),
        ([6, 3, 1.5, -4], 0, 60),
        ([8, 6, 4, 3, 1.5, -3, -4, -6], 0, 90),
        ([6, 3, 0, 0], 0, 60),
        ([6, 3, 0, 0], 2, 60),
    ]:
        scores = simulate(gains, budget // 2, experiments)
        outcomes = run_rounds(scores, budget, min_gain)
        power = share_right(outcomes.low, outcomes.high, gains, min_gain).min()
        seeds = next(
            seeds
            for seeds in count(2)
            if seeds == budget // 2 or share_right(*fixed_design(scores, seeds), gains, min_gain).min() >= power
        )
        cells = [", ".join(map(str, gains)), min_gain, budget, f"{outcomes.seeds.sum(axis=1).mean():.0f}"]
        print(f"| {' | '.join(map(str, cells))} | {power:.1%} | {seeds * (len(gains) + 1)} |", flush=True)


def main(experiments: int = 4000) -> None:
    print_error_rates(experiments)
    print()
    print_savings(experiments // 4)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
