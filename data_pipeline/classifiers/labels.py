"""Files of labelled documents: JSON Lines or Parquet, with a text and a score from 0 to 5.

    {"text": "Water boils at a lower temperature on a mountain.", "score": 3}
    {"text": "Buy now!", "score": null}

The names of the columns may have any letter case, and other columns are ignored.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json

from data_pipeline import DataError

TOP_SCORE = 5


class Labelled(NamedTuple):
    """Texts with their scores. `unscored` counts the rows that were left out, since their score is null."""

    texts: list[str]
    scores: list[float]
    unscored: int = 0


def read_labels(path: Path) -> Labelled:
    texts = []
    scores = []
    unscored = 0
    for place, row in _rows(path):
        columns = {name.strip().lower(): value for name, value in row.items()}
        text = columns.get("text")
        if not isinstance(text, str) or not text.strip() or "score" not in columns:
            raise DataError(f"{path}, {place}, needs a text and a score. Its columns are {list(row)}.")
        score = columns["score"]
        if score is None:
            unscored += 1
        elif type(score) in (int, float) and -0.5 <= score < TOP_SCORE + 0.5:
            texts.append(text)
            scores.append(float(score))
        else:
            raise DataError(f"{path}, {place}, has the score {score!r:.40}, not a number from 0 to {TOP_SCORE}.")
    if not texts:
        raise DataError(f"{path} has no row with a score.")
    return Labelled(texts, scores, unscored)


def _rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row, after its place in the file as an error would name it."""
    try:
        if path.suffix.lower() == ".parquet":
            for number, row in enumerate(pq.read_table(path).to_pylist(), 1):
                yield f"row {number}", row
            return
        with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield f"line {number}", _json_object(line, f"{path}, line {number},")
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {path} as UTF-8 JSON Lines or Parquet: {error}") from error


def _json_object(line: str, place: str) -> dict[str, Any]:
    try:
        row = from_json(line)
    except ValueError:
        row = None
    if not isinstance(row, dict):
        raise DataError(f"{place} is not one JSON object. Labels are JSON Lines or Parquet.")
    return row
