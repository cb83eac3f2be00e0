"""Parquet: one document a row."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline import DataError
from data_pipeline.sources.records import MAX_RECORD_BYTES, Record, Skipped
from data_pipeline.sources.rows import METADATA, OPTIONAL_COLUMNS, as_record, no_text_in
from data_pipeline.tables import BATCH_ROWS

READ_BUFFER_BYTES = 2**20


def read_parquet(path: Path, text_column: str) -> Iterator[Record | Skipped]:
    try:
        with pq.ParquetFile(path, buffer_size=READ_BUFFER_BYTES, pre_buffer=False) as file:
            columns = {name.strip().lower(): name for name in file.schema_arrow.names}
            if text_column.lower() not in columns:
                raise DataError(f"{path}: {no_text_in(text_column, list(columns.values()))}")
            wanted = {columns[name] for name in (text_column.lower(), METADATA, *OPTIONAL_COLUMNS) if name in columns}
            rows = (row for batch in file.iter_batches(BATCH_ROWS, columns=sorted(wanted)) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                record = as_record(row, text_column, f"row {number}")
                is_too_large = isinstance(record, Record) and len(record.content.encode()) > MAX_RECORD_BYTES
                yield Skipped("too_large") if is_too_large else record
    except (OSError, pa.ArrowException, UnicodeError) as error:
        raise DataError(f"{path} is not Parquet, or is cut short or damaged: {error}") from error
