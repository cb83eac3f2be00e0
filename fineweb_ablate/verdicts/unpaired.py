"""The gain and its variance where a variant and its reference do not have the same seeds.

    seed      1      2      3      4      5
    base   42.2   42.5   42.7   42.3   42.3
    c4     48.0

One run says nothing of its own noise, so it borrows that of all the variants with several runs. Here that is the
baseline's standard deviation of 0.2, and the gain of 5.6 has the standard error 0.2 * sqrt(1/1 + 1/5) = 0.219.

Runs with one seed may have most of their noise in common, as they do at small scales, or none. So each side's mean is
weighted by generalised least squares, which uses every run. With no correlation, the gain is the difference of the
plain means. The nearer the correlation is to 1, the more it rests on the shared seeds, whose luck cancels.

Arrays are shaped as in interval.py.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

# A few seeds often look correlated by chance. So the noise that a shared seed does not cancel is taken at its upper
# confidence limit, at this level.
CONFIDENCE_IN_PAIRING = 0.9


class Variance(NamedTuple):
    """An estimate, and how well it is known."""

    value: np.ndarray
    degrees_of_freedom: np.ndarray | int


class Noise(NamedTuple):
    """What all the experiment's runs say of one run's noise."""

    # About its variant's mean.
    run: Variance
    # Between two runs with one seed.
    correlation: np.ndarray
    # Those of the run's degrees of freedom that tell seeds apart.
    degrees_between_seeds: int


class Gain(NamedTuple):
    delta: np.ndarray
    # Its variance if all variants are equally noisy, and by the scatter of these two alone.
    pooled: Variance
    separate: Variance


def pooled_noise(scores: np.ndarray, is_present: np.ndarray, residual: Variance, least_variance: float) -> Noise | None:
    """None unless some variant has two runs. `residual` is the variance that is left once seeds' effects are fitted."""
    repeated = [scores[..., row, seeds] for row, seeds in enumerate(is_present) if seeds.sum() > 1]
    if not repeated:
        return None
    degrees_of_freedom = sum(runs.shape[-1] - 1 for runs in repeated)
    squares = sum(runs.var(axis=-1) * runs.shape[-1] for runs in repeated)
    variance = np.maximum(squares / degrees_of_freedom, max(least_variance, np.finfo(float).tiny ** 0.25))
    correlation = np.zeros_like(variance)
    if residual.degrees_of_freedom:
        allowance = residual.degrees_of_freedom / chdtri(residual.degrees_of_freedom, CONFIDENCE_IN_PAIRING)
        correlation = np.clip(1 - allowance * np.maximum(residual.value, least_variance) / variance, 0, 1 - 1e-12)
    return Noise(
        run=Variance(variance, degrees_of_freedom),
        correlation=correlation,
        degrees_between_seeds=degrees_of_freedom - int(residual.degrees_of_freedom),
    )


def unpaired_gain(variant: np.ndarray, reference: np.ndarray, is_present: np.ndarray, noise: Noise) -> Gain:
    """The gain of one row of scores over another. `is_present` has a row for each, and each has a run."""
    is_shared = is_present.all(axis=0)
    is_alone = is_present & ~is_shared
    shared = int(is_shared.sum())
    if shared == 1:
        # One seed cannot show that these two correlate as the other variants do, and none is the safe assumption.
        noise = noise._replace(correlation=np.zeros_like(noise.correlation))
    weights = _weights_of_shared_seeds(shared, *is_alone.sum(axis=1), correlation=noise.correlation)

    # The gain is a sum of independent parts: the shared seeds, and each side's other runs.
    delta = np.zeros_like(noise.correlation)
    parts = []
    # The sums of the squared weights of all runs, and of all seeds. A shared seed's two weights partly cancel.
    over_runs = over_seeds = np.zeros_like(noise.correlation)
    if shared:
        gains = weights[0][..., None] * variant[..., is_shared] - weights[1][..., None] * reference[..., is_shared]
        delta = gains.mean(axis=-1)
        over_runs = (weights[0] ** 2 + weights[1] ** 2) / shared
        over_seeds = (weights[0] - weights[1]) ** 2 / shared
        if shared > 1:
            parts.append(Variance(gains.var(axis=-1, ddof=1) / shared, shared - 1))
        else:
            parts.append(Variance(over_runs * noise.run.value, noise.run.degrees_of_freedom))
    for sign, scores, present, alone, weight in zip(
        (1, -1), (variant, reference), is_present, is_alone, weights, strict=True
    ):
        if not alone.any():
            continue
        delta = delta + sign * (1 - weight) * scores[..., alone].mean(axis=-1)
        squared_weights = (1 - weight) ** 2 / alone.sum()
        over_runs = over_runs + squared_weights
        over_seeds = over_seeds + squared_weights
        scatter = _scatter(scores[..., present], noise)
        parts.append(Variance(squared_weights * scatter.value, scatter.degrees_of_freedom))

    of_runs = Variance((1 - noise.correlation) * noise.run.value * over_runs, noise.run.degrees_of_freedom)
    of_seeds = Variance(noise.correlation * noise.run.value * over_seeds, noise.degrees_between_seeds)
    pooled = _added([of_runs, of_seeds])
    return Gain(
        delta=delta,
        pooled=Variance(pooled.value, np.minimum(pooled.degrees_of_freedom, noise.run.degrees_of_freedom)),
        separate=_added(parts),
    )


def _weights_of_shared_seeds(
    shared: int, variant_alone: int, reference_alone: int, *, correlation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weight of the shared seeds in the variant's mean, and in the reference's, that gives the least variance."""
    variant_runs, reference_runs = shared + variant_alone, shared + reference_alone
    scale = shared / (variant_runs * reference_runs - variant_alone * reference_alone * correlation**2)
    return (
        scale * (reference_runs + variant_alone * correlation),
        scale * (variant_runs + reference_alone * correlation),
    )


def _scatter(runs: np.ndarray, noise: Noise) -> Variance:
    """The variance of one variant's runs. A single run borrows it."""
    count = runs.shape[-1]
    return Variance(runs.var(axis=-1, ddof=1), count - 1) if count > 1 else noise.run


def _added(parts: Sequence[Variance]) -> Variance:
    """The sum of independent estimates, with Welch and Satterthwaite's degrees of freedom."""
    total = np.sum([part.value for part in parts], axis=0)
    # Rounded scores may have no scatter at all.
    shares = [part.value / np.where(total > 0, total, 1) for part in parts]
    uncertainty = sum(share**2 / part.degrees_of_freedom for share, part in zip(shares, parts, strict=True))
    return Variance(total, 1 / np.where(total > 0, uncertainty, 1))
