"""All of an experiment's work, stage by stage and run by run, beside what the store holds."""

from dataclasses import dataclass, field
from typing import get_args

from fineweb_ablate.experiment.executor import StageName
from fineweb_ablate.experiment.runs import BASE, Run
from fineweb_ablate.inputs.network import NotFetched
from fineweb_ablate.store.tasks import Task, walk
from fineweb_ablate.workflow.order import Pipeline

ORDER = ("tokenizer", "held_out", "items", "benchmark", "sample", *get_args(StageName))


@dataclass
class Work:
    """A run's tasks exist only once its stream is stored, so `missing` may be empty while work is left."""

    stage: str
    done: int
    total: int
    missing: list[Task] = field(default_factory=list)
    run: Run | None = None
    is_known: bool = True

    @property
    def name(self) -> str:
        return f"{self.stage} {self.run}" if self.run else self.stage


class Survey:
    """`recipes` are those whose input files are known, and `unknown` says what is not."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.graph, self.executor, experiment = pipeline.graph, pipeline.executor, pipeline.experiment
        graph, self.not_fetched = self.graph, dict[str, None]()
        self.recipes: list[str] = []
        self.runs = graph.chosen_runs if experiment.variants else []
        self.targets = list(graph.items.values())
        for name in experiment.chosen_recipes if experiment.variants else ():
            try:
                self.targets += [*graph.variant(name).funnel_tasks, graph.variant(name).training_supply]
                self.targets += filter(None, [graph.contamination(name)])
                self.recipes.append(name)
            except NotFetched as error:
                self.not_fetched[error.what] = None
        self.streams: dict[Run, Task] = {}
        runs = [*graph.base_runs, *self.runs] if self.runs else []
        for run in runs:
            try:
                self.streams[run] = graph.stream(run)
            except NotFetched as error:
                self.not_fetched[error.what] = None
        self.targets += self.streams.values()

        self.tasks = list({task.key: task for task in walk(self.targets)}.values())
        self.missing = self.executor.missing_tasks(self.targets)
        stages: dict[str, Work] = {}
        for task in self.tasks:
            work = stages.setdefault(task.stage.name, Work(task.stage.name, 0, 0))
            work.done, work.total = work.done + 1, work.total + 1
        for task in self.missing:
            stages[task.stage.name].missing.append(task)
            stages[task.stage.name].done -= 1
        self.work = [
            *sorted(stages.values(), key=lambda work: ORDER.index(work.stage)),
            *(work for run in runs for work in self._run(run)),
        ]

    @property
    def unknown(self) -> list[str]:
        return [f"All that needs {what}, which `fetch inputs=false` gets." for what in self.not_fetched]

    def _run(self, run: Run) -> list[Work]:
        graph, steps = self.graph, self.graph.config.scale.train.checkpoint_steps
        train, scoring = (
            Work("train", 0, 1, [], run, run in self.streams),
            Work("eval", 0, len(steps), [], run, run in self.streams),
        )
        if run in self.streams and graph.has_stream(run):
            evals = graph.evals(run) if run != BASE and graph.is_stored(*graph.items.values()) else {}
            missing = self.executor.missing_tasks(
                [task for tasks in evals.values() for task in tasks] or [graph.train(run)]
            )
            train.missing = [task for task in missing if task.key == graph.train(run).key]
            scoring.missing = [task for task in missing if task.stage.name == "eval"]
            keys = {task.key for task in missing}
            train.done = int(not train.missing)
            scoring.done = sum(keys.isdisjoint(task.key for task in tasks) for tasks in evals.values())
        return [train] if run == BASE else [train, scoring]
