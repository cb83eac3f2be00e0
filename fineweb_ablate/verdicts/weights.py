"""Task weights by signal to noise, for the metric `weighted_bits_per_byte`.

If a change in the data moves task i by signal_i, and seeds move it by noise_i, independently of the other tasks, then
the weighted mean has the best ratio of the two with

    weight_i = signal_i / noise_i ** 2

Weights must be fixed before a comparison. Ones that were fitted to its own runs would favour its luck.
"""

import math
import warnings
from collections.abc import Collection, Mapping
from statistics import median
from typing import TYPE_CHECKING

from fineweb_ablate.text import unknown
from fineweb_ablate.verdicts.errors import ScoresError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

# From the nine runs of OLMo 1B that differ in data order (Heineman et al. 2025, arXiv:2508.13144). The signal is the
# fall in bits per byte when training doubles. `perf/replay_seeds.py` derives them, and tests them on other runs.
# Stored verdicts depend on these, so other weights need another metric.
BUILT_IN_WEIGHTS = {
    "hellaswag": 0.623,
    "piqa": 0.133,
    "arc_challenge": 0.071,
    "arc_easy": 0.068,
    "siqa": 0.041,
    "openbookqa": 0.035,
    "commonsense_qa": 0.025,
    "winogrande": 0.004,
}
# With fewer, a task's estimated noise is often off by half, and its weight fourfold.
ADVISED_DEGREES_OF_FREEDOM = 6
# The `task` of the rows of `Results.scores` that hold a checkpoint's means.
OVERALL = "overall"


def shares_of(tasks: Collection[str], weights: Mapping[str, float] | None = None) -> dict[str, float]:
    """Each task's share of the weighted mean. Empty if no task has a weight.

    A task that `weights` leaves out does not count. Without `weights`, a task that has no built-in one gets their
    median, so a set of such tasks is weighted equally.
    """
    if weights is None:
        typical = median(BUILT_IN_WEIGHTS.values())
        weights = {task: BUILT_IN_WEIGHTS.get(task, typical) for task in tasks}
    counted = {task: weights[task] for task in tasks if weights.get(task, 0) > 0}
    total = math.fsum(counted.values())
    return {task: weight / total for task, weight in counted.items()}


def check_weights(weights: Mapping[str, float], tasks: Collection[str]) -> None:
    """Refuse a user's weights unless they make a mean of the scored tasks."""
    for task, weight in weights.items():
        if task not in tasks:
            raise ScoresError(f"experiment.weights must name tasks of eval.tasks. {unknown('task', task, tasks)}")
        if not 0 <= weight < math.inf:
            raise ScoresError(f"experiment.weights: {task} has {weight}. A weight is a number of 0 or more.")
    if not any(weights.values()):
        raise ScoresError("experiment.weights must give some task a weight above 0.")


def task_weights(scores: "pd.DataFrame", metric: str = "bits_per_byte") -> dict[str, float]:
    """Weights for `experiment.weights`, from a pilot experiment's `Results.scores`. They add up to 1.

    At the last checkpoint, a task's signal is the standard deviation of the variants' means, and its noise is that of
    one variant's runs, after any pairing. The pilot needs two variants, and several seeds for at least one of them.
    Use the weights on other runs than the pilot's.
    """
    by_task = _last_scores_by_task(scores, metric)
    weights = {}
    for task, table in by_task.items():
        noise_variance, degrees_of_freedom = _noise_of(table.to_numpy())
        signal = table.mean(axis=1).std()
        if len(table) < 2 or not degrees_of_freedom:
            raise ScoresError("A pilot needs two variants with different data, and several seeds for one of them.")
        # The fit leaves a rounding error even where nothing varies.
        if math.sqrt(noise_variance) <= 1e-12 * table.abs().max(axis=None):
            raise ScoresError(f"No seed moves the {metric} of {task}, so its noise is not known. Leave its rows out.")
        weights[task] = float(signal / noise_variance)
    if degrees_of_freedom < ADVISED_DEGREES_OF_FREEDOM:
        warnings.warn(
            f"The pilot measures noise on {degrees_of_freedom} degrees of freedom, so these weights are largely luck. "
            "Four variants with three seeds are about the least that helps.",
            stacklevel=2,
        )
    total = math.fsum(weights.values())
    if not total:
        raise ScoresError("The pilot's variants have the same mean in every task.")
    return {task: weight / total for task, weight in weights.items()}


def _last_scores_by_task(scores: "pd.DataFrame", metric: str) -> dict[str, "pd.DataFrame"]:
    """For each task, a row for each variant and a column for each seed. Variants with the same runs count once."""
    import numpy as np

    if lacking := {"variant", "seed", "step", "task", "metric", "value"} - set(getattr(scores, "columns", ())):
        raise ScoresError(f"scores must be a frame like Results.scores. It lacks the columns {sorted(lacking)}.")
    rows = scores[(scores["metric"] == metric) & (scores["task"] != OVERALL)]
    if rows.empty:
        raise ScoresError(f"scores has no task with the metric {metric}.")
    rows = rows[rows["step"] == rows["step"].max()]
    if rows.duplicated(["variant", "seed", "task"]).any():
        raise ScoresError("scores has a run twice. Give the scores of one experiment.")
    runs = rows.pivot(index=["variant", "seed"], columns="task", values="value").astype(float)
    if not np.isfinite(runs.to_numpy()).all():
        raise ScoresError(f"Every run needs the {metric} of every task at the last step.")
    runs = runs.drop_duplicates()
    return {task: runs[task].unstack("seed") for task in dict.fromkeys(rows["task"])}


def _noise_of(table: "np.ndarray") -> tuple[float, int]:
    """A run's variance and its degrees of freedom: after pairing if all variants have the same seeds."""
    import numpy as np

    from fineweb_ablate.verdicts.interval import residual_variance

    if not np.isnan(table).any():
        variance, degrees_of_freedom = residual_variance(table)
        return float(variance), degrees_of_freedom
    degrees_of_freedom = int(np.isfinite(table).sum()) - len(table)
    squares = np.nansum((table - np.nanmean(table, axis=1, keepdims=True)) ** 2)
    return float(squares / max(degrees_of_freedom, 1)), degrees_of_freedom
