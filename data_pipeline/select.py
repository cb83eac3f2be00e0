"""Masks: which documents of a shard pass a list of thresholds, and which threshold stopped the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_pipeline.tables import DOCUMENTS, count_rows, iter_column, read_column, write_columns, write_rows

KEPT = -1


@dataclass(frozen=True)
class Bounds:
    """The values that a filter keeps. `min` and `max` include the threshold; `above` and `below` do not."""

    min: float | None = None
    max: float | None = None
    above: float | None = None
    below: float | None = None

    def __post_init__(self) -> None:
        thresholds = [threshold for threshold, _ in self._tests()]
        if not thresholds or np.isnan(thresholds).any():
            raise ValueError("a filter needs a number in at least one of min, max, above and below")

    def allow(self, values: np.ndarray) -> np.ndarray:
        return np.all([test(values, threshold) for threshold, test in self._tests()], axis=0)

    def _tests(self) -> list[tuple[float, np.ufunc]]:
        tests = (self.min, np.greater_equal), (self.max, np.less_equal), (self.above, np.greater), (self.below, np.less)
        return [(threshold, test) for threshold, test in tests if threshold is not None]


def write_mask(documents: Path, checks: Sequence[tuple[Path, str, Bounds]], out: Path) -> list[int]:
    """Apply (table, column, bounds) checks in order. Returns how many documents each was the first to stop."""
    dropped_by = np.full(count_rows(documents), KEPT, np.int16)
    for index, (table, column, bounds) in enumerate(checks):
        dropped_by[(dropped_by == KEPT) & ~bounds.allow(read_column(table, column))] = index
    write_columns(out, dropped_by=dropped_by)
    return np.bincount(dropped_by[dropped_by != KEPT], minlength=len(checks)).tolist()


def read_kept(mask: Path) -> np.ndarray:
    return read_column(mask, "dropped_by") == KEPT


def write_survivors(documents: Path, texts: Path, mask: Path, out: Path) -> int:
    """Write the documents that `mask` keeps, with the text version in `texts`."""

    def rows() -> Iterator[dict[str, str]]:
        columns = [iter_column(texts if name == "text" else documents, name) for name in DOCUMENTS.names]
        for kept, *values in zip(read_kept(mask), *columns, strict=True):
            if kept:
                yield dict(zip(DOCUMENTS.names, values, strict=True))

    return write_rows(out, DOCUMENTS, rows())
