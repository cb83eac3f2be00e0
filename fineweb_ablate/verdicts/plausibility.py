"""Finds the slips in a sheet of scores that would pass for a result.

A row of means looks like one more seed, a pasted run like a run with no noise, and a fraction among per cents like a
huge loss. Each can turn noise into `keep`.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from statistics import fmean, median, median_low, stdev
from typing import Any, NamedTuple

import numpy as np

from fineweb_ablate.verdicts.errors import ScoresError
from fineweb_ablate.verdicts.interval import resolution_of

SUMMARY = re.compile(
    r"(?<![a-z])(mean|average|avg|median|std|stdev|stddev|sd|sem|se|var|min|max|best|sum|total|all|overall)(?![a-z])",
    re.IGNORECASE,
)
# Runs count as copies if rounding would make them tie less often than this.
LEAST_CHANCE_OF_A_TIE = 0.05
# A fraction and a per cent are 100 apart, give or take what the variants really differ by.
LEAST_UNIT_RATIO = 25
MOST_UNIT_RATIO = 400
# Scores within this factor of each other are close together.
CLOSE_TOGETHER = 2

# The scores of each run's averaged checkpoints, by its variant and seed.
RunScores = Mapping[tuple[Any, Any], Sequence[float]]


class Size(NamedTuple):
    """A score without its sign, and the variant that has it."""

    value: float
    variant: Any


def refuse_summaries(runs: Collection[tuple[Any, Any]]) -> None:
    """Refuse a seed that is a word such as "mean", or that is unlike the seeds of the other runs."""
    likeness = {seed: _likeness_to_a_seed(seed) for _, seed in runs}
    best = max(likeness.values(), default=0)
    for variant, seed in runs:
        is_fraction = isinstance(seed, float) and not seed.is_integer()
        if is_fraction or SUMMARY.search(str(seed)) or likeness[seed] < best:
            raise ScoresError(
                f"{variant!r} has the seed {seed!r}, which looks like a summary of runs and not like a seed. "
                "Remove any rows of means, deviations or totals, and number the seeds."
            )


def _likeness_to_a_seed(seed: Any) -> int:
    """2 for a number, 1 for a name with a digit, such as "run3", and 0 for any other."""
    if not isinstance(seed, str):
        return 2
    return 1 if re.search(r"\d", seed) else 0


def refuse_mixed_units(runs: RunScores) -> None:
    """Refuse a sheet in which some scores are fractions and others are in per cent."""
    # A score of 0 is the same in both units.
    scores = [(variant, score) for (variant, _), checkpoints in runs.items() for score in checkpoints if score]
    has_both_signs = len({score > 0 for _, score in scores}) > 1
    if has_both_signs:
        return
    sizes = [Size(abs(score), variant) for variant, score in scores]
    examples = _variants_in_two_units(sizes) or _scores_in_two_units(sizes)
    if examples:
        fraction, per_cent = examples
        raise ScoresError(
            f"Some scores look like fractions and others like per cent: {fraction.value:g} in {fraction.variant}, and "
            f"{per_cent.value:g} in {per_cent.variant}. Give them all in one unit. "
            "If they are in one, set experiment.allow_differences=[units]."
        )


def _variants_in_two_units(sizes: Sequence[Size]) -> tuple[Size, Size] | None:
    """Scores of a variant that never passes 1, and of one that is always above 1 and about a hundred times as large."""
    by_variant: dict[Any, list[float]] = {}
    for size in sizes:
        by_variant.setdefault(size.variant, []).append(size.value)
    fractions = [Size(median_low(values), variant) for variant, values in by_variant.items() if max(values) <= 1]
    per_cents = [Size(median_low(values), variant) for variant, values in by_variant.items() if min(values) > 1]
    for fraction, per_cent in product(fractions, per_cents):
        if LEAST_UNIT_RATIO <= per_cent.value / fraction.value <= MOST_UNIT_RATIO:
            return fraction, per_cent
    return None


def _scores_in_two_units(sizes: Sequence[Size]) -> tuple[Size, Size] | None:
    """A score up to 1 and one above, if all scores lie close together once the first kind are made per cent."""
    fractions = [size for size in sizes if size.value <= 1]
    per_cents = [size for size in sizes if size.value > 1]
    in_per_cent = [100 * size.value for size in fractions] + [size.value for size in per_cents]
    if fractions and per_cents and max(in_per_cent) <= CLOSE_TOGETHER * min(in_per_cent):
        return fractions[0], per_cents[0]
    return None


def find_copies(runs: RunScores) -> dict[tuple[Any, Any], Any]:
    """The runs that repeat an earlier run of their variant, each with that run's seed.

    Real runs tie too, when scores are rounded to a step that is not far below the noise between seeds. So equal runs
    are copies only if that is unlikely, or if no seed changes any score, which leaves nothing to measure noise by.
    """
    seeds_by_scores: dict[Any, dict[tuple[float, ...], list[Any]]] = {}
    run_means: dict[Any, list[float]] = {}
    for (variant, seed), checkpoints in runs.items():
        seeds_by_scores.setdefault(variant, {}).setdefault(tuple(checkpoints), []).append(seed)
        run_means.setdefault(variant, []).append(fmean(checkpoints))
    deviations = [stdev(means) for means in run_means.values() if len(set(means)) > 1]
    resolution = resolution_of(np.array([score for checkpoints in runs.values() for score in checkpoints]))
    # The median, so that one run that diverged does not make every tie look unlikely.
    step = resolution / median(deviations) if deviations else 0.0

    copies: dict[tuple[Any, Any], Any] = {}
    for variant, groups in seeds_by_scores.items():
        for checkpoints, (first, *later) in groups.items():
            chance = _chance_of_a_tie(
                tied=1 + len(later), seeds=len(run_means[variant]), checkpoints=len(checkpoints), step=step
            )
            if chance < LEAST_CHANCE_OF_A_TIE:
                copies |= {(variant, seed): first for seed in later}
    return copies


def _chance_of_a_tie(*, tied: int, seeds: int, checkpoints: int, step: float) -> float:
    """About how often some `tied` of `seeds` runs round to the same scores. `step` is in standard deviations."""
    if tied == 1:
        return 1.0
    if step == 0:
        return 0.0
    # m normal values share one step with the probability (step / sqrt(2 pi)) ^ (m - 1) / sqrt(m), while that is small.
    # In logarithms, since a file may have hundreds of seeds.
    at_one_checkpoint = min(0.0, (tied - 1) * math.log(step / math.sqrt(2 * math.pi)) - math.log(tied) / 2)
    return math.exp(min(0.0, math.log(math.comb(seeds, tied)) + checkpoints * at_one_checkpoint))
