"""Documents to read: those beside each threshold, and those that an edit changed. They come from the first shards."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from data_pipeline.dedup.clusters import Place
from data_pipeline.masks import Bounds, failing
from data_pipeline.tables import count_rows, iter_column, read_column
from fineweb_ablate.commands.inspect.copies import KeptCopies
from fineweb_ablate.commands.inspect.diff import diff
from fineweb_ablate.commands.inspect.tally import NO_BIN, Tally
from fineweb_ablate.results.removed import excerpt
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.tasks import Task

ROWS_SEARCHED = 10_000
# Of the documents that an edit changed.
EDITS_TRIED = 100
EDITS_SHOWN = 5


class Examples:
    """Picks examples for the rules of a tally. As there, a row counts through all shards.

    `is_removed_later` says for each document whether a rule after the next pool removes it.
    """

    def __init__(self, tally: Tally, is_removed_later: np.ndarray, kept_copies: KeptCopies) -> None:
        self._tally = tally
        self._is_removed_later = is_removed_later[:ROWS_SEARCHED]
        self._kept_copies = kept_copies
        self._store = tally.store
        self._documents = [segment.documents for segment in tally.segments]
        self._first_rows = np.cumsum([0, *(count_rows(self._store.file(task, ROWS)) for task in self._documents)])
        # The searched part of each column that has been read, by its table's key and its name.
        self._columns: dict[tuple[str, str], list[Any]] = {}

    def beside_thresholds(self, index: int, bins: np.ndarray) -> list[dict[str, Any]]:
        """The lowest and the highest document of each bin, if possible among those that no other rule removes."""
        values, bins = self._tally.values[index][:ROWS_SEARCHED], bins[:ROWS_SEARCHED]
        passes_others = self._passes_all_others(index)
        can_be_shown = (bins != NO_BIN) & np.isfinite(values) & self._is_at_risk(index)
        chosen_rows: list[int] = []
        for bin_number in np.unique(bins[can_be_shown]):
            rows = np.flatnonzero((bins == bin_number) & can_be_shown)
            if passes_others[rows].any():
                rows = rows[passes_others[rows]]
            by_value = rows[values[rows].argsort(kind="stable")].tolist()
            chosen_rows += dict.fromkeys([by_value[0], by_value[-1]])

        texts = [segment.checks[index].texts for segment in self._tally.segments]
        examples = []
        for row in chosen_rows:
            example = self._id_and_url(row) | {
                "value": float(values[row]),
                "text": excerpt(self._cell(texts, "text", row)),
                "passes_others": bool(passes_others[row]),
            }
            if self._tally.fails[index][row]:
                example |= self._kept_copy(index, row)
            examples.append(example)
        return examples

    def of_edit(self, index: int, changes: Sequence[Task]) -> dict[str, Any]:
        """An edit's counts, and a few of its changes. `changes` has a task for each shard."""
        is_changed = np.concatenate([read_column(self._store.file(task, ROWS), "changed") for task in changes])
        rows = np.flatnonzero(is_changed[:ROWS_SEARCHED])
        # Those that no other rule removes go first.
        rows = rows[np.argsort(~self._passes_all_others(index)[rows], kind="stable")]

        checks = [segment.checks[index] for segment in self._tally.segments]
        texts_before, texts_after = [check.texts for check in checks], [check.table for check in checks]
        examples = []
        for row in rows[:EDITS_TRIED].tolist():
            change = diff(self._cell(texts_before, "text", row), self._cell(texts_after, "text", row))
            # A change of blank lines alone has nothing to show.
            if change.lines:
                examples.append(self._id_and_url(row) | change._asdict() | self._kept_copy(index, row))
            if len(examples) == EDITS_SHOWN:
                break

        counts_by_shard = [self._store.counts(task) for task in changes]
        totals = {key: sum(counts[key] for counts in counts_by_shard) for key in counts_by_shard[0]}
        return totals | {"examples": examples}

    def _passes_all_others(self, index: int) -> np.ndarray:
        return self._tally.passes_others(index)[:ROWS_SEARCHED] & ~self._is_removed_later

    def _is_at_risk(self, index: int) -> np.ndarray:
        """Which documents the rule would drop if they were out of its bounds. A `drop_share` spares the rest."""
        check = self._tally.checks[index]
        if check.bounds.drop_share == 1:
            return np.ones(len(self._is_removed_later), bool)
        none_allowed = Bounds(min=np.inf, drop_share=check.bounds.drop_share)
        by_shard = []
        for table, size, first_row in zip(self._documents, np.diff(self._first_rows), self._first_rows, strict=False):
            if first_row <= ROWS_SEARCHED:
                by_shard.append(failing(np.zeros(size), check.column, none_allowed, self._store.file(table, ROWS)))
        return np.concatenate(by_shard)[:ROWS_SEARCHED]

    def _kept_copy(self, index: int, row: int) -> dict[str, Any]:
        """The key to add to an example, if a deduplication kept another copy of it."""
        kept_copy = self._kept_copies.find(index, self._place_of(row))
        return {"kept_copy": kept_copy} if kept_copy else {}

    def _place_of(self, row: int) -> Place:
        shard = int(self._first_rows.searchsorted(row, "right")) - 1
        return Place(shard=shard, row=int(row - self._first_rows[shard]))

    def _id_and_url(self, row: int) -> dict[str, Any]:
        return {"id": self._cell(self._documents, "id", row), "url": self._cell(self._documents, "url", row)}

    def _cell(self, tables: Sequence[Task], column: str, row: int) -> Any:
        """`tables` has one for each shard."""
        place = self._place_of(row)
        table = tables[place.shard]
        if (table.key, column) not in self._columns:
            cells = iter_column(self._store.file(table, ROWS), column)
            self._columns[table.key, column] = list(islice(cells, ROWS_SEARCHED - self._first_rows[place.shard]))
        return self._columns[table.key, column][place.row]
