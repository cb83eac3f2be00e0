"""The stage that sums up how much of the benchmarks is in the documents that a recipe keeps."""

import json
from pathlib import Path

import numpy as np

from data_pipeline.masks import read_kept
from data_pipeline.tables import read_column
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.stages.ngrams import SIZES_FILE, TOO_SHORT_FILE
from fineweb_ablate.stages.shared import PAIRS_FILE
from fineweb_ablate.store.tasks import Counts, Output, Stage


def summarise(out: Output, masks: list[Path], shards: list[Path], shared: list[Path], index: Path) -> Counts:
    """Counts the kept documents that hold an item, and their tokens. The lists have a count for each benchmark."""
    sizes = json.loads((index / SIZES_FILE).read_bytes())
    is_found = np.zeros(sum(sizes), bool)
    documents = tokens = 0
    for mask, shard, shared_entry in zip(masks, shards, shared, strict=True):
        pairs = np.load(shared_entry / PAIRS_FILE)
        rows, items = pairs[read_kept(mask / ROWS)[pairs[:, 0]]].T
        is_found[items] = True
        rows = np.unique(rows)
        documents += len(rows)
        tokens += int(read_column(shard / ROWS, "tokens")[rows].sum())
    found = [int(part.sum()) for part in np.split(is_found, np.cumsum(sizes)[:-1])]
    too_short = json.loads((index / TOO_SHORT_FILE).read_bytes())
    return {"documents": documents, "tokens": tokens, "found": found, "too_short": too_short, "items": sizes}


CONTAMINATION = Stage("contamination", version=2, function=summarise)
