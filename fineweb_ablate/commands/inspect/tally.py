"""What each rule of a recipe removes, from stored signals alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.select import failing
from data_pipeline.tables import read_column, read_columns
from fineweb_ablate.commands.inspect import histogram
from fineweb_ablate.graph.shard import Segment
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Task

DOMAINS_SHOWN = 10


@dataclass
class Tally:
    """One segment of the recipe, over several shards. Each array has a value for each of its documents."""

    store: Store
    segments: Sequence[Segment]
    # For the key of each version of the texts.
    token_tables: Mapping[str, Task]
    domain_tables: Sequence[Task]

    def __post_init__(self) -> None:
        self.checks = self.segments[0].checks
        self._lengths = {
            key: read_column(self.store.file(task, ROWS), "tokens") for key, task in self.token_tables.items()
        }
        # What a run would get of each document, after all edits.
        self.tokens = self._tokens(own.texts for own in self.segments)
        shards = [list(self._read(segment)) for segment in self.segments]
        self.values, self.fails, self.has_text = [], [], []
        has_text = np.ones(len(self.tokens), bool)
        for check, parts in zip(self.checks, zip(*shards, strict=True), strict=True):
            self.values.append(np.concatenate([values for values, _ in parts]))
            # A document that an edit has emptied has no later signals.
            self.fails.append(np.concatenate([fails for _, fails in parts]) & has_text)
            self.has_text.append(has_text)
            has_text = has_text & ~self.fails[-1] if check.is_edit else has_text
        self.rules_failed = sum(self.fails, np.zeros(len(self.tokens), np.int16))

    def _read(self, segment: Segment) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        paths = [self.store.file(check.table, check.file) for check in segment.checks]
        wanted = list(zip(paths, segment.checks, strict=True))
        tables = {path: read_columns(path, {c.column for own, c in wanted if own == path}) for path in set(paths)}
        for path, check in wanted:
            values = tables[path][check.column]
            yield values, failing(values, check.column, check.bounds, self.store.file(segment.documents, ROWS))

    def _tokens(self, texts: Iterable[Task]) -> np.ndarray:
        return np.concatenate([self._lengths[task.key] for task in texts])

    def tokens_read(self, index: int) -> np.ndarray:
        return self._tokens(own.checks[index].texts for own in self.segments)

    def passes_others(self, index: int) -> np.ndarray:
        return self.rules_failed == self.fails[index]

    def rule(self, index: int) -> dict[str, Any]:
        check, fails = self.checks[index], self.fails[index]
        beyond, rows = fails & self.passes_others(index), np.flatnonzero(fails)
        shared = {other.name: int(own[rows].sum()) for other, own in zip(self.checks, self.fails, strict=True)}
        read = self.tokens_read(index)
        if check.is_edit:
            lost = lost_to_runs = read - self._tokens(own.checks[index].table for own in self.segments)
        else:
            lost, lost_to_runs = read * fails, self.tokens * fails
        return {
            "signal": None if check.is_edit else check.column,
            "bounds": {} if check.is_edit else histogram.thresholds_of(check.bounds),
            "documents_in": len(fails),
            "tokens_in": int(read.sum()),
            "documents": len(rows),
            "tokens": int(lost.sum()),
            "documents_beyond": int(beyond.sum()),
            "tokens_beyond": int(lost_to_runs[self.passes_others(index)].sum()),
            "overlap": {name: count for name, count in shared.items() if count and name != check.name},
            "domains": self.domains_losing(fails),
        }

    def histogram(self, index: int) -> tuple[dict[str, Any], np.ndarray]:
        """Also gives each document's bin, or -1."""
        bounds, has_text = self.checks[index].bounds, self.has_text[index]
        values = self.values[index][has_text].astype(float)
        points, bins = histogram.grid(values[:: 1 + len(values) // 200_000], bounds), np.full(len(has_text), -1)
        bins[has_text] = histogram.bins_of(values, points)
        others = self.passes_others(index)
        weights = {"tokens": self.tokens_read(index), "documents_beyond": others, "tokens_beyond": self.tokens * others}
        counts = {
            name: np.bincount(bins[has_text], own[has_text], 2 * len(points) + 1).astype(int).tolist()
            for name, own in ({"documents": has_text} | weights).items()
        }
        return {"points": points.tolist(), "or_zero": bounds.or_zero, "drop_share": bounds.drop_share, **counts}, bins

    def domains_losing(self, is_removed: np.ndarray) -> list[dict[str, Any]]:
        names, codes, sizes = self._domains
        lost = np.bincount(codes[is_removed], minlength=len(names))
        losers = np.flatnonzero(lost)
        worst = losers[np.argsort(-lost[losers], kind="stable")[: DOMAINS_SHOWN + 1]]
        rows = (
            {"domain": names[code].as_py(), "removed": int(lost[code]), "documents": int(sizes[code])} for code in worst
        )
        return [row for row in rows if row["domain"]][:DOMAINS_SHOWN]

    @cached_property
    def _domains(self) -> tuple[Any, np.ndarray, np.ndarray]:
        tables = [pq.read_table(self.store.file(task, ROWS)) for task in self.domain_tables]
        encoded = pa.concat_tables(tables)["domain"].cast(pa.large_string()).combine_chunks().dictionary_encode()
        return encoded.dictionary, (codes := encoded.indices.to_numpy()), np.bincount(codes)
