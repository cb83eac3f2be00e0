"""How often verdicts are wrong, and how often they find a true gain, in seeded simulations.

python perf/verdict_rates.py [EXPERIMENTS]
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import stats

from fineweb_ablate.verdicts.interval import Comparison, intervals

# Every number of variants, with every number of seeds.
SHAPES = list(product(range(1, 17), range(2, 6)))
# For a number of variants, the standard deviation of each one's runs, the baseline's first.
Noise = Callable[[int], list[float]]
# For a number of variants, seeds and experiments, whether each experiment kept anything.
Case = Callable[[int, int, int], np.ndarray]


class Design(NamedTuple):
    """The seeds of each variant, and of the baseline. The variants have its first seeds, or else others."""

    seeds: int
    baseline_seeds: int
    shares_seeds: bool = True

    def __str__(self) -> str:
        return f"{self.seeds} against {self.baseline_seeds}{'' if self.shares_seeds else ' other seeds'}"

    @property
    def columns(self) -> int:
        return self.baseline_seeds + (0 if self.shares_seeds else self.seeds)

    def planned(self, scores: np.ndarray) -> np.ndarray:
        """The scores, with NaN for the runs that this design does not have."""
        is_planned = np.zeros((scores.shape[1], self.columns), bool)
        is_planned[0, : self.baseline_seeds] = True
        first = 0 if self.shares_seeds else self.baseline_seeds
        is_planned[1:, first : first + self.seeds] = True
        return np.where(is_planned, scores[..., : self.columns], np.nan)


UNPAIRED_DESIGNS = [
    Design(1, 3),
    Design(1, 5),
    Design(1, 10, shares_seeds=False),
    Design(2, 3),
    Design(2, 5),
    Design(3, 5),
    Design(3, 10),
    Design(3, 3, shares_seeds=False),
]
# Between two runs with one seed.
CORRELATIONS = (0, 0.5, 0.9, 0.99)
# The most that FinePhrase's variants differ in noise.
REAL_NOISE_RATIO = 2.5


def equal_noise(variants: int) -> list[float]:
    return [1] * (variants + 1)


def noisy_baseline(ratio: float, variants: int) -> list[float]:
    return [ratio] + [1] * variants


def one_noisy_variant(ratio: float, variants: int) -> list[float]:
    return [1, ratio] + [1] * (variants - 1)


def noisy_quarter(variants: int) -> list[float]:
    noisy = variants // 4
    return [1] + [5] * noisy + [1] * (variants - noisy)


UNEQUAL: dict[str, Noise] = {
    **{f"The baseline {ratio} times as noisy": partial(noisy_baseline, ratio) for ratio in (3, 5, 10, 100)},
    **{f"One variant {ratio} times as noisy": partial(one_noisy_variant, ratio) for ratio in (3, 5, 10, 100)},
    "A quarter of the variants 5 times as noisy": noisy_quarter,
}


def simulate(noise: list[float], seeds: int, experiments: int, correlation: float = 0.5) -> np.ndarray:
    """No variant is better. Each seed has a level of its own, as it has when runs share their initial weights."""
    random = np.random.default_rng([len(noise), seeds])
    runs = random.normal(size=(experiments, len(noise), seeds)) * np.array(noise)[:, None]
    return runs + random.normal(size=(experiments, 1, seeds)) * np.sqrt(correlation / (1 - correlation))


def bounds(scores: np.ndarray, look: int = 1, stacked: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The low and high ends, with a row for each variant."""
    comparisons = [Comparison(row, row - 1 if stacked else 0, look) for row in range(1, scores.shape[1])]
    delta, margin, _ = np.moveaxis(np.array(intervals(scores, comparisons)), 1, 0)
    return delta - margin, delta + margin


def any_keep(scores: np.ndarray, **options: int) -> np.ndarray:
    return (bounds(scores, **options)[0] > 0).any(axis=0)


def all_covered(scores: np.ndarray) -> np.ndarray:
    low, high = bounds(scores)
    return ((low <= 0) & (high >= 0)).all(axis=0)


def keep_at_any_look(scores: np.ndarray) -> np.ndarray:
    """A look at two seeds, and another after each that is added."""
    looks = [any_keep(scores[..., :seeds], look=seeds - 1) for seeds in range(2, scores.shape[-1] + 1)]
    return np.any(looks, axis=0)


def with_near_copies(scores: np.ndarray, changed: int) -> np.ndarray:
    """All but `changed` variants nearly repeat the baseline. (Exact copies never reach an interval.)"""
    copies = scores[:, :1] + 0.01 * (scores[:, changed + 1 :] - scores[:, :1])
    return np.concatenate([scores[:, : changed + 1], copies], axis=1)


def case(noise: Noise, judge: Callable[[np.ndarray], np.ndarray] = any_keep) -> Case:
    return lambda variants, seeds, experiments: judge(simulate(noise(variants), seeds, experiments))


def cases() -> dict[str, Case]:
    def keep_among_near_copies(changed: int, scores: np.ndarray) -> np.ndarray:
        return any_keep(with_near_copies(scores, changed))

    keep_when_stacked = partial(any_keep, stacked=True)
    by_name = {
        "Equal noise": case(equal_noise),
        "Equal noise, each variant against the one before": case(equal_noise, keep_when_stacked),
        **{name: case(noise) for name, noise in UNEQUAL.items()},
        "Each against the one before, and one 10 times as noisy": case(
            partial(one_noisy_variant, 10), keep_when_stacked
        ),
    }
    for changed in (1, 3, 6):
        judge = partial(keep_among_near_copies, changed)
        by_name[f"Near-copies of the baseline, and {changed} more"] = case(equal_noise, judge)
    by_name["A look after every seed"] = case(equal_noise, keep_at_any_look)
    return by_name


def redealt(scores: list[float], variants: int, seeds: int, experiments: int = 10_000) -> float:
    """How often anything is kept when real runs on the same data are dealt at random to a baseline and variants."""
    dealt = np.random.default_rng(0).permuted(np.tile(scores, (experiments, 1)), axis=1)
    return any_keep(dealt[:, : (variants + 1) * seeds].reshape(experiments, variants + 1, seeds)).mean()


def power(gain: float, variants: int, seeds: int, experiments: int) -> tuple[float, float]:
    """How often one better variant is kept: by our interval, and by Bonferroni's on the same variance."""
    scores = simulate(equal_noise(variants), seeds, experiments)
    scores[:, 1] += gain
    delta, margin, variance = intervals(scores, [Comparison(row, 0) for row in range(1, variants + 1)])[0]
    bonferroni = stats.t.isf(0.025 / variants, variants * (seeds - 1)) * np.sqrt(variance / seeds)
    return (delta > margin).mean(), (delta > bonferroni).mean()


def unpaired(design: Design, noise: list[float], experiments: int, correlation: float = 0) -> np.ndarray:
    return design.planned(simulate(noise, design.columns, experiments, correlation))


def detectable_gain(scores: np.ndarray) -> float:
    """The gain that is kept four times in five."""
    return float(np.quantile(-bounds(scores)[0], 0.8))


def print_unpaired(experiments: int) -> None:
    print("| Seeds | Any `keep`: equal noise | A noisy baseline | One noisy variant | All cover, with equal noise |")
    print("|---|--:|--:|--:|--:|")
    for design in UNPAIRED_DESIGNS:
        settings = list(product((1, 4, 16), CORRELATIONS))
        equal, *unequal = (
            [unpaired(design, noise(variants), experiments, correlation) for variants, correlation in settings]
            for noise in (
                equal_noise,
                partial(noisy_baseline, REAL_NOISE_RATIO),
                partial(one_noisy_variant, REAL_NOISE_RATIO),
            )
        )
        kept = " | ".join(f"{max(any_keep(scores).mean() for scores in case):.1%}" for case in (equal, *unequal))
        print(f"| {design} | {kept} | {min(all_covered(scores).mean() for scores in equal):.1%} |", flush=True)

    print("\n| Seeds | Runs | Gain kept four times in five: no correlation | A correlation of 0.9 |\n|---|--:|--:|--:|")
    for design in [Design(2, 2), Design(3, 3), *UNPAIRED_DESIGNS]:
        gains = [detectable_gain(unpaired(design, equal_noise(4), experiments, share)) for share in (0, 0.9)]
        print(f"| {design} | {4 * design.seeds + design.baseline_seeds} | {gains[0]:.1f} | {gains[1]:.1f} |")


def main(experiments: int = 10_000) -> None:
    print("| No variant is better | Any `keep`, at worst | Variants, seeds |\n|---|--:|--:|")
    for name, keeps_anything in cases().items():
        rate, (variants, seeds) = max((keeps_anything(*shape, experiments).mean(), shape) for shape in SHAPES)
        print(f"| {name} | {rate:.1%} | {variants}, {seeds} |", flush=True)
    for name, noise in {"Equal noise": equal_noise, **UNEQUAL}.items():
        covered = [all_covered(simulate(noise(variants), seeds, experiments)).mean() for variants, seeds in SHAPES]
        print(f"\n{name}: all intervals cover in {min(covered):.1%} to {max(covered):.1%} of experiments.", end="")

    seed_counts = (2, 3, 5, 10)
    titles = " | ".join(f"{seeds} seeds" for seeds in seed_counts)
    print(f"\n\n| Gain over noise | Variants | {titles} |\n|--:|--:|{'--:|' * len(seed_counts)}")
    for gain, variants in product((1.5, 3, 6), (1, 4, 16)):
        cells = ("{:.0%} ({:.0%})".format(*power(gain, variants, seeds, experiments)) for seeds in seed_counts)
        print(f"| {gain} | {variants} | {' | '.join(cells)} |")
    print()
    print_unpaired(experiments)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
