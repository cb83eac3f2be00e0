"""The margin, or half-width, of each comparison's interval.

With n paired seeds whose gains have the standard deviation s, the margin is the largest of these, over sqrt(n):

    equal noise        d * max(s, s_pooled)         d is Dunnett's value on the pooled degrees of freedom
    a noisy variant    t * s                        t is one-sided, on n - 1 degrees of freedom
    a noisy reference  t * s_shared + z * s_apart   see `_noisy_reference`

Where the two sides' seeds differ, unpaired.py gives the gain and two standard errors, and the margin is the larger of:

    equal noise        d * max(e_separate, e_pooled)
    unequal noise      t * e_separate               t is one-sided, on Welch's degrees of freedom

Scores have a row for each variant and a column for each seed, with NaN for a missing run. Any axes before those
hold further experiments of the same shape, as in a simulation.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

# The inverse distribution functions of chi-squared (from the upper tail), the normal and Student's t are chdtri,
# ndtri and stdtrit.
from scipy.special import chdtri, gammaln, ndtr, ndtri, stdtrit

from fineweb_ablate.verdicts.unpaired import Gain, Variance, pooled_noise, unpaired_gain

ERROR_RATE = 0.05
MOST_SEEDS_ADVISED = 100
# Past this the rate is too small to compute with, and to matter.
MOST_LOOKS = 20
# Scores with this many decimals or more count as not rounded.
MOST_DECIMALS = 8


class Comparison(NamedTuple):
    # Rows of the scores.
    variant: int
    reference: int
    # 1 for the first time that its interval is shown, 2 for the next, and so on.
    look: int = 1


class Interval(NamedTuple):
    # The estimated gain: with paired seeds, their mean.
    delta: np.ndarray
    margin: np.ndarray
    # Of the gain of one run over one of the reference's.
    variance: np.ndarray


def error_rate(look: int) -> float:
    """It halves at each look, so that all together spend less than twice the first."""
    return ERROR_RATE / 2 ** (min(look, MOST_LOOKS) - 1)


def intervals(
    scores: np.ndarray, comparisons: Sequence[Comparison], resolution: float = 0, pairs_only: bool = False
) -> list[Interval | None]:
    """Intervals that hold together. A comparison gets None if a side has no run, or if no variant has two.

    `resolution` is the step that the scores were rounded to. With `pairs_only`, a comparison uses the seeds that both
    sides have, and gets None if there are under two.
    """
    run_variance, degrees_of_freedom = residual_variance(scores)
    # A difference of two runs has twice the variance of one, and rounding hides any noise below its own.
    rounding_variance = resolution**2 / 12
    pooled_variance = 2 * np.maximum(run_variance, rounding_variance)
    all_gains = np.stack(
        [scores[..., variant, :] - scores[..., reference, :] for variant, reference, _ in comparisons], axis=-2
    )
    is_paired = _is_present(all_gains)
    has_one_reference = len({comparison.reference for comparison in comparisons}) == 1
    # Gains over the same runs of one reference have half their noise in common.
    correlation = 0.5 if has_one_reference and (is_paired == is_paired[0]).all() else 0.0

    def paired_interval(index: int, comparison: Comparison) -> Interval:
        paired_seeds = is_paired[index]
        seeds = int(paired_seeds.sum())
        rate = error_rate(comparison.look)
        gains = all_gains[..., index, paired_seeds]
        gain_variance = gains.var(axis=-1, ddof=1)
        variance = np.maximum(gain_variance, pooled_variance)
        dunnett = critical_value(rate, len(comparisons), max(degrees_of_freedom, seeds - 1), correlation)
        spread = dunnett * np.sqrt(variance)

        # Where one variant makes most of the noise, only its own seeds measure it, however many are pooled.
        # In a chain, it can err as a variant and again as a reference.
        one_sided_t = stdtrit(seeds - 1, 1 - (rate if has_one_reference else rate / 2))
        spread = np.maximum(spread, one_sided_t * np.sqrt(gain_variance))
        siblings = [
            row
            for row, sibling in enumerate(comparisons)
            if sibling.reference == comparison.reference and is_paired[row, paired_seeds].all()
        ]
        if len(siblings) > 1:
            sibling_gains = all_gains[..., siblings, :][..., paired_seeds]
            spread = np.maximum(spread, _noisy_reference(sibling_gains, one_sided_t))
        return Interval(delta=gains.mean(axis=-1), margin=spread / math.sqrt(seeds), variance=variance)

    is_present = _is_present(scores)
    noise = pooled_noise(scores, is_present, Variance(run_variance, degrees_of_freedom), rounding_variance)

    def interval(index: int, comparison: Comparison) -> Interval | None:
        if pairs_only:
            return paired_interval(index, comparison) if is_paired[index].sum() > 1 else None
        sides = is_present[[comparison.variant, comparison.reference]]
        if noise is None or not sides.any(axis=1).all():
            return None
        if (sides[0] == sides[1]).all() and sides[0].sum() > 1:
            return paired_interval(index, comparison)
        gain = unpaired_gain(scores[..., comparison.variant, :], scores[..., comparison.reference, :], sides, noise)
        variance = np.maximum(gain.pooled.value, gain.separate.value)
        return Interval(
            delta=gain.delta,
            margin=_unpaired_margin(gain, error_rate(comparison.look), len(comparisons), has_one_reference),
            variance=2 * variance / (1 / sides.sum(axis=1)).sum(),
        )

    return [interval(index, comparison) for index, comparison in enumerate(comparisons)]


def _unpaired_margin(gain: Gain, rate: float, comparisons: int, has_one_reference: bool) -> np.ndarray:
    # Rounded down, since each critical value takes a search. The allowance keeps 3.9999999 from becoming 3.
    degrees, positions = np.unique(np.floor(gain.pooled.degrees_of_freedom + 1e-6), return_inverse=True)
    critical = np.array([critical_value(rate, comparisons, int(count), 0.0) for count in degrees])[positions]
    one_sided_t = stdtrit(gain.separate.degrees_of_freedom, 1 - (rate if has_one_reference else rate / 2))
    return np.maximum(
        critical * np.sqrt(np.maximum(gain.pooled.value, gain.separate.value)),
        one_sided_t * np.sqrt(gain.separate.value),
    )


def _noisy_reference(gains: np.ndarray, one_sided_t: float) -> np.ndarray:
    """The spread that allows for an unlucky reference, which lifts all its k variants' gains together.

    It is t * s_shared + z * s_apart. s_shared is the standard deviation, over the seeds, of the variants' mean gain,
    and s_apart that of one variant about this mean. z is the median of the largest of k standard normal values: the
    luckiest variant stands that far above the rest.
    """
    variants, seeds = gains.shape[-2:]
    shared = gains.mean(axis=-2, keepdims=True)
    variance_apart = (gains - shared).var(axis=-1).sum(axis=-1) * seeds / ((variants - 1) * (seeds - 1))
    median_of_largest = ndtri(0.5 ** (1 / variants))
    return one_sided_t * shared[..., 0, :].std(axis=-1, ddof=1) + median_of_largest * np.sqrt(variance_apart)


def _is_present(scores: np.ndarray) -> np.ndarray:
    """Which runs have a score. Simulated experiments all lack the same ones, so the first tells."""
    return ~np.isnan(scores.reshape(-1, *scores.shape[-2:])[0])


def resolution_of(scores: np.ndarray) -> float:
    """The step that the scores were rounded to, such as 0.1 for 42.2 and 43, or 0 if they were not rounded."""
    for decimals in range(MOST_DECIMALS):
        if np.allclose(scores, scores.round(decimals), rtol=1e-12, atol=0, equal_nan=True):
            return 10.0**-decimals
    return 0.0


def residual_variance(scores: np.ndarray) -> tuple[np.ndarray, int]:
    """One run's variance, and its degrees of freedom, from the fit score = variant's effect + seed's effect."""
    variants, seeds = np.nonzero(_is_present(scores))
    values = scores[..., variants, seeds].T
    design = np.hstack([np.eye(scores.shape[-2])[variants], np.eye(scores.shape[-1])[seeds]])
    effects, _, rank, _ = np.linalg.lstsq(design, values)
    degrees_of_freedom = len(variants) - int(rank)
    residuals = values - design @ effects
    return (residuals**2).sum(axis=0) / max(degrees_of_freedom, 1), degrees_of_freedom


@cache
def critical_value(rate: float, comparisons: int, degrees_of_freedom: int, correlation: float) -> float:
    """The value that the largest of equally correlated |t| statistics exceeds at that rate.

    With a correlation of 0.5 it is Dunnett's value. With 0 it is safe for any correlation.
    """
    students_t = -stdtrit(degrees_of_freedom, rate / 2)
    if comparisons == 1:
        return students_t
    # Each statistic is (sqrt(correlation) * shared + sqrt(1 - correlation) * separate) / scale, where `shared` and
    # `separate` are standard normal, and `scale` is the estimated standard deviation over the true one. Given `shared`
    # and `scale` the statistics are independent, so two nested quadratures give the rate.
    shared, shared_weights = np.polynomial.hermite_e.hermegauss(48)
    nodes, weights = np.polynomial.legendre.leggauss(64)
    centre = math.sqrt(correlation) * shared
    separate_deviation = math.sqrt(1 - correlation)

    def excess_rate(critical: float) -> float:
        # The scales that are both possible and small enough to matter.
        lowest, highest = np.sqrt(chdtri(degrees_of_freedom, [1 - 1e-15, 1e-15]) / degrees_of_freedom)
        half_range = (min(highest, lowest + 9 / critical) - lowest) / 2
        scale = lowest + half_range * (nodes + 1)
        gamma = degrees_of_freedom * scale**2 / 2
        density = 2 / scale * np.exp(degrees_of_freedom / 2 * np.log(gamma) - gamma - gammaln(degrees_of_freedom / 2))
        bound = critical * scale[:, None]
        one_within = ndtr((bound - centre) / separate_deviation) - ndtr((-bound - centre) / separate_deviation)
        any_beyond = (1 - one_within**comparisons) @ shared_weights / shared_weights.sum()
        return half_range * weights @ (density * any_beyond) - rate

    bonferroni = -stdtrit(degrees_of_freedom, rate / 2 / comparisons)
    return brentq(excess_rate, students_t, 2 * bonferroni)


def seeds_needed(
    distance: float, variance: float, seeds: int, comparisons: int, rate: float, reference_seeds: int | None = None
) -> int | None:
    """About the fewest seeds at which the same gain and noise would give a verdict, or None if that is too many.

    `distance` is the margin that would give one. Adding seeds is one more look, which halves `rate`. Where one side has
    more seeds than the other, it keeps them, and the count is the least that each side needs.
    """
    fewer, more = sorted([seeds, reference_seeds or seeds])
    counts = np.arange(fewer + 1, MOST_SEEDS_ADVISED + 1)
    larger_side = np.maximum(counts, more)
    degrees_of_freedom = comparisons * (counts - 1) + larger_side - counts
    standard_errors = np.sqrt(variance * (1 / counts + 1 / larger_side) / 2)
    margins = -stdtrit(degrees_of_freedom, rate / 4 / comparisons) * standard_errors
    return next((int(count) for count in counts[margins < distance]), None)
