"""Documents to read: those beside each threshold, and those that an edit changed. They come from the first shards."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from data_pipeline.tables import count_rows, iter_column, read_column
from fineweb_ablate.commands.inspect.diff import changed_lines
from fineweb_ablate.commands.inspect.tally import NO_BIN, Tally
from fineweb_ablate.results.removed import excerpt
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.tasks import Task

ROWS_SEARCHED = 10_000
# Of the documents that an edit changed.
EDITS_TRIED = 100
EDITS_SHOWN = 5


class Examples:
    """Picks examples for the rules of a tally. As there, a row counts through all shards."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._store = tally.store
        self._documents = [segment.documents for segment in tally.segments]
        self._first_rows = np.cumsum([0, *(count_rows(self._store.file(task, ROWS)) for task in self._documents)])
        # The searched part of each column that has been read, by its table's key and its name.
        self._columns: dict[tuple[str, str], list[Any]] = {}

    def beside_thresholds(self, index: int, bins: np.ndarray) -> list[dict[str, Any]]:
        """The lowest and the highest document of each bin, if possible among those that no other rule removes."""
        values, bins = self._tally.values[index][:ROWS_SEARCHED], bins[:ROWS_SEARCHED]
        passes_others = self._tally.passes_others(index)[:ROWS_SEARCHED]
        has_value = (bins != NO_BIN) & np.isfinite(values)
        chosen_rows: list[int] = []
        for bin_number in np.unique(bins[has_value]):
            rows = np.flatnonzero((bins == bin_number) & has_value)
            if passes_others[rows].any():
                rows = rows[passes_others[rows]]
            by_value = rows[values[rows].argsort(kind="stable")].tolist()
            chosen_rows += dict.fromkeys([by_value[0], by_value[-1]])

        texts = [segment.checks[index].texts for segment in self._tally.segments]
        return [
            self._id_and_url(row) | {"value": float(values[row]), "text": excerpt(self._cell(texts, "text", row))}
            for row in chosen_rows
        ]

    def of_edit(self, index: int, changes: Sequence[Task]) -> dict[str, Any]:
        """An edit's counts, and a few of its changes. `changes` has a task for each shard."""
        is_changed = np.concatenate([read_column(self._store.file(task, ROWS), "changed") for task in changes])
        rows = np.flatnonzero(is_changed[:ROWS_SEARCHED])
        # Those that no other rule removes go first.
        rows = rows[np.argsort(~self._tally.passes_others(index)[rows], kind="stable")]

        checks = [segment.checks[index] for segment in self._tally.segments]
        texts_before, texts_after = [check.texts for check in checks], [check.table for check in checks]
        examples = []
        for row in rows[:EDITS_TRIED].tolist():
            lines = changed_lines(self._cell(texts_before, "text", row), self._cell(texts_after, "text", row))
            # A change of blank lines alone has nothing to show.
            if lines:
                examples.append(self._id_and_url(row) | {"lines": lines})
            if len(examples) == EDITS_SHOWN:
                break

        counts_by_shard = [self._store.counts(task) for task in changes]
        totals = {key: sum(counts[key] for counts in counts_by_shard) for key in counts_by_shard[0]}
        return totals | {"examples": examples}

    def _id_and_url(self, row: int) -> dict[str, Any]:
        return {"id": self._cell(self._documents, "id", row), "url": self._cell(self._documents, "url", row)}

    def _cell(self, tables: Sequence[Task], column: str, row: int) -> Any:
        """`tables` has one for each shard."""
        shard = int(self._first_rows.searchsorted(row, "right")) - 1
        table, first_row = tables[shard], self._first_rows[shard]
        if (table.key, column) not in self._columns:
            cells = iter_column(self._store.file(table, ROWS), column)
            self._columns[table.key, column] = list(islice(cells, ROWS_SEARCHED - first_row))
        return self._columns[table.key, column][row - first_row]
