"""The smallest effect that an experiment's seeds can detect."""

from typing import Any

import numpy as np

from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.results.scores import read_run

POWER = 0.8
SIMULATIONS = 4000


def detectable_effect(stored: StoredExperiment, assumed_noise: float | None) -> dict[str, Any]:
    """The true gain that would be kept four times in five, at a first look, by the verdicts' own interval."""
    catalog = stored.catalog
    seeds = len(catalog.settings["experiment"]["seeds"])
    row = {"metric": catalog.judging.metric, "seeds": seeds, "power": POWER}
    if not catalog.references or seeds < 2:
        return row | dict.fromkeys(("in_noise", "noise", "effect"))
    from fineweb_ablate.verdicts.interval import Comparison, intervals

    position, look = catalog.variants.index, 1 + catalog.judging.earlier_looks
    comparisons = [
        Comparison(position(name), position(reference), look) for name, reference in catalog.references.items()
    ]
    scores = np.random.default_rng(0).standard_normal((SIMULATIONS, len(catalog.variants), seeds))
    # A true gain moves an interval and does not widen it, so it is kept if it exceeds this shortfall.
    shortfalls = [interval.margin - interval.delta for interval in intervals(scores, comparisons) if interval]
    in_noise = float(np.quantile(shortfalls, POWER))
    noise = assumed_noise or _measured_noise(stored)
    return row | {"in_noise": in_noise, "noise": noise, "effect": noise * in_noise if noise else None}


def _measured_noise(stored: StoredExperiment) -> float | None:
    """A run's standard deviation after pairing, if two distinct variants have two seeds. It is no look at any gain."""
    from fineweb_ablate.verdicts.interval import residual_variance

    catalog = stored.catalog
    # Variants that have the same runs count once.
    scores_by_runs = {}
    for variant in catalog.variants:
        results = [read_run(entries, catalog, stored.store) for entries in catalog.runs if entries.variant == variant]
        runs = tuple(result.key if result else None for result in results)
        scores_by_runs[runs] = [result.score(catalog.judging.metric) if result else np.nan for result in results]
    scores = np.array(list(scores_by_runs.values()))
    if np.isnan(scores).all():
        return None
    variance, degrees_of_freedom = residual_variance(scores)
    return float(np.sqrt(variance)) if degrees_of_freedom else None
