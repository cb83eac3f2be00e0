"""Joins matched documents into transitive clusters, with a union-find whose arrays are files."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np

from data_pipeline.dedup.matches import all_matches, ranks
from data_pipeline.tables import count_rows, write_columns


class Place(NamedTuple):
    """Where a document is."""

    shard: int
    row: int


def write_clusters(documents: Sequence[Path], matches: Sequence[Path], outs: Sequence[Path]) -> int:
    """Write `duplicate` and `cluster_size` for each shard, and return how many duplicates there are."""
    # Documents are numbered through all shards, and starts[shard] is the number of a shard's first.
    starts = np.cumsum([0, *map(count_rows, documents)])
    with TemporaryFile(dir=outs[0].parent) as file:
        forest = _Forest(file, documents=starts[-1])
        for table, (start, stop) in zip(documents, pairwise(starts), strict=True):
            forest.add(start, stop, ranks(table))

        for batch in all_matches(matches):
            repeats = starts[batch["shard"]] + batch["row"]
            firsts = starts[batch["first_shard"]] + batch["first_row"]
            forest.join(repeats, firsts)

        duplicates = 0
        for out, (start, stop) in zip(outs, pairwise(starts), strict=True):
            numbers = np.arange(start, stop)
            roots = forest.roots(numbers)
            is_duplicate = roots != numbers
            write_columns(out, duplicate=is_duplicate, cluster_size=np.asarray(forest.size[roots]))
            duplicates += int(is_duplicate.sum())
    return duplicates


def kept_copy_of(document: Place, matches: Sequence[Path], is_duplicate: Callable[[Place], bool]) -> Place | None:
    """The one member of the document's cluster that is no duplicate, or None if that is the document itself.

    It need not match the document directly, so the search spreads through the cluster, reading all matches each time.
    """
    if not is_duplicate(document):
        return None
    # A place is packed into one number, with the shard in the upper half.
    reached = frontier = np.array([document.shard << 32 | document.row])
    while len(frontier):
        neighbours = []
        for batch in all_matches(matches):
            repeats = batch["shard"].astype(np.int64) << 32 | batch["row"]
            firsts = batch["first_shard"].astype(np.int64) << 32 | batch["first_row"]
            neighbours += [firsts[np.isin(repeats, frontier)], repeats[np.isin(firsts, frontier)]]
        frontier = np.setdiff1d(np.concatenate(neighbours), reached)
        reached = np.union1d(reached, frontier)
        for number in frontier.tolist():
            member = Place(*divmod(number, 2**32))
            if not is_duplicate(member):
                return member
    raise ValueError("the matches are not those that the clusters were made from")


class _Forest:
    """A union-find over documents. A cluster's root is its document of lowest rank, and holds the cluster's size."""

    def __init__(self, file: IO[bytes], documents: int) -> None:
        # An empty file cannot be mapped.
        arrays = np.memmap(file, np.int64, "w+", shape=(3, max(1, documents)))
        self.parent = arrays[0]
        self.size = arrays[1]
        self.rank = arrays[2].view(np.uint64)

    def add(self, start: int, stop: int, document_ranks: np.ndarray) -> None:
        """Make each document from `start` up to `stop` a cluster of one."""
        self.parent[start:stop] = np.arange(start, stop)
        self.size[start:stop] = 1
        self.rank[start:stop] = document_ranks

    def roots(self, documents: np.ndarray) -> np.ndarray:
        """Each document's root. It becomes the document's parent, so that the next search is short."""
        roots = np.asarray(self.parent[documents])
        while True:
            parents = np.asarray(self.parent[roots])
            if (parents == roots).all():
                break
            roots = parents
        self.parent[documents] = roots
        return roots

    def join(self, left: np.ndarray, right: np.ndarray) -> None:
        """Merge the cluster of each document in `left` with that of its partner in `right`."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        # A small graph, whose nodes are just the roots that these pairs touch.
        old_roots, nodes = np.unique(self.roots(np.concatenate([left, right])), return_inverse=True)
        left_nodes, right_nodes = nodes.reshape(2, -1)
        shape = (len(old_roots), len(old_roots))
        links = coo_array((np.ones(len(left), bool), (left_nodes, right_nodes)), shape=shape)
        _, clusters = connected_components(links, directed=False)

        by_rank = np.argsort(self.rank[old_roots], kind="stable")
        _, first_of_cluster = np.unique(clusters[by_rank], return_index=True)
        new_roots = old_roots[by_rank[first_of_cluster]]
        self.size[new_roots] = np.bincount(clusters, weights=self.size[old_roots])
        self.parent[old_roots] = new_roots[clusters]
