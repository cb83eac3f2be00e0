"""The tasks of a forecast: the target text, and each recipe's score on it."""

from collections.abc import Iterable
from pathlib import Path

from eval.benchmarks import corpus_shares
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.benchmarks import corpus_task, item_tasks
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.stages.forecast import HELD_OUT_TARGET, TARGET
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.verdicts.metrics import HELD_OUT_METRIC


def target_task(config: Config, tokenizer: Task) -> Task:
    """The text that the experiment's metric would be scored on, if `eval.limit` did not leave it out."""
    settings = config.eval
    # The default limit leaves no passage of the packaged corpus unscored, so the tasks' items stand in for it.
    is_on_own_corpus = config.experiment.metric == HELD_OUT_METRIC and settings.held_out != "packaged"
    is_on_held_out = is_on_own_corpus or not settings.tasks
    corpus = corpus_task(settings.held_out, config.store) if is_on_held_out else None
    if corpus:
        inputs = {"tokenizer": tokenizer, "corpus": corpus}
        shares = corpus_shares(settings.corpus_names, config.experiment.weights)
        sampling = {"limit": settings.limit, "shares": shares} if shares else {"limit": settings.limit}
        return Task(HELD_OUT_TARGET, "target for forecasts", inputs, settings=sampling)

    # The items are no input: rendering them takes seconds and may need the hub, and `inspect` does without them.
    items = {name: task for name, task in item_tasks(config, corpus=None).items() if name in settings.tasks}
    origins: dict[str, str | Path] = {name: task.context["origin"] for name, task in items.items() if task.context}
    return Task(
        TARGET,
        "target for forecasts",
        inputs={"tokenizer": tokenizer},
        settings={"tasks": list(items), "limit": settings.limit, "pool_subjects": settings.pool_subjects},
        identity={"items": [task.key for task in items.values()]},
        context={"origins": origins},
        files={file: modified for task in items.values() for file, modified in task.files.items()},
    )


def forecast_tasks(graph: Graph, recipes: Iterable[str] | None = None) -> dict[str, Task]:
    """The task that forecasts each of these recipes, or of the chosen ones.

    There are none until a target with enough text is stored, so an experiment that has no target lacks no work.
    """
    target = target_task(graph.config, graph.tokenizer)
    if not (graph.is_stored(target) and graph.entry(target).counts["is_enough"]):
        return {}
    dtype = graph.entry(target).counts["dtype"]
    return {
        name: graph.variant(name).for_training.forecast(f"forecast {name}", target, dtype)
        for name in (graph.experiment.chosen_recipes if recipes is None else recipes)
    }
