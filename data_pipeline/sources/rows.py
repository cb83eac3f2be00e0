"""From the rows of a JSONL or Parquet file to records."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import xxhash

from data_pipeline.sources.records import Record, Skipped

OPTIONAL_COLUMNS = ("id", "url", "dump", "date")
# datatrove and Dolma keep every column but the text and the id under this one.
METADATA = "metadata"


def as_record(row: dict[str, Any], text_column: str, place: str) -> Record | Skipped:
    metadata = row[METADATA] if isinstance(row.get(METADATA), dict) else {}
    columns = {name.strip().lower(): value for name, value in (*metadata.items(), *row.items()) if value is not None}
    text = columns.get(text_column.lower())
    if not isinstance(text, str):
        return Skipped("bad_record", f"{place}: {no_text_in(text_column, list(row))}")
    id_, url, dump, date = (str(columns.get(name, "")) or None for name in OPTIONAL_COLUMNS)
    id_ = id_ or xxhash.xxh3_128_hexdigest(f"{url} {dump} {date} {text}")
    return Record(id_, url, dump, date, text, f"{id_} {url or xxhash.xxh3_64_hexdigest(text)}")


def no_text_in(text_column: str, columns: list[str]) -> str:
    return f"no text in the column {text_column!r} (source.text_column); the columns are {columns}"


def with_distinct_ids(records: Iterable[Record | Skipped]) -> Iterator[Record | Skipped]:
    occurrences: Counter[str] = Counter()
    for record in records:
        if isinstance(record, Record):
            occurrences[record.id] += 1
            if (copy := occurrences[record.id]) > 1:
                record = record._replace(id=f"{record.id}#{copy}", sample_key=f"{record.sample_key}#{copy}")
        yield record
