"""Finds equal keys across shards. Keys wait on disk in sorted runs, and one range of them is in memory at a time."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from data_pipeline.dedup.keys import NO_KEY
from data_pipeline.select import read_kept
from data_pipeline.tables import hash_ids, iter_column

KEYS_AT_ONCE = 2_000_000
OCCURRENCE = np.dtype([("key", "<u8"), ("rank", "<u8"), ("shard", "<u4"), ("row", "<u4"), ("position", "<u4")])
MATCH = np.dtype([(name, "<u4") for name in ("shard", "row", "position", "first_shard", "first_row")])
MATCHES, INDEX = "matches.bin", "index.npy"


def ranks(documents: Path) -> np.ndarray:
    """Of equal documents the lowest rank stays: the newest snapshot, then the lowest hash of an id."""
    ages = np.fromiter(map(_age, iter_column(documents, "dump")), np.uint64)
    return ages << np.uint64(48) | hash_ids(documents) >> np.uint64(16)


@cache
def _age(snapshot: str) -> int:
    """Weeks before a far-off date. A snapshot with no year in its name is the oldest."""
    date = re.search(r"20(\d\d)(?:-(\d\d)(?!\d))?", snapshot)
    return 2**16 - 1 - (1 + int(date[1]) * 100 + int(date[2] or 0) if date else 0)


def sort_keys(documents: Path, keys: Path, mask: Path, per_snapshot: bool, out: Path) -> None:
    """Write the keys of the documents that `mask` keeps into the folder `out`."""
    document_ranks, waiting = ranks(documents), 0
    rows: list[int] = []
    parts: list[np.ndarray] = []

    def write_run() -> None:
        counts = [len(part) for part in parts]
        run = np.zeros(sum(counts), OCCURRENCE)
        run["key"], run["row"] = np.concatenate(parts), np.repeat(rows, counts)
        run["position"] = np.arange(len(run)) - np.repeat(np.cumsum(counts) - counts, counts)
        run["rank"] = document_ranks[run["row"]]
        order = np.argsort(run["key"])
        np.save(out / f"from-row-{rows[0]}.npy", run[order[run["key"][order] != NO_KEY]])

    columns = zip(read_kept(mask), iter_column(documents, "dump"), iter_column(keys, "keys"), strict=True)
    for row, (is_kept, snapshot, packed) in enumerate(columns):
        if is_kept and packed:
            part = np.frombuffer(packed, np.uint64)
            rows.append(row)
            parts.append(part * np.uint64(xxh3_64_intdigest(snapshot) | 1) if per_snapshot else part)
            if (waiting := waiting + len(part)) >= KEYS_AT_ONCE:
                write_run()
                rows, parts, waiting = [], [], 0
    if rows:
        write_run()


def find_matches(shards: Sequence[Path], part: int, parts: int, out: Path) -> int:
    """In one of `parts` equal ranges of keys, write every occurrence but a key's first to the folder `out`."""
    runs = [(shard, path) for shard, folder in enumerate(shards) for path in sorted(folder.glob("*.npy"))]
    passes = math.ceil(sum(len(np.load(path, "r")) for _, path in runs) / parts / KEYS_AT_ONCE)
    index, written = [], 0
    with (out / MATCHES).open("wb") as file:
        for step in range(part * passes, (part + 1) * passes):
            bounds = [2**64 * edge // (parts * passes) for edge in (step, step + 1)]
            # Thinning each run first bounds the memory, however often one key occurs.
            firsts = _firsts(np.concatenate([_firsts(_read_range(*run, bounds)) for run in runs]))
            first_keys = np.ascontiguousarray(firsts["key"])
            for shard, path in runs:
                found = _read_range(shard, path, bounds)
                first = firsts[first_keys.searchsorted(found["key"])]
                columns = [found["shard"], found["row"], found["position"], first["shard"], first["row"]]
                if len(matches := np.rec.fromarrays(columns, MATCH)[found != first]):
                    file.write(matches.tobytes())
                    index.append((shard, written, len(matches)))
                    written += len(matches)
    np.save(out / INDEX, np.array(index, np.int64).reshape(-1, 3))
    return written


def _read_range(shard: int, path: Path, bounds: list[int]) -> np.ndarray:
    run = np.load(path, "r")
    start, stop = (bisect_left(run["key"], bound, key=int) for bound in bounds)
    found = np.array(run[start:stop])
    found["shard"] = shard
    return found


def _firsts(found: np.ndarray) -> np.ndarray:
    order = np.lexsort([found[name] for name in reversed(OCCURRENCE.names or ())])
    return found[order[np.unique(found["key"][order], return_index=True)[1]]]


def all_matches(folders: Sequence[Path]) -> Iterator[np.ndarray]:
    for folder in folders:
        with (folder / MATCHES).open("rb") as file:
            while batch := file.read(KEYS_AT_ONCE // 2 * MATCH.itemsize):
                yield np.frombuffer(batch, MATCH)


def matches_in(shard: int, folders: Sequence[Path]) -> Iterator[np.ndarray]:
    for folder in folders:
        index = np.load(folder / INDEX)
        for _, start, count in index[index[:, 0] == shard]:
            yield np.fromfile(folder / MATCHES, MATCH, count, offset=start * MATCH.itemsize)
