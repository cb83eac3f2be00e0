"""One input file to one table of documents."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_pipeline import DataError
from data_pipeline.extractors import EXTRACTORS
from data_pipeline.sources.jsonl import read_jsonl
from data_pipeline.sources.records import Record, Skipped
from data_pipeline.tables import DOCUMENTS, write_rows

PROBLEMS_KEPT = 20
UNKNOWN_SNAPSHOT = ""


@dataclass(frozen=True)
class Extraction:
    format: str
    extractor: str | None = None
    text_column: str = "text"
    snapshot_in_path: str | None = None


def extract_file(path: Path, extraction: Extraction, out: Path) -> dict[str, Any]:
    """Write the file's documents to `out`. Returns counts that account for every record."""
    dropped: Counter[str] = Counter()
    problems: list[str] = []
    without_url = 0

    def documents() -> Iterator[dict[str, str | None]]:
        nonlocal without_url
        for record in _read_texts(path, extraction):
            if isinstance(record, Skipped):
                dropped[record.reason] += 1
                if record.problem:
                    problems.append(record.problem)
                continue
            without_url += record.url is None
            dump = record.dump or extraction.snapshot_in_path or UNKNOWN_SNAPSHOT
            yield {
                "id": record.id,
                "url": record.url,
                "dump": dump,
                "date": record.date,
                "text": record.content,
            }

    written = write_rows(out, DOCUMENTS, documents())
    records = written + dropped.total()
    if not records:
        raise DataError(f"{path} holds no records.")
    if len(problems) == records:
        raise DataError(f"{path}: no record can be read. The first is {problems[0]}")
    return {
        "records": records,
        "documents": written,
        "dropped": dict(dropped),
        "without_url": without_url,
        "bad_records": len(problems),
        "problems": problems[:PROBLEMS_KEPT],
    }


def _read_texts(path: Path, extraction: Extraction) -> Iterator[Record | Skipped]:
    from data_pipeline.sources.warc import read_warc, read_wet

    records: Iterable[Record | Skipped]
    if extraction.format == "jsonl":
        records = read_jsonl(path, extraction.text_column)
    else:
        records = read_warc(path) if extraction.format == "warc" else read_wet(path)

    for record in records:
        if isinstance(record, Record) and extraction.extractor:
            try:
                record = record._replace(content=EXTRACTORS[extraction.extractor].function(record.content))
            except Exception as error:  # One page must not cost its file. Too many fail the stage.
                record = Skipped("extractor_error", f"record {record.id}: {error!r}")
        yield Skipped("no_text") if isinstance(record, Record) and not record.content.strip() else record
