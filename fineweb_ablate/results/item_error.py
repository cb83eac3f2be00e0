"""How far a gain might move on other items of the same benchmarks. Verdicts are about the fixed ones."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from eval.benchmarks import HELD_OUT, task_weights
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.results.judge import Pair
from fineweb_ablate.stages.evaluate import RESULTS_FILE
from fineweb_ablate.verdicts.metrics import HELD_OUT_METRIC


def item_error(graph: Graph, pairs: Mapping[str, Sequence[Pair]]) -> dict[str, float | None]:
    """Each comparison's standard error over items, with each task and subject sampled apart."""
    import pandas as pd
    from pyarrow.json import read_json

    from fineweb_ablate.verdicts.runs import CHECKPOINTS_AVERAGED

    metric = graph.config.experiment.metric
    weights = {HELD_OUT: 1.0} if metric == HELD_OUT_METRIC else task_weights(graph.config.eval.tasks)

    @cache
    def item_scores(run: Run) -> Any:
        averaged = list(graph.evals(run).values())[-CHECKPOINTS_AVERAGED:]
        tasks = [task for own in averaged for task in own if task.identity["items"].keys() & weights]
        items = pd.concat(read_json(graph.entry(task).path / RESULTS_FILE).to_pandas() for task in tasks)
        if metric == HELD_OUT_METRIC:
            items = items.assign(subject="", score=items["bits"] / items["bytes"].mean())
        elif metric == "aggregate":
            # A stock task may have `acc` alone.
            items["score"] = items.reindex(columns=["acc_norm", "acc"]).bfill(axis=1)["acc_norm"].to_numpy()
        else:
            items["score"] = items[metric]
        return items[items["task"].isin(weights)].groupby(["task", "subject", "index"])["score"].mean()

    def error(own: Sequence[Pair]) -> float | None:
        runs = [result.run for pair in own for result in pair]
        if not own or not all(graph.entry(task).is_complete() for run in runs for task in graph.all_evals(run)):
            return None
        gains: Any = sum(item_scores(one.run) - item_scores(other.run) for one, other in own) / len(own)
        subjects = gains.groupby(["task", "subject"]).sem() ** 2
        tasks = subjects.groupby("task").mean() / subjects.groupby("task").size()
        return None if subjects.isna().any() else float((tasks * pd.Series(weights) ** 2).sum() ** 0.5)

    return {name: error(own) for name, own in pairs.items()}
