"""JSON Lines: one object a line, with the text in one column."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
from pydantic_core import from_json

from data_pipeline import DataError
from data_pipeline.sources.records import MAX_RECORD_BYTES, Record, Skipped
from data_pipeline.sources.rows import as_record

CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}


def read_jsonl(path: Path, text_column: str) -> Iterator[Record | Skipped]:
    try:
        with io.BufferedReader(pa.input_stream(path, CODECS.get(path.suffix.lower()))) as stream:
            pieces = iter(partial(stream.readline, MAX_RECORD_BYTES + 1), b"")
            for number, line in enumerate(pieces, 1):
                if len(line) > MAX_RECORD_BYTES:
                    while not line.endswith(b"\n"):
                        line = next(pieces, b"\n")
                    yield Skipped("too_large")
                elif record := _parse(line, text_column, f"line {number}"):
                    if not line.endswith(b"\n") and isinstance(record, Skipped) and "EOF while" in str(record.problem):
                        raise OSError(f"it ends inside line {number}")
                    yield record
    except OSError as error:
        raise DataError(f"{path} is cut short or damaged: {error}") from error


def _parse(line: bytes, text_column: str, place: str) -> Record | Skipped | None:
    try:
        if not (content := line.decode("utf-8-sig").strip()):
            return None
        # Unlike json.loads, this has a fixed limit on nesting, and refuses lone surrogates as Parquet does.
        row = from_json(content)
    except ValueError as error:
        if "recursion limit" in str(error):
            return Skipped("too_deep")
        return Skipped("bad_record", f"{place}: not one JSON object ({str(error).replace('line 1 ', '')})")
    if not isinstance(row, dict):
        return Skipped("bad_record", f"{place}: not one JSON object")
    return as_record(row, text_column, place)
