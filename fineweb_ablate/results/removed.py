"""A few of the documents that a variant removes, to read."""

from itertools import islice

import numpy as np

from data_pipeline.edits.pii import mask_pii
from data_pipeline.select import KEPT, read_kept
from data_pipeline.tables import hash_ids, iter_column, read_column
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.results.findings import Removed

DOCUMENTS = 4
FILES_READ = 4
CHARACTERS = 400


def sample_removed(graph: Graph, variant: str) -> list[Removed]:
    """Only those that its reference keeps, where both start from the same documents."""
    reference = graph.experiment.references.get(variant)
    others = graph.variant(reference).shards if reference in graph.experiment.recipes else []  # type: ignore[arg-type]
    by_documents = {shard.documents.key: shard for shard in others}
    shards = graph.variant(variant).shards[:FILES_READ]
    found = (row for shard in shards for row in _removed(graph, shard, by_documents.get(shard.documents.key)))
    return [Removed(variant, *row) for row in islice(found, DOCUMENTS)]


def _removed(graph: Graph, shard: Shard, reference: Shard | None) -> list[tuple[str, str | None, str]]:
    tasks = [shard.documents, shard.final_mask, *([reference.final_mask] if reference else [])]
    if not all(graph.entry(task).is_complete() for task in tasks):
        return []
    documents, mask, *reference_mask = map(graph.rows, tasks)
    dropped_by = read_column(mask, "dropped_by")
    rows = np.flatnonzero(np.all([dropped_by != KEPT, *map(read_kept, reference_mask)], axis=0))
    chosen = set(rows[np.argsort(hash_ids(documents)[rows])[:DOCUMENTS]].tolist())
    contents = zip(iter_column(documents, "url"), iter_column(documents, "text"), strict=True)
    steps = [check.name for check in shard.segments[-1].checks]
    return [
        (steps[dropped_by[row]], url, excerpt(text))
        for row, (url, text) in enumerate(islice(contents, max(chosen, default=-1) + 1))
        if row in chosen
    ]


def excerpt(text: str) -> str:
    """Pages get passed around, so addresses are masked even where the recipe leaves them."""
    masked = mask_pii(text[: 2 * CHARACTERS]).text
    return masked if len(masked) <= CHARACTERS else f"{masked[:CHARACTERS]}..."
