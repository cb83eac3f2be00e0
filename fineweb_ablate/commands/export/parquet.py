"""One shard's survivors, with FineWeb's columns."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import compress, repeat
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from data_pipeline.classifiers.agreement import rounded
from data_pipeline.classifiers.labels import TOP_SCORE
from data_pipeline.select import read_kept
from data_pipeline.tables import iter_column, read_column, write_rows
from fineweb_ablate.graph.input_files import InputFile
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.text import public

TEXT_COLUMNS = ("text", "id", "dump", "url", "date", "file_path", "language")


def write_shard(
    store: Store, shard: Shard, file: InputFile | None, mask: Path, has_copies: bool, tokens: Task | None, out: BinaryIO
) -> None:
    kept = read_kept(mask)
    columns: dict[str, Iterable[Any]] = {
        name: compress(iter_column(store.file(shard.texts if name == "text" else shard.documents, ROWS), name), kept)
        for name in TEXT_COLUMNS[:5]
    }
    columns["file_path"] = repeat(public(str(file.location) if file else shard.name))
    checks = (check for segment in shard.segments for check in segment.checks if check.column == "language_score")
    columns["language"] = repeat(next((own.table.identity["arguments"]["language"] for own in checks), None))

    numbers: dict[str, np.ndarray | None] = {"language_score": None}
    numbers["token_count"] = read_column(store.file(tokens, ROWS), "tokens")[kept] if tokens else None
    numbers |= _signals(store, shard)
    if has_copies:
        numbers["copies"] = read_column(mask, "copies")[kept]
    types = {name: pa.float64() if name in ("language_score", "score") else pa.int64() for name in numbers}
    columns |= {name: repeat(None) if own is None else own.tolist() for name, own in numbers.items()}
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=False))
    write_rows(out, pa.schema(dict.fromkeys(TEXT_COLUMNS, pa.string()) | types), rows)


def _signals(store: Store, shard: Shard) -> Iterator[tuple[str, np.ndarray]]:
    """For the survivors, also from before a pool."""
    survivors = [np.flatnonzero(read_kept(store.file(segment.mask, ROWS))) for segment in shard.segments]
    for index, segment in enumerate(shard.segments):
        rows = reduce(np.take, survivors[index:])
        for check in segment.checks:
            table = store.file(check.table, check.file)
            if check.column == "language_score":
                yield check.column, read_column(table, check.column)[rows]
            elif check.column == "classifier":
                yield "score", (scores := read_column(table, check.column)[rows])
                yield "int_score", rounded(scores, TOP_SCORE)
            elif check.column == "duplicate":
                yield f"{check.name.removeprefix('fw2_')}_cluster_size", read_column(table, "cluster_size")[rows]
