"""For commands that read documents themselves: seeded samples of what a recipe keeps, and stored work on texts."""

from collections.abc import Mapping, Sequence
from heapq import nsmallest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipeline.masks import read_kept
from data_pipeline.tables import batched, hash_ids, read_rows
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.stages.formats import ROWS, VALUES_FILE
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Stage, Task, modified_times
from fineweb_ablate.workflow.order import Workflow

TEXTS_IN_A_TASK = 250


class Document(NamedTuple):
    id: str
    url: str | None
    text: str


class _Draw(NamedTuple):
    """A kept document. A sample takes those with the lowest seeded hashes."""

    hash: int
    shard: int
    row: int


def only_recipe(experiment: Experiment, command: str) -> str:
    """The one variant that such a command is to read."""
    variants = experiment.chosen_variants
    if len(variants) > 1 or variants[0] in experiment.mixtures:
        raise UserError(f"{command} reads one variant, which is not a mixture. Choose it with variant=NAME.")
    return variants[0]


class Documents:
    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._store = Store(workflow.graph.store)

    def sample(self, recipe: str, count: int, seed: int) -> list[Document]:
        """Up to `count` of the recipe's documents, built if need be. A larger sample starts with a smaller one."""
        graph = self._workflow.graph
        if recipe not in graph.experiment.recipes:
            raise UserError(f"{recipe} is a mixture. Name the variants that it mixes.")
        variant = graph.variant(recipe)
        self._workflow.make_data(variant.document_tasks, [recipe])
        draws = self._draw(variant.shards, count, seed)
        if not draws:
            raise UserError(f"{recipe} keeps no documents. `data` shows what drops them.")
        rows_by_shard: dict[int, list[int]] = {}
        for draw in draws:
            rows_by_shard.setdefault(draw.shard, []).append(draw.row)
        documents = {index: self._read(variant.shards[index], rows) for index, rows in rows_by_shard.items()}
        return [documents[draw.shard][draw.row] for draw in draws]

    def values_of(
        self,
        stage: Stage,
        texts: Sequence[str],
        identity: Mapping[str, Any],
        context: Mapping[str, Any],
        files: Sequence[Path] = (),
    ) -> np.ndarray:
        """The stage's row for each text."""
        tasks = tasks_on_texts(stage, texts, identity=identity, context=context, files=files)
        self._workflow.ensure(tasks)
        return np.concatenate([np.load(self._store.file(task, VALUES_FILE)) for task in tasks])

    def _draw(self, shards: Sequence[Shard], count: int, seed: int) -> list[_Draw]:
        draws: list[_Draw] = []
        for index, shard in enumerate(shards):
            rows = np.flatnonzero(read_kept(self._store.file(shard.final_mask, ROWS)))
            hashes = hash_ids(self._store.file(shard.documents, ROWS), f"sample {seed}")[rows]
            if len(draws) == count:
                can_enter = hashes < draws[-1].hash
                rows, hashes = rows[can_enter], hashes[can_enter]
            new_draws = (_Draw(value, index, row) for value, row in zip(hashes.tolist(), rows.tolist(), strict=True))
            draws = nsmallest(count, [*draws, *new_draws])
        return draws

    def _read(self, shard: Shard, rows: list[int]) -> dict[int, Document]:
        ids = read_rows(self._store.file(shard.documents, ROWS), "id", rows)
        urls = read_rows(self._store.file(shard.documents, ROWS), "url", rows)
        texts = read_rows(self._store.file(shard.texts, ROWS), "text", rows)
        return {row: Document(ids[row], urls[row], texts[row]) for row in rows}


def tasks_on_texts(
    stage: Stage,
    texts: Sequence[str],
    *,
    inputs: Mapping[str, Task] | None = None,
    identity: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
    files: Sequence[Path] = (),
) -> list[Task]:
    """The stage's tasks for these texts. They go in parts, each of which is stored and so computed once."""
    file_times = modified_times(files)
    tasks = []
    for part in batched(texts, TEXTS_IN_A_TASK):
        texts_key = key_of(part)
        tasks.append(
            Task(
                stage,
                f"{stage.name} texts {texts_key[:8]}",
                inputs=inputs or {},
                identity={**(identity or {}), "texts": texts_key},
                context={**(context or {}), "texts": part},
                files=file_times,
            )
        )
    return tasks
