"""From measured gains to the seeds that a verdict needs, by simulating the product's own interval.

`gains` has a row for each seed and a column for each filter. The noise is the standard deviation of one seed's gain.
"""

from functools import cache

import numpy as np
import pandas as pd

from fineweb_ablate.verdicts.interval import Comparison, intervals

POWER = 0.8
# A smaller gain, or a negative one, counts as needing this many. That flatters the noisier settings.
MOST_SEEDS = 100
SEEDS_SIMULATED = (2, 3, 4, 5, 6, 8, 11, 15, 20, 30, 50, MOST_SEEDS)
SIMULATIONS = 4000


def pooled_noise(gains: pd.DataFrame) -> float:
    return float(np.sqrt(np.average(gains.var(), weights=gains.count() - 1)))


def seeds_for_power(gains_in_noise: np.ndarray) -> np.ndarray:
    """The fewest seeds at which one filter with such a gain is kept four times in five."""
    detectable = np.array([_detectable_gain(seeds) for seeds in SEEDS_SIMULATED])
    # Seeds are nearly linear in 1 / gain^2.
    seeds = np.interp(np.maximum(gains_in_noise, 1e-6) ** -2.0, detectable**-2.0, SEEDS_SIMULATED)
    return np.ceil(seeds)


@cache
def _detectable_gain(seeds: int) -> float:
    scores = np.random.default_rng(0).standard_normal((SIMULATIONS, 2, seeds)) / np.sqrt(2)
    (interval,) = intervals(scores, [Comparison(variant=1, reference=0)])
    # A true gain moves an interval and does not widen it, so it is kept if it exceeds this shortfall.
    return float(np.quantile(interval.margin - interval.delta, POWER))


def plausible_gains_in_noise(gains: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Draws of each filter's true gain over the true noise, given so few seeds.

    Filters are compared through shared runs, so half of the variance of their errors is taken to be in common.
    """
    degrees_of_freedom = (gains.count() - 1).sum()
    noise = pooled_noise(gains) * np.sqrt(degrees_of_freedom / random.chisquare(degrees_of_freedom, (SIMULATIONS, 1)))
    shared = random.standard_normal((SIMULATIONS, 1))
    separate = random.standard_normal((SIMULATIONS, gains.shape[1]))
    errors = (shared + separate) / np.sqrt(2 * gains.count().to_numpy())
    return pd.DataFrame(gains.mean().to_numpy() / noise + errors, columns=gains.columns)
