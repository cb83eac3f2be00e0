"""Joins matched documents into transitive clusters, with a union-find whose arrays are files."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from data_pipeline.dedup.matches import all_matches, ranks
from data_pipeline.tables import count_rows, write_columns


def write_clusters(documents: Sequence[Path], matches: Sequence[Path], outs: Sequence[Path]) -> int:
    """Write `duplicate` and `cluster_size` for each shard, and return how many duplicates there are."""
    starts = np.cumsum([0, *map(count_rows, documents)])
    with TemporaryFile(dir=outs[0].parent) as file:
        parent, size, rank = np.memmap(file, np.int64, "w+", shape=(3, max(1, starts[-1])))
        rank = rank.view(np.uint64)
        for table, start, stop in zip(documents, starts, starts[1:], strict=False):
            parent[start:stop], size[start:stop], rank[start:stop] = np.arange(start, stop), 1, ranks(table)

        for batch in all_matches(matches):
            ends = [starts[batch["shard"]] + batch["row"], starts[batch["first_shard"]] + batch["first_row"]]
            _join(parent, size, rank, _roots(parent, np.concatenate(ends)))

        duplicates = 0
        for out, start, stop in zip(outs, starts, starts[1:], strict=False):
            roots = _roots(parent, own := np.arange(start, stop))
            write_columns(out, duplicate=roots != own, cluster_size=np.asarray(size[roots]))
            duplicates += int((roots != own).sum())
    return duplicates


def _roots(parent: np.ndarray, documents: np.ndarray) -> np.ndarray:
    roots = np.asarray(parent[documents])
    while ((higher := np.asarray(parent[roots])) != roots).any():
        roots = higher
    parent[documents] = roots
    return roots


def _join(parent: np.ndarray, size: np.ndarray, rank: np.ndarray, ends: np.ndarray) -> None:
    """Link each root in the first half of `ends` to its partner in the second. The lowest rank stays a root."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    members, labels = np.unique(ends, return_inverse=True)
    links = coo_array((np.ones(len(ends) // 2, bool), tuple(labels.reshape(2, -1))), shape=(len(members),) * 2)
    _, cluster = connected_components(links, directed=False)
    by_rank = np.argsort(rank[members], kind="stable")
    survivors = members[by_rank[np.unique(cluster[by_rank], return_index=True)[1]]]
    size[survivors] = np.bincount(cluster, size[members])
    parent[members] = survivors[cluster]
