"""JSON Lines: one object a line, with the text in one column."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import xxhash

from data_pipeline import DataError
from data_pipeline.sources.records import Record, Skipped


def read_jsonl(path: Path, text_column: str) -> Iterator[Record | Skipped]:
    occurrences: Counter[str] = Counter()
    try:
        with io.BufferedReader(pa.input_stream(path)) as lines:
            for number, line in enumerate(lines, 1):
                try:
                    record = _parse(line, text_column)
                except (ValueError, RecursionError) as error:
                    yield Skipped("bad_record", f"line {number}: {error}")
                    continue
                if record:
                    occurrences[record.id] += 1
                    copy = occurrences[record.id]
                    yield record if copy == 1 else record._replace(id=f"{record.id}#{copy}")
    except OSError as error:
        raise DataError(f"{path} is cut short or damaged: {error}") from error


def _parse(line: bytes, text_column: str) -> Record | None:
    if not (content := line.decode("utf-8-sig").strip()):
        return None
    try:
        row = json.loads(content)
    except json.JSONDecodeError as error:
        raise ValueError(f"not one JSON object ({error.msg}, character {error.pos + 1})") from error
    if not isinstance(row, dict):
        raise ValueError("not one JSON object")

    # datatrove and Dolma keep every column but the text and the id under "metadata".
    metadata = row["metadata"] if isinstance(row.get("metadata"), dict) else {}
    columns = {name.strip().lower(): value for name, value in (*metadata.items(), *row.items()) if value is not None}
    text = columns.get(text_column.lower())
    if not isinstance(text, str):
        raise ValueError(
            f"no text in the column {text_column!r} (source.text_column); the row's columns are {list(row)}"
        )
    id_, url, dump, date = (str(columns.get(name, "")) or None for name in ("id", "url", "dump", "date"))
    # Encoding also rejects the lone surrogates that JSON allows and Parquet does not.
    content_hash = xxhash.xxh3_128_hexdigest("\n".join(filter(None, (id_, url, dump, date, text))).encode())
    return Record(id_ or content_hash, url, dump, date, text)
