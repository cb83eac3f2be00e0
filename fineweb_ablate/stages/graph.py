"""An experiment's whole stage graph."""

from functools import cache, cached_property, partial
from typing import NamedTuple

from fineweb_ablate.experiment import Experiment
from fineweb_ablate.stages.data import MIX
from fineweb_ablate.stages.data_graph import VariantGraph
from fineweb_ablate.stages.evaluate import eval_run_task, item_tasks
from fineweb_ablate.stages.pretrained import Model, find_model
from fineweb_ablate.stages.source_graph import extract_tasks
from fineweb_ablate.stages.tokenizer import tokenizer_task
from fineweb_ablate.stages.train import train_task
from fineweb_ablate.store import Entry, key_of
from fineweb_ablate.tasks import Task


class Run(NamedTuple):
    variant: str
    seed: int

    def __str__(self) -> str:
        return f"{self.variant} seed {self.seed}"


class Graph:
    """Training is keyed on what a stream holds, so its task exists only once that stream is stored."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.config, self.store = experiment, experiment.config, experiment.config.store
        self.tokenizer = tokenizer_task(self.config.scale, self.store)
        self._extracts = cache(partial(extract_tasks, store=self.store))
        self._variants: dict[str, VariantGraph] = {}

    def variant(self, name: str) -> VariantGraph:
        if name not in self._variants:
            recipe = self.experiment.recipes[name]
            extracts = self._extracts(recipe.source, recipe.extractor)
            self._variants[name] = VariantGraph(name, recipe, extracts, self.tokenizer, self.store)
        return self._variants[name]

    @cached_property
    def start(self) -> Model | None:
        name = self.config.scale.start_from
        return find_model("scale.start_from", name, self.store) if name else None

    @cached_property
    def items(self) -> dict[str, Task]:
        return item_tasks(self.config)

    @property
    def item_entries(self) -> dict[str, Entry]:
        return {name: self.entry(task) for name, task in self.items.items()}

    def runs(self, variants: list[str]) -> list[Run]:
        return [Run(variant, seed) for variant in variants for seed in self.experiment.selected_seeds]

    def stream(self, run: Run) -> Task:
        # Under the bare seed, a run would read again just what its starting checkpoint was trained on.
        seed = f"{run.seed} after {key_of(self.start.identity)}" if self.start else str(run.seed)
        # Overlapping ingredients would draw the same documents under one seed. The largest keeps it, for pairing.
        streams = [
            self.variant(name).stream(f"{seed}.{position}" if position else seed, tokens)
            for position, (name, tokens) in enumerate(self.experiment.tokens_from(run.variant).items())
        ]
        if len(streams) == 1:
            return streams[0]
        return Task(MIX, f"mix {run}", {"streams": streams, "tokenizer": self.tokenizer})

    def train(self, run: Run) -> Task:
        stream, tokenizer = self.entry(self.stream(run)), self.entry(self.tokenizer)
        return train_task(str(run), stream, tokenizer, self.start, run.seed, self.config)

    def evals(self, run: Run) -> dict[int, Task]:
        train, steps = self.train(run), self.config.scale.train.checkpoint_steps
        return {step: eval_run_task(str(run), train, step, self.item_entries, self.config) for step in steps}

    def entry(self, task: Task) -> Entry:
        return task.entry(self.store)

    def is_stored(self, *tasks: Task) -> bool:
        """Whether their counts can be read, even if large files have been deleted since."""
        return all(self.entry(task).manifest() for task in tasks)
