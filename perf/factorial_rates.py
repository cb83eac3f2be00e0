"""The error rates and the power of factorial designs, in simulation.

python perf/factorial_rates.py [EXPERIMENTS]
"""

import argparse
from collections.abc import Callable

import numpy as np

from fineweb_ablate.verdicts.design import GAIN_SOUGHT, lay_out
from fineweb_ablate.verdicts.effects import Effects, judge_effects

# The number of filters, how many thresholds of one rule they come in, and the runs.
SHAPES = [(4, 1, 24), (8, 1, 12), (8, 1, 32), (16, 1, 36), (15, 3, 64)]

# Takes a design, and gives a score for each run.
Scores = Callable[[np.ndarray], np.ndarray]


def simulate(design: np.ndarray, scores: Scores, experiments: int) -> list[Effects]:
    filters = [f"filter {number}" for number in range(design.shape[1])]
    labels = [f"run {number}" for number in range(len(design))]
    return [judge_effects(design, scores(design), filters=filters, labels=labels) for _ in range(experiments)]


def kept(results: list[Effects]) -> np.ndarray:
    return np.array([result.verdicts["verdict"] == "keep" for result in results])


def measure(design: np.ndarray, experiments: int, random: np.random.Generator) -> list[float]:
    def normal(design: np.ndarray) -> np.ndarray:
        return random.normal(size=len(design))

    def uneven(design: np.ndarray) -> np.ndarray:
        """Heavy tails, and 2.5 times the noise with the first filter."""
        return random.standard_t(3, size=len(design)) * np.where(design[:, 0], 2.5, 1)

    def all_gain(design: np.ndarray) -> np.ndarray:
        return GAIN_SOUGHT * design.sum(axis=1) + normal(design)

    def twins(design: np.ndarray) -> np.ndarray:
        """The first filter and the last gain 3, alone or together."""
        return 3 * (design[:, 0] | design[:, -1]) + normal(design)

    useful = simulate(design, all_gain, experiments)
    return [
        kept(simulate(design, normal, experiments)).any(axis=1).mean(),
        kept(simulate(design, uneven, experiments)).any(axis=1).mean(),
        kept(useful).mean(),
        np.mean([bool(result.warnings) for result in useful]),
        np.mean([bool(result.warnings) for result in simulate(design, twins, experiments)]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", type=int, nargs="?", default=2000, help="for each cell")
    experiments = parser.parse_args().experiments
    print("| Filters | Rivals | Runs | Any keep | With uneven noise | Power | Lack of fit: additive | Twins |")
    for filters, thresholds, runs in SHAPES:
        rule = np.arange(filters) // thresholds
        rates = measure(lay_out(runs, rule[:, None] == rule), experiments, np.random.default_rng(0))
        print(f"| {filters} | {thresholds} | {runs} | {' | '.join(f'{rate:.1%}' for rate in rates)} |")


if __name__ == "__main__":
    main()
