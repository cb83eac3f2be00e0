"""The stages that find the runs of words that documents share with benchmark items."""

import json
from pathlib import Path

import numpy as np

from data_pipeline.contamination import find_shared, write_index
from data_pipeline.select import read_kept
from data_pipeline.tables import iter_column, read_column, write_columns
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.stages.items import read_items, texts_task
from fineweb_ablate.store.tasks import Counts, Output, Stage, Task

NGRAM = 13
INDEX_FILE, PAIRS_FILE, SIZES_FILE = "index.npy", "pairs.npy", "sizes.json"


def index(out: Output, benchmarks: list[Path], ngram: int) -> Counts:
    texts = [
        [
            own if isinstance(own, str) else f"{own['context']} {own['choices'][own['gold']]}"
            for own in read_items(entry)
        ]
        for entry in benchmarks
    ]
    (out / SIZES_FILE).write_text(json.dumps(list(map(len, texts))))
    long_enough = write_index([text for own in texts for text in own], ngram, out / INDEX_FILE)
    return {"items": sum(map(len, texts)), "long_enough": long_enough}


def shared(out: Output, texts: Path, index: Path, ngram: int) -> Counts:
    counts, pairs = find_shared(iter_column(texts / ROWS, "text"), index / INDEX_FILE, ngram)
    write_columns(out / ROWS, shared_ngrams=counts)
    np.save(out / PAIRS_FILE, pairs)
    return {"documents": len(counts)}


def summarise(out: Output, masks: list[Path], shards: list[Path], shared: list[Path], index: Path) -> Counts:
    """Of the documents that the masks keep. `found` and `items` have a count for each benchmark."""
    sizes = json.loads((index / SIZES_FILE).read_bytes())
    is_found, documents, tokens = np.zeros(sum(sizes), bool), 0, 0
    for mask, shard, own in zip(masks, shards, shared, strict=True):
        pairs = np.load(own / PAIRS_FILE)
        rows, items = pairs[read_kept(mask / ROWS)[pairs[:, 0]]].T
        is_found[items] = True
        documents += len(rows := np.unique(rows))
        tokens += int(read_column(shard / ROWS, "tokens")[rows].sum())
    found = [int(part.sum()) for part in np.split(is_found, np.cumsum(sizes)[:-1])]
    return {"documents": documents, "tokens": tokens, "found": found, "items": sizes}


INDEX = Stage("ngrams", 1, index)
SHARED = Stage("shared", 1, shared)
SUMMARY = Stage("contamination", 1, summarise)


def index_task(what: str, benchmarks: tuple[str, ...], ngram: int, limit: int | None, config: Config) -> Task:
    """With no benchmarks, they are eval's. With no limit, all their items count."""
    if not (names := benchmarks or config.eval.all_tasks):
        raise UserError(f"eval has no tasks, so rules.{what}.decontaminate must list the benchmarks.")
    tasks = [texts_task(name, limit, config) for name in names]
    return Task(INDEX, f"ngrams {what}", {"benchmarks": tasks}, {"ngram": ngram})
