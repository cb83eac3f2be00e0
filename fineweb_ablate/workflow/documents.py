"""A seeded sample of the documents that a recipe keeps, and stored work on such texts."""

from collections.abc import Mapping, Sequence
from heapq import nsmallest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipeline.select import read_kept
from data_pipeline.tables import batched, hash_ids, read_rows
from fineweb_ablate.errors import UserError
from fineweb_ablate.stages.formats import VALUES_FILE
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Stage, Task, modified_times
from fineweb_ablate.workflow.order import Pipeline

TEXTS_IN_A_TASK = 250


class Document(NamedTuple):
    id: str
    url: str | None
    text: str


def only_recipe(pipeline: Pipeline, command: str) -> str:
    variants = pipeline.experiment.chosen_variants
    if len(variants) > 1 or variants[0] in pipeline.experiment.mixtures:
        raise UserError(f"{command} reads one variant, which is not a mixture. Choose it with variant=NAME.")
    return variants[0]


def sample_documents(pipeline: Pipeline, recipe: str, count: int, seed: int) -> list[Document]:
    """Builds the recipe if need be. A larger sample starts with a smaller one."""
    graph = pipeline.graph
    if recipe not in graph.experiment.recipes:
        raise UserError(f"{recipe} is a mixture. Name the variants that it mixes.")
    pipeline.ensure_data(graph.variant(recipe).document_tasks, [recipe])
    shards, chosen = graph.variant(recipe).shards, list[tuple[int, int, int]]()
    for index, shard in enumerate(shards):
        rows = np.flatnonzero(read_kept(graph.rows(shard.final_mask)))
        draws = hash_ids(graph.rows(shard.documents), f"sample {seed}")[rows]
        if len(chosen) == count:
            rows, draws = rows[draws < chosen[-1][0]], draws[draws < chosen[-1][0]]
        chosen = nsmallest(count, [*chosen, *zip(draws.tolist(), [index] * len(rows), rows.tolist(), strict=True)])
    if not chosen:
        raise UserError(f"{recipe} keeps no documents. `data` shows what drops them.")
    by_shard: dict[int, list[int]] = {}
    for _, index, row in chosen:
        by_shard.setdefault(index, []).append(row)
    found = {}
    for index, own in by_shard.items():
        tables = {"id": shards[index].documents, "url": shards[index].documents, "text": shards[index].texts}
        found[index] = [read_rows(graph.rows(task), name, own) for name, task in tables.items()]
    return [Document(*(column[row] for column in found[index])) for _, index, row in chosen]


def in_parts(
    pipeline: Pipeline,
    stage: Stage,
    texts: Sequence[str],
    identity: Mapping[str, Any],
    context: Mapping[str, Any],
    files: Sequence[Path] = (),
) -> np.ndarray:
    """The stage's row for each text. Each part is stored, so it is computed once, by any worker."""
    parts, times = [(key_of(part), part) for part in batched(texts, TEXTS_IN_A_TASK)], modified_times(files)
    tasks = [
        Task(
            stage, f"{stage.name} texts {key[:8]}", {}, {}, {**identity, "texts": key}, {**context, "texts": own}, times
        )
        for key, own in parts
    ]
    pipeline.executor.ensure(tasks)
    return np.concatenate([np.load(pipeline.graph.entry(task).path / VALUES_FILE) for task in tasks])
