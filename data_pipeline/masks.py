"""Masks: which documents of a shard pass a list of thresholds, and which threshold stopped the others.

A mask is a Parquet table with a row for each document:

    dropped_by   The number of the first check that the document failed, or `KEPT`
    copies       How often the document is sampled. Only a mask from `write_copies` has it
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import compress, groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.tables import (
    count_rows,
    hash_ids,
    iter_column,
    read_column,
    read_columns,
    write_columns,
    write_rows,
)

KEPT = -1
LAST_DRAW = 2**64 - 1


class Cut(NamedTuple):
    """A place in the order of the documents by a signal. Those with one value are in the order of `tie_draws`."""

    value: float
    draw: int


@dataclass(frozen=True)
class Bounds:
    """The values that a filter keeps."""

    # The lowest value that is kept.
    min: float | None = None
    # The highest value that is kept.
    max: float | None = None
    # Only values above this are kept.
    above: float | None = None
    # Only values below this are kept.
    below: float | None = None
    # Also keeps a value of 0, wherever the thresholds are.
    or_zero: bool = False
    # The share of the failing documents that are dropped, chosen by a hash of their id.
    drop_share: float = 1.0
    # In place of min or above: keeps this share of the tokens that reach the rule, those with the highest values.
    top: float | None = None
    # In place of max or below: the same for the lowest values.
    bottom: float | None = None
    # What becomes of a document that has no value in the rule's column. Either way it is counted.
    missing: Literal["drop", "keep"] = "drop"

    def __post_init__(self) -> None:
        thresholds = [threshold for threshold, _ in self._tests()]
        if not (thresholds or self.shares) or np.isnan(thresholds).any():
            raise ValueError("a filter needs a number in at least one of min, max, above, below, top and bottom")
        if not 0 <= self.drop_share <= 1:
            raise ValueError("drop_share must be from 0 to 1")
        for side, share in self.shares.items():
            if not 0 < share <= 1:
                raise ValueError(f"{side} is a share, above 0 and up to 1: 0.2 keeps a fifth of the tokens")
            if self.or_zero or self.drop_share < 1:
                raise ValueError(f"with or_zero or drop_share, {side} would keep more than its share")

    @property
    def shares(self) -> dict[str, float]:
        """`top` and `bottom`, where they are set."""
        return {side: share for side, share in (("top", self.top), ("bottom", self.bottom)) if share is not None}

    def at(self, cuts: Mapping[str, Cut]) -> "CutBounds":
        """These bounds with a threshold in place of each share. `cuts` has one for each of `shares`."""
        keys: dict[str, Any] = asdict(self) | {"top": None, "bottom": None}
        if "top" in cuts:
            keys |= {"min": cuts["top"].value, "first_draw_at_min": cuts["top"].draw}
        if "bottom" in cuts:
            keys |= {"max": cuts["bottom"].value, "last_draw_at_max": cuts["bottom"].draw}
        return CutBounds(**keys)

    def allow(self, values: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
        """Which of the values lie within the bounds. NaN stands for a missing value.

        Only `CutBounds` need `draws`, which are the documents' `tie_draws`.
        """
        assert not self.shares, "A share has no threshold until `at` gives it one."
        within = np.all([test(values, threshold) for threshold, test in self._tests()], axis=0)
        if self.missing == "keep":
            within = within | np.isnan(values)
        return within | (values == 0) if self.or_zero else within

    def _tests(self) -> list[tuple[float, np.ufunc]]:
        """Each threshold that is set, with the comparison that a value must pass."""
        tests = (self.min, np.greater_equal), (self.max, np.less_equal), (self.above, np.greater), (self.below, np.less)
        return [(threshold, test) for threshold, test in tests if threshold is not None]


@dataclass(frozen=True)
class CutBounds(Bounds):
    """Bounds whose `min` or `max` comes from a share, and so keeps only some of the documents with just that value."""

    first_draw_at_min: int = 0
    last_draw_at_max: int = LAST_DRAW

    def allow(self, values: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
        assert draws is not None, "The draws decide which documents at the threshold are kept."
        loses_at_min = (values == self.min) & (draws < np.uint64(self.first_draw_at_min))
        loses_at_max = (values == self.max) & (draws > np.uint64(self.last_draw_at_max))
        return super().allow(values) & ~(loses_at_min | loses_at_max)


def tie_draws(documents: Path) -> np.ndarray:
    """What orders the documents that have one value. No file order or count of workers changes it."""
    return hash_ids(documents, salt="ties")


def write_mask(documents: Path, checks: Sequence[tuple[Path, str, Bounds]], out: Path) -> list[int]:
    """Apply (table, column, bounds) checks in order. Returns how many documents each was the first to stop."""
    dropped_by = np.full(count_rows(documents), KEPT, np.int16)
    for index, fails in enumerate(_failing_each(checks, documents)):
        dropped_by[(dropped_by == KEPT) & fails] = index
    write_columns(out, dropped_by=dropped_by)
    return np.bincount(dropped_by[dropped_by != KEPT], minlength=len(checks)).tolist()


def _failing_each(checks: Sequence[tuple[Path, str, Bounds]], documents: Path) -> Iterator[np.ndarray]:
    # Opening a table takes longer than reading a column, and a rule set has many checks in a row on one table.
    for table, group in groupby(checks, key=lambda check: check[0]):
        checks_of_table = list(group)
        values = read_columns(table, {column for _, column, _ in checks_of_table})
        for _, column, bounds in checks_of_table:
            yield failing(values[column], column, bounds, documents)


def failing(values: np.ndarray, column: str, bounds: Bounds, documents: Path) -> np.ndarray:
    """Which documents a check drops, given their `values` of the signal `column`."""
    fails = ~bounds.allow(values, tie_draws(documents) if isinstance(bounds, CutBounds) else None)
    if bounds.drop_share < 1:
        # A float holds 53 of the hash's 64 bits.
        draws = hash_ids(documents, salt=column) >> np.uint64(11)
        fails &= draws < bounds.drop_share * 2**53
    return fails


def write_copies(mask: Path, copies: np.ndarray, out: Path) -> None:
    """Write the mask again, with how often each document is sampled."""
    write_columns(out, dropped_by=read_column(mask, "dropped_by"), copies=copies)


def copies_by_cluster(cluster_sizes: np.ndarray, copies: Sequence[tuple[int, int]]) -> np.ndarray:
    """How often each document is sampled.

    With `copies` of [(2, 2), (5, 3)], a document from a cluster of 2 to 4 is sampled twice, one from a larger cluster
    three times, and any other once.
    """
    sizes, counts = np.array([(0, 1), *sorted(copies)]).T
    return counts[sizes.searchsorted(cluster_sizes, "right") - 1]


def read_kept_rows(mask: Path) -> np.ndarray:
    """The row numbers of the kept documents, each as many times as it has copies."""
    copies = read_copies(mask)
    return np.repeat(np.arange(len(copies)), copies)


def read_copies(mask: Path) -> np.ndarray:
    """For each document, how often it is sampled: 0 if it is dropped."""
    copies = read_column(mask, "copies") if "copies" in pq.read_schema(mask).names else np.int8(1)
    return read_kept(mask) * copies


def read_kept(mask: Path) -> np.ndarray:
    """For each document, whether the mask keeps it."""
    return read_column(mask, "dropped_by") == KEPT


def write_survivors(columns: Mapping[str, tuple[Path, str]], mask: Path, out: Path) -> int:
    """Write the documents that `mask` keeps. `columns` gives each new column's table and name there."""
    schema = pa.schema({name: pq.read_schema(table).field(column).type for name, (table, column) in columns.items()})
    rows = zip(*(iter_column(table, column) for table, column in columns.values()), strict=True)
    kept = compress(rows, read_kept(mask))
    return write_rows(out, schema, (dict(zip(columns, values, strict=True)) for values in kept))
