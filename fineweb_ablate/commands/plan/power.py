"""The smallest effect that an experiment's seeds can detect."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.catalog import Catalog, StoredExperiment
from fineweb_ablate.results.findings import RunResult
from fineweb_ablate.results.scores import read_run
from fineweb_ablate.verdicts.sequential import LOOKS_RESERVED

POWER = 0.8
SIMULATIONS = 4000


def detectable_effect(stored: StoredExperiment, assumed_noise: float | None) -> dict[str, Any]:
    """The true gain that would be kept four times in five, at a first look, by the verdicts' own interval."""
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
    from fineweb_ablate.verdicts.interval import Comparison, intervals

    position = catalog.variants.index
    look = 1 + catalog.judging.earlier_looks + (LOOKS_RESERVED if catalog.judging.adds_seeds else 0)
    comparisons = [
        Comparison(position(name), position(reference), look) for name, reference in catalog.references.items()
    ]
    planned = _by_variant_and_seed(catalog, {entries.run: 0.0 for entries in catalog.runs})
    scores = planned + np.random.default_rng(0).standard_normal((SIMULATIONS, *planned.shape))
    # A true gain moves an interval and does not widen it, so it is kept if it exceeds this shortfall.
    shortfalls = [interval.margin - interval.delta for interval in intervals(scores, comparisons) if interval]
    in_noise = float(np.quantile(shortfalls, POWER))
    noise = assumed_noise or _measured_noise(stored)
    return row | {"in_noise": in_noise, "noise": noise, "effect": noise * in_noise if noise else None}


def _measured_noise(stored: StoredExperiment) -> float | None:
    """A run's standard deviation, after pairing if runs are paired, or None. It is no look at any gain."""
    from fineweb_ablate.verdicts.interval import residual_variance
    from fineweb_ablate.verdicts.unpaired import Variance, pooled_noise

    catalog = stored.catalog
    # Variants with the same data share runs, which count once. The baseline has them, since it may have the most.
    results: dict[str, RunResult] = {}
    for entries in sorted(catalog.runs, key=lambda entries: entries.variant != catalog.judging.baseline):
        if result := read_run(entries, catalog, stored.store):
            results.setdefault(result.key, result)
    if not results:
        return None
    scores = _by_variant_and_seed(
        catalog, {result.run: result.score(catalog.judging.metric) for result in results.values()}
    )
    variance, degrees_of_freedom = residual_variance(scores)
    if degrees_of_freedom:
        return float(np.sqrt(variance))
    if _is_paired(catalog):
        return None
    noise = pooled_noise(scores, ~np.isnan(scores), Variance(variance, degrees_of_freedom), least_variance=0)
    return float(np.sqrt(noise.run.value)) if noise else None


def _is_paired(catalog: Catalog) -> bool:
    return len(catalog.runs) == len(catalog.variants) * len({entries.seed for entries in catalog.runs})


def _by_variant_and_seed(catalog: Catalog, scores: Mapping[Run, float]) -> np.ndarray:
    """A row for each variant and a column for each seed, with NaN where there is no score."""
    seeds = dict.fromkeys(entries.seed for entries in catalog.runs)
    return np.array([[scores.get(Run(variant, seed), np.nan) for seed in seeds] for variant in catalog.variants])
