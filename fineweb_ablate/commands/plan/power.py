"""The smallest effect that an experiment's seeds can detect."""

from typing import Any

import numpy as np

from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.results.stored import read_run

POWER = 0.8
SIMULATIONS = 4000


def detectable_effect(graph: Graph, can_read_runs: bool) -> dict[str, Any]:
    """The true gain that would be kept four times in five, at a first look, by the verdicts' own interval."""
    experiment, settings = graph.experiment, graph.config.experiment
    row = {"metric": settings.metric, "seeds": len(settings.seeds), "power": POWER}
    if not experiment.references or len(settings.seeds) < 2:
        return row | dict.fromkeys(("in_noise", "noise", "effect"))
    from fineweb_ablate.verdicts.interval import Comparison, intervals

    index, look = experiment.variants.index, 1 + settings.earlier_looks
    comparisons = [Comparison(index(name), index(other), look) for name, other in experiment.references.items()]
    noise = np.random.default_rng(0).standard_normal((SIMULATIONS, len(experiment.variants), len(settings.seeds)))
    # A true gain moves an interval and does not widen it.
    shortfalls = [own.margin - own.delta for own in intervals(noise, comparisons) if own]
    in_noise = float(np.quantile(shortfalls, POWER))
    deviation = graph.config.plan.noise or (_measured_noise(graph) if can_read_runs else None)
    return row | {"in_noise": in_noise, "noise": deviation, "effect": deviation and deviation * in_noise}


def _measured_noise(graph: Graph) -> float | None:
    """With pairing taken into account, if two distinct variants have two seeds. It shows no gain, and so is no look."""
    from fineweb_ablate.verdicts.interval import residual_variance

    metric, rows = graph.config.experiment.metric, {}
    for variant in graph.experiment.variants:
        results = [read_run(graph, run) for run in graph.runs([variant], every_seed=True)]
        rows[tuple(run and run.key for run in results)] = [run.score(metric) if run else np.nan for run in results]
    if np.isnan(scores := np.array(list(rows.values()))).all():
        return None
    variance, freedom = residual_variance(scores)
    return float(np.sqrt(variance)) if freedom else None
