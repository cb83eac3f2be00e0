"""The smallest gain that a design detects, found by simulating the verdicts' own intervals.

A true gain moves an interval and does not widen it. So a gain is kept whenever it exceeds the shortfall that noise
alone leaves: the margin less the estimate. The gain that is kept four times in five is its 80th percentile.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fineweb_ablate.commands.plan.noise import by_variant_and_seed, measured_noises
from fineweb_ablate.results.catalog import Catalog, StoredExperiment
from fineweb_ablate.verdicts.sequential import LOOKS_RESERVED

POWER = 0.8
SIMULATIONS = 4000


def detectable_effect(stored: StoredExperiment, assumed_noise: float | None) -> dict[str, Any]:
    """The true gain that the experiment would keep four times in five, at a first look."""
    catalog = stored.catalog
    counts = Counter(entries.variant for entries in catalog.runs)
    row = {
        "metric": catalog.judging.metric,
        "seeds": min((counts[variant] for variant in catalog.references or counts), default=0),
        "reference_seeds": min((counts[reference] for reference in catalog.references.values()), default=0),
        "power": POWER,
    }
    if catalog.factorial or not catalog.references or max(counts.values(), default=0) < 2:
        return row | dict.fromkeys(("in_noise", "noise", "effect"))
    look = 1 + catalog.judging.earlier_looks + (LOOKS_RESERVED if catalog.judging.adds_seeds else 0)
    planned = by_variant_and_seed(catalog, {entries.run: 0.0 for entries in catalog.runs})
    in_noise = smallest_gain(planned, catalog.variants, catalog.references, look)
    noise = assumed_noise or _measured_noise(stored)
    return row | {"in_noise": in_noise, "noise": noise, "effect": noise * in_noise if noise else None}


def smallest_gain(planned: np.ndarray, variants: Sequence[str], references: Mapping[str, str], look: int) -> float:
    """In a run's standard deviations. `planned` has a row for each variant, with 0 under its seeds and else NaN."""
    from fineweb_ablate.verdicts.interval import Comparison, intervals

    position = variants.index
    comparisons = [Comparison(position(name), position(reference), look) for name, reference in references.items()]
    scores = planned + np.random.default_rng(0).standard_normal((SIMULATIONS, *planned.shape))
    shortfalls = [interval.margin - interval.delta for interval in intervals(scores, comparisons) if interval]
    return float(np.quantile(shortfalls, POWER))


def smallest_effect(design: np.ndarray, look: int) -> float | None:
    """The same for the candidate that a factorial design measures worst, or None if it cannot measure all."""
    from fineweb_ablate.verdicts.interval import critical_value, error_rate
    from fineweb_ablate.verdicts.regression import TOLERANCE, Fit

    runs, candidates = design.shape
    fit = Fit(design, np.zeros(runs))
    if not (fit.degrees_of_freedom and fit.is_estimable.all()):
        return None
    # A column for each simulated experiment. The errors are those of `Fit`, for all of them at once.
    scores = np.random.default_rng(0).standard_normal((runs, SIMULATIONS))
    squares = fit.unexplained(scores) ** 2
    variance = squares.sum(axis=0) / fit.degrees_of_freedom
    free = fit.unexplained(np.eye(runs)).diagonal()[:, None]
    own_variances = np.where(free > TOLERANCE, squares / np.maximum(free, TOLERANCE), variance)
    errors = np.sqrt(np.maximum(np.outer((fit.weights**2).sum(axis=1), variance), fit.weights**2 @ own_variances))
    critical = critical_value(error_rate(look), candidates, fit.degrees_of_freedom, 0.0)
    return float(np.quantile(critical * errors - fit.weights @ scores, POWER, axis=1).max())


def _measured_noise(stored: StoredExperiment) -> float | None:
    """A run's standard deviation, after pairing if runs are paired, or None."""
    noises = measured_noises(stored.catalog, stored.store)
    noise = noises.paired or (None if _is_paired(stored.catalog) else noises.unpaired)
    return noise.value if noise else None


def _is_paired(catalog: Catalog) -> bool:
    return len(catalog.runs) == len(catalog.variants) * len({entries.seed for entries in catalog.runs})
