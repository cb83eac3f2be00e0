"""Sorts, groups and joins more records than fit in memory.

Records are numpy's, with a 64-bit field `key`, and come in batches. On disk they lie end to end, with no header.

    with scratch_in(folder) as scratch:
        visits = sort(batches, VISIT, scratch)
        totals = Lookup(reduce_groups(visits, add_up), VISIT)
        for batch in visits:
            total_of_each, _ = totals.find(batch["key"])

A document's *place* is its shard and its row in one number, so records that are keyed on it sort in the crawl's order.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import NamedTuple

import numpy as np

RECORDS_AT_ONCE = 2**19
# More runs than this are merged in two steps or more, so that no read is small.
RUNS_AT_ONCE = 64
ROW_BITS = 32

Batches = Iterable[np.ndarray]


class Run(NamedTuple):
    """A stretch of a file, whose records are sorted by key."""

    path: Path
    first_byte: int
    records: int
    # Fields that the file leaves blank, and their value in all of its records.
    constants: Mapping[str, int] | None = None

    def read(self, dtype: np.dtype, start: int, count: int) -> np.ndarray:
        offset = self.first_byte + start * dtype.itemsize
        block = np.fromfile(self.path, dtype, min(count, self.records - start), offset=offset)
        for name, value in (self.constants or {}).items():
            block[name] = value
        return block


def whole_file(path: Path, dtype: np.dtype, **constants: int) -> Run:
    return Run(path, first_byte=0, records=path.stat().st_size // dtype.itemsize, constants=constants)


class Sorted:
    """The records of some runs, by rising key. Equal keys keep the order of the runs. It can be read many times."""

    def __init__(self, runs: Iterable[Run], dtype: np.dtype, scratch: Path) -> None:
        self.dtype = dtype
        self._runs = [run for run in runs if run.records]
        while len(self._runs) > RUNS_AT_ONCE:
            groups = [self._runs[start : start + RUNS_AT_ONCE] for start in range(0, len(self._runs), RUNS_AT_ONCE)]
            self._runs = [_write_run(_merge(group, dtype), dtype, scratch) for group in groups]

    def __len__(self) -> int:
        return sum(run.records for run in self._runs)

    def __iter__(self) -> Iterator[np.ndarray]:
        return _merge(self._runs, self.dtype)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A temporary folder beside the output, since a node's own disk may be small."""
    with TemporaryDirectory(dir=folder, prefix="scratch-") as scratch:
        yield Path(scratch)


def records_of(dtype: np.dtype, **fields: np.ndarray | int) -> np.ndarray:
    """A batch with these fields, one of which is `key`. Any other field is 0."""
    batch = np.zeros(np.size(fields["key"]), dtype)
    for name, values in fields.items():
        batch[name] = values
    return batch


def sort(batches: Batches, dtype: np.dtype, scratch: Path) -> Sorted:
    """Equal keys keep their order."""
    runs = []
    with NamedTemporaryFile(dir=scratch, delete=False) as file:
        for batch in _regrouped(batches):
            runs.append(Run(Path(file.name), first_byte=file.tell(), records=len(batch)))
            file.write(_by_key(batch).data)
    return Sorted(runs, dtype, scratch)


def keep(batches: Batches, dtype: np.dtype, scratch: Path) -> Sorted:
    """As `sort`, for records that are in order already."""
    return Sorted([_write_run(batches, dtype, scratch)], dtype, scratch)


def write_ranges(records: Batches, starts: Sequence[int], path_of: Callable[[int], Path]) -> None:
    """Append sorted records to a file for each range of keys that has any. `starts` has each range's lowest key."""
    for batch in records:
        cuts = batch["key"].searchsorted(np.array(starts[1:], np.uint64))
        for number, in_range in enumerate(np.split(batch, cuts)):
            if len(in_range):
                with path_of(number).open("ab") as file:
                    file.write(in_range.data)


def group_starts(keys: np.ndarray) -> np.ndarray:
    """Where each stretch of equal keys starts."""
    is_start = np.ones(len(keys), bool)
    is_start[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_start)


def occurrence_numbers(values: np.ndarray) -> np.ndarray:
    """For each value, which occurrence of it this is: [7, 5, 7, 7] gives [1, 1, 2, 3]."""
    order = np.argsort(values, kind="stable")
    in_order = values[order]
    numbers = np.empty(len(values), np.uint32)
    numbers[order] = np.arange(1, len(values) + 1) - in_order.searchsorted(in_order)
    return numbers


def reduce_groups(records: Batches, combine: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
    """One record for each key of sorted records.

    `combine(batch, group_starts)` gives a record for each group. A group that spans batches is combined bit by bit, so
    it must accept its own output.
    """
    unfinished = None
    for batch in records:
        if unfinished is not None:
            batch = np.concatenate([unfinished, batch])
        combined = combine(batch, group_starts(batch["key"]))
        unfinished = combined[-1:]
        yield combined[:-1]
    if unfinished is not None:
        yield unfinished


def lowest_in_groups(starts: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """The index of each group's lowest record, by the first column, then by the second, and so on."""
    indexes = np.arange(len(columns[0]))
    groups = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(indexes)))
    for column in columns:
        values = column[indexes]
        is_lowest = values == np.minimum.reduceat(values, starts)[groups]
        indexes, groups = indexes[is_lowest], groups[is_lowest]
        starts = group_starts(groups)
    return indexes[starts]


class Lookup:
    """Finds records by key, in one pass over sorted records with distinct keys. So keys must be asked for in order."""

    def __init__(self, records: Batches, dtype: np.dtype) -> None:
        self._batches = iter(records)
        self._batch: np.ndarray = np.empty(0, dtype)
        self._keys = self._batch["key"]

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A record for each key, and whether it is that key's. Where it is not, the key has none."""
        found: np.ndarray = np.zeros(len(keys), self._batch.dtype)
        done = 0
        while done < len(keys) and self._reach(keys[done]):
            stop = keys.searchsorted(self._keys[-1], "right")
            found[done:stop] = self._batch.take(self._keys.searchsorted(keys[done:stop]))
            done = int(stop)
        is_found = found["key"] == keys
        is_found[done:] = False
        return found, is_found

    def _reach(self, key: np.uint64) -> bool:
        """Go on to the batch in which the key would be. False if it is past the last."""
        while not len(self._keys) or self._keys[-1] < key:
            batch = next(self._batches, None)
            if batch is None:
                return False
            self._batch = batch
            self._keys = np.ascontiguousarray(batch["key"])
        return True


def places_of(shards: np.ndarray | int, rows: np.ndarray) -> np.ndarray:
    return np.asarray(shards, np.uint64) << np.uint64(ROW_BITS) | rows.astype(np.uint64)


def shards_and_rows(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return places >> np.uint64(ROW_BITS), places & np.uint64(2**ROW_BITS - 1)


def in_batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), RECORDS_AT_ONCE):
        yield rows[start : start + RECORDS_AT_ONCE]


def mix_bits(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: every output bit depends on every input bit, and no two inputs give the same output."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(multiplier)
    return values ^ (values >> np.uint64(31))


def _by_key(batch: np.ndarray) -> np.ndarray:
    return batch.take(np.argsort(batch["key"], kind="stable"))


def _regrouped(batches: Batches) -> Iterator[np.ndarray]:
    """The same records, `RECORDS_AT_ONCE` at a time."""
    waiting: list[np.ndarray] = []
    room = RECORDS_AT_ONCE
    for batch in batches:
        while len(batch) >= room:
            yield np.concatenate([*waiting, batch[:room]])
            batch = batch[room:]
            waiting = []
            room = RECORDS_AT_ONCE
        if len(batch):
            waiting.append(batch)
            room -= len(batch)
    if waiting:
        yield np.concatenate(waiting)


def _write_run(batches: Batches, dtype: np.dtype, scratch: Path) -> Run:
    with NamedTemporaryFile(dir=scratch, delete=False) as file:
        for batch in batches:
            file.write(batch.tobytes())
    return whole_file(Path(file.name), dtype)


def _merge(runs: Sequence[Run], dtype: np.dtype) -> Iterator[np.ndarray]:
    """Each step has a block of every run in memory, and gives out all that no unread record can come before."""
    block_size = max(1, RECORDS_AT_ONCE // max(1, len(runs)))
    blocks = [np.empty(0, dtype)] * len(runs)
    records_read = [0] * len(runs)
    while True:
        for index, run in enumerate(runs):
            if len(blocks[index]) <= block_size // 2 and records_read[index] < run.records:
                more = run.read(dtype, records_read[index], block_size - len(blocks[index]))
                blocks[index] = np.concatenate([blocks[index], more])
                records_read[index] += len(more)
        ends = [
            (blocks[index]["key"][-1], index) for index, run in enumerate(runs) if records_read[index] < run.records
        ]
        if not ends:
            break
        last_key, last_run = min(ends)
        ready = []
        for index, block in enumerate(blocks):
            cut = block["key"].searchsorted(last_key, "right" if index <= last_run else "left")
            ready.append(block[:cut])
            blocks[index] = block[cut:]
        yield _by_key(np.concatenate(ready))
    if runs:
        yield _by_key(np.concatenate(blocks))
