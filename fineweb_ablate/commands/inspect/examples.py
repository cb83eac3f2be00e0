"""Documents to read: those beside each threshold, and what an edit changed. They come from the first shards."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

import numpy as np

from data_pipeline.edits.pii import mask_pii
from data_pipeline.tables import count_rows, iter_column, read_column
from fineweb_ablate.commands.inspect.tally import Tally
from fineweb_ablate.results.removed import excerpt
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.tasks import Task

ROWS_SEARCHED = 10_000
EDITS_TRIED, EDITS_SHOWN, LINES_SHOWN, LINES_COMPARED, CONTEXT = 100, 5, 6, 2000, 80


class Examples:
    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.store = tally.store
        self.starts = np.cumsum([0, *(count_rows(self.store.file(own.documents, ROWS)) for own in tally.segments)])
        self._columns: dict[tuple[str, str], list[Any]] = {}

    def beside_thresholds(self, index: int, bins: np.ndarray) -> list[dict[str, Any]]:
        """The lowest and the highest of each bin. Documents that no other rule removes go first."""
        values, bins = self.tally.values[index][:ROWS_SEARCHED], bins[:ROWS_SEARCHED]
        is_decisive, chosen = self.tally.passes_others(index)[:ROWS_SEARCHED], list[int]()
        for bin_ in np.unique(bins[(bins >= 0) & np.isfinite(values)]):
            rows = np.flatnonzero((bins == bin_) & np.isfinite(values))
            rows = rows[is_decisive[rows]] if is_decisive[rows].any() else rows
            chosen += dict.fromkeys(rows[values[rows].argsort(kind="stable")][[0, -1]].tolist())
        texts = [segment.checks[index].texts for segment in self.tally.segments]
        return [
            self._document(row) | {"value": float(values[row]), "text": excerpt(self._cell(texts, "text", row))}
            for row in chosen
        ]

    def changes(self, index: int, tables: Sequence[Task]) -> dict[str, Any]:
        counts = [self.store.counts(task) for task in tables]
        is_changed = np.concatenate([read_column(self.store.file(task, ROWS), "changed") for task in tables])
        rows = np.flatnonzero(is_changed[:ROWS_SEARCHED])
        rows = rows[np.argsort(~self.tally.passes_others(index)[rows], kind="stable")][:EDITS_TRIED]
        versions = [[task.inputs[name] for task in tables] for name in ("before", "after")]
        diffs = ((row, _diff(*(self._cell(own, "text", row) for own in versions))) for row in rows.tolist())
        # A change of blank lines alone has nothing to show.
        visible = (self._document(row) | {"lines": own} for row, diff in diffs if (own := [*islice(diff, LINES_SHOWN)]))
        examples = list(islice(visible, EDITS_SHOWN))
        return {key: sum(own[key] for own in counts) for key in counts[0]} | {"examples": examples}

    def _document(self, row: int) -> dict[str, Any]:
        return {name: self._cell([own.documents for own in self.tally.segments], name, row) for name in ("id", "url")}

    def _cell(self, tables: Sequence[Any], column: str, row: int) -> Any:
        shard = int(self.starts.searchsorted(row, "right")) - 1
        if (key := (tables[shard].key, column)) not in self._columns:
            cells = iter_column(self.store.file(tables[shard], ROWS), column)
            self._columns[key] = list(islice(cells, ROWS_SEARCHED - self.starts[shard]))
        return self._columns[key][row - self.starts[shard]]


def _diff(before: str, after: str) -> Iterator[str]:
    old, new = (text.split("\n")[:LINES_COMPARED] for text in (before, after))
    for kind, *ends in SequenceMatcher(None, old, new).get_opcodes():
        gone, come = old[ends[0] : ends[1]], new[ends[2] : ends[3]]
        if kind != "equal":
            # Addresses are masked before the cut, which could leave half of one.
            gone, come = ([mask_pii(line).text for line in lines] for lines in (gone, come))
            differing = (
                place for place, (a, b) in enumerate(zip("".join(gone[:1]), "".join(come[:1]), strict=False)) if a != b
            )
            start = max(0, next(differing, 0) - CONTEXT)
            for sign, lines in (("-", gone), ("+", come)):
                yield from (
                    f"{sign} {excerpt(line[0 if n else start :])}" for n, line in enumerate(lines) if line.strip()
                )
