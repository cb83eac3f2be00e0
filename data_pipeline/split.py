"""Cuts one large JSONL or Parquet file into pieces that can be extracted side by side.

`split_file` reads the file once, and fills a folder:

    pieces.json   {"starts": [0, 52113, ...], "first_records": [0, 17, ..., 120], "counts": {...}}
    copies.npy    For each record, which occurrence of its id it is: 1 for the first

A start is a byte of the decompressed JSONL, or a Parquet row. `counts` are those that `extract_file` would give. End to
end, the pieces' tables hold just what its table would.
"""

import json
from array import array
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from data_pipeline.columns import EXTRACTED
from data_pipeline.extract import Extraction, Tally, as_document, unless_blank, unless_sieved
from data_pipeline.sources.jsonl import locate_jsonl
from data_pipeline.sources.parquet import read_parquet
from data_pipeline.sources.records import Record, Skipped
from data_pipeline.sources.rows import as_copy
from data_pipeline.spill import occurrence_numbers
from data_pipeline.tables import write_rows

SPLITTABLE_FORMATS = ("jsonl", "parquet")
PIECES_FILE = "pieces.json"
COPIES_FILE = "copies.npy"
# The work that a record takes whatever its length, in characters.
CHARACTERS_PER_RECORD = 100
NO_ID = bytes(16)


def split_file(path: Path, extraction: Extraction, pieces: int, out: Path, on_progress: Callable[[int], None]) -> None:
    """Finds where to cut the file into pieces with about as much text each. It takes 70 bytes of memory a record."""
    starts, lengths, id_hashes = array("q"), array("q"), bytearray()
    tally = Tally(on_progress)
    for start, record in _located_records(path, extraction, start=0):
        starts.append(start)
        lengths.append(CHARACTERS_PER_RECORD + (len(record.content) if isinstance(record, Record) else 0))
        id_hashes += xxhash.xxh3_128_digest(record.id) if isinstance(record, Record) else NO_ID
        tally.add(unless_blank(record))
    tally.require_a_readable_record(path)

    ends = np.cumsum(lengths)
    first_records = ends.searchsorted(np.arange(pieces) * (ends[-1] / pieces), side="right").tolist()
    layout = {
        "starts": [starts[record] for record in first_records],
        "first_records": [*first_records, len(starts)],
        "counts": tally.counts,
    }
    (out / PIECES_FILE).write_text(json.dumps(layout))
    np.save(out / COPIES_FILE, occurrence_numbers(np.frombuffer(id_hashes, "S16")))


def whole_file_counts(split: Path) -> dict[str, Any]:
    return json.loads((split / PIECES_FILE).read_bytes())["counts"]


def extract_piece(
    path: Path, extraction: Extraction, split: Path, piece: int, out: Path, on_progress: Callable[[int], None]
) -> dict[str, Any]:
    """Writes one piece's documents, and returns its counts. Only `whole_file_counts` can locate its problems."""
    layout = json.loads((split / PIECES_FILE).read_bytes())
    first, stop = layout["first_records"][piece : piece + 2]
    copies = np.load(split / COPIES_FILE, mmap_mode="r")[first:stop].tolist()
    located = islice(_located_records(path, extraction, layout["starts"][piece]), len(copies))
    records = (
        unless_sieved(unless_blank(as_copy(record, copy) if isinstance(record, Record) else record), extraction)
        for (_, record), copy in zip(located, copies, strict=True)
    )
    tally = Tally(on_progress)
    write_rows(out, EXTRACTED, (as_document(record, extraction) for record in tally.documents_among(records)))
    return tally.counts | {"problems": []}


def _located_records(path: Path, extraction: Extraction, start: int) -> Iterator[tuple[int, Record | Skipped]]:
    """The records from `start` on, each with the start from which it would come first."""
    if extraction.format == "jsonl":
        return locate_jsonl(path, extraction.text_column, start, extraction.label_column)
    return enumerate(read_parquet(path, extraction.text_column, start, extraction.label_column), start)
