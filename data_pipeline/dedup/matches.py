"""Finds equal keys across shards. Keys wait on disk in sorted runs, and one range of them is in memory at a time.

`sort_keys` fills a folder for each shard:

    from-row-N.npy   A run: `OCCURRENCE` records, sorted by key, of the documents from row N on
                     One that starts within a long document is named from-row-N-key-K.npy

`find_matches` fills a folder for each range of keys:

    matches.bin      `MATCH` records end to end, in blocks that each belong to one shard
    index.npy        A row for each block: its shard, its first record, and its count of records
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from data_pipeline.dedup.keys import NO_KEY
from data_pipeline.masks import read_kept
from data_pipeline.tables import hash_ids, iter_column

KEYS_AT_ONCE = 2_000_000
# `position` counts a document's keys. Of one key's occurrences, the first in the order of these fields stays.
OCCURRENCE = np.dtype([("key", "<u8"), ("rank", "<u8"), ("shard", "<u4"), ("row", "<u4"), ("position", "<u4")])
# A repeat of a key, and the document that holds the key's first occurrence.
MATCH = np.dtype([(name, "<u4") for name in ("shard", "row", "position", "first_shard", "first_row")])
MATCHES_FILE = "matches.bin"
INDEX_FILE = "index.npy"
OLDEST_AGE = 2**16 - 1


def ranks(documents: Path) -> np.ndarray:
    """Each document's rank. Of equal documents the lowest stays: the newest snapshot, then the lowest hash of an id."""
    ages = np.fromiter(map(_age, iter_column(documents, "dump")), np.uint64)
    # The age fills the top 16 bits, and the hash the other 48.
    return ages << np.uint64(48) | hash_ids(documents) >> np.uint64(16)


@cache
def _age(snapshot: str) -> int:
    """A number that is smaller for a newer snapshot. One with no year in its name is the oldest."""
    date = re.search(r"20(\d\d)(?:-(\d\d)(?!\d))?", snapshot)
    if not date:
        return OLDEST_AGE
    year, week = int(date[1]), int(date[2] or 0)
    return OLDEST_AGE - 1 - (100 * year + week)


def sort_keys(documents: Path, keys: Path, mask: Path, per_snapshot: bool, out: Path) -> None:
    """Write the keys of the documents that `mask` keeps into the folder `out`, as sorted runs."""
    document_ranks = ranks(documents)
    waiting: list[_KeySlice] = []
    waiting_keys = 0
    for key_slice in _key_slices(documents, keys, mask, per_snapshot):
        waiting.append(key_slice)
        waiting_keys += len(key_slice.keys)
        if waiting_keys >= KEYS_AT_ONCE:
            _write_run(waiting, document_ranks, out)
            waiting = []
            waiting_keys = 0
    if waiting:
        _write_run(waiting, document_ranks, out)


class _KeySlice(NamedTuple):
    """A document's keys from `position` on. Nearly every document is one slice."""

    row: int
    position: int
    keys: np.ndarray


def _key_slices(documents: Path, keys: Path, mask: Path, per_snapshot: bool) -> Iterator[_KeySlice]:
    longest = math.ceil(KEYS_AT_ONCE / 4)
    columns = zip(read_kept(mask), iter_column(documents, "dump"), iter_column(keys, "keys"), strict=True)
    for row, (is_kept, snapshot, packed) in enumerate(columns):
        if not (is_kept and packed):
            continue
        document_keys = np.frombuffer(packed, np.uint64)
        # An odd multiplier permutes the keys, differently for each snapshot, and leaves NO_KEY as it is.
        multiplier = np.uint64(xxh3_64_intdigest(snapshot) | 1 if per_snapshot else 1)
        for position in range(0, len(document_keys), longest):
            yield _KeySlice(row, position, document_keys[position : position + longest] * multiplier)


def _write_run(slices: list[_KeySlice], document_ranks: np.ndarray, out: Path) -> None:
    rows, positions, keys = zip(*slices, strict=True)
    counts = list(map(len, keys))
    slice_starts = np.cumsum(counts) - counts
    run = np.zeros(sum(counts), OCCURRENCE)
    run["key"] = np.concatenate(keys)
    run["row"] = np.repeat(rows, counts)
    run["position"] = np.arange(len(run)) - np.repeat(slice_starts - positions, counts)
    run["rank"] = document_ranks[run["row"]]
    order = np.argsort(run["key"])
    order = order[run["key"][order] != NO_KEY]
    name = f"from-row-{rows[0]}-key-{positions[0]}" if positions[0] else f"from-row-{rows[0]}"
    np.save(out / f"{name}.npy", run[order])


def find_matches(shards: Sequence[Path], part: int, parts: int, out: Path) -> int:
    """Write every occurrence of a key but its first to the folder `out`, and return how many there are.

    It covers range number `part` of `parts` equal ranges of keys, in as many passes as memory requires.
    """
    runs = [(shard, path) for shard, folder in enumerate(shards) for path in sorted(folder.glob("*.npy"))]
    all_keys = sum(len(np.load(path, mmap_mode="r")) for _, path in runs)
    passes = math.ceil(all_keys / parts / KEYS_AT_ONCE)
    index = []
    written = 0
    with (out / MATCHES_FILE).open("wb") as file:
        for step in range(part * passes, (part + 1) * passes):
            low = 2**64 * step // (parts * passes)
            high = 2**64 * (step + 1) // (parts * passes)
            for shard, matches in _matches_between(low, high, runs):
                file.write(matches.tobytes())
                index.append((shard, written, len(matches)))
                written += len(matches)
    np.save(out / INDEX_FILE, np.array(index, np.int64).reshape(-1, 3))
    return written


def _matches_between(low: int, high: int, runs: Sequence[tuple[int, Path]]) -> Iterator[tuple[int, np.ndarray]]:
    """For each run that repeats a key from `low` up to `high`: its shard, and those matches."""
    # Thinning each run first bounds the memory, however often one key occurs.
    thinned = (_first_occurrences(_read_between(low, high, shard, path)) for shard, path in runs)
    firsts = _first_occurrences(np.concatenate(list(thinned)))
    first_keys = np.ascontiguousarray(firsts["key"])
    for shard, path in runs:
        occurrences = _read_between(low, high, shard, path)
        first = firsts[first_keys.searchsorted(occurrences["key"])]
        columns = [occurrences["shard"], occurrences["row"], occurrences["position"], first["shard"], first["row"]]
        matches = np.rec.fromarrays(columns, MATCH)[occurrences != first]
        if len(matches):
            yield shard, matches


def _read_between(low: int, high: int, shard: int, path: Path) -> np.ndarray:
    """A run's occurrences of the keys from `low` up to `high`. A run does not store its shard, so that is filled in."""
    run = np.load(path, mmap_mode="r")
    start = bisect_left(run["key"], low, key=int)
    stop = bisect_left(run["key"], high, key=int)
    occurrences = np.array(run[start:stop])
    occurrences["shard"] = shard
    return occurrences


def _first_occurrences(occurrences: np.ndarray) -> np.ndarray:
    """The first occurrence of each key, sorted by key."""
    # lexsort sorts by its last column first.
    order = np.lexsort([occurrences[name] for name in reversed(OCCURRENCE.names or ())])
    _, first_of_key = np.unique(occurrences["key"][order], return_index=True)
    return occurrences[order[first_of_key]]


def all_matches(folders: Sequence[Path]) -> Iterator[np.ndarray]:
    """Every match that `find_matches` wrote to the folders, a batch at a time."""
    # A match names two documents.
    bytes_at_once = KEYS_AT_ONCE // 2 * MATCH.itemsize
    for folder in folders:
        with (folder / MATCHES_FILE).open("rb") as file:
            while batch := file.read(bytes_at_once):
                yield np.frombuffer(batch, MATCH)


def matches_in(shard: int, folders: Sequence[Path]) -> Iterator[np.ndarray]:
    """The matches whose repeat lies in one shard, a block at a time."""
    for folder in folders:
        index = np.load(folder / INDEX_FILE)
        for _, start, count in index[index[:, 0] == shard]:
            yield np.fromfile(folder / MATCHES_FILE, MATCH, count, offset=start * MATCH.itemsize)
