"""Joins matched documents into transitive clusters, of which the document of lowest rank stays.

`write_clusters` does it in one process, with its records on disk. Each of its steps can also take a part of the crawl.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_pipeline.dedup.components import PAIR, edges_between, roots_of
from data_pipeline.dedup.matches import all_matches, ranks
from data_pipeline.spill import (
    Batches,
    Lookup,
    Sorted,
    in_batches,
    lowest_in_groups,
    places_of,
    records_of,
    reduce_groups,
    scratch_in,
    shards_and_rows,
    sort,
)
from data_pipeline.tables import count_rows, write_columns

# A document of a cluster, keyed on the cluster's root. `size` is how many documents the record stands for.
MEMBER = np.dtype([("key", "<u8"), ("rank", "<u8"), ("place", "<u8"), ("size", "<i8")])
# What is written for it, keyed on its place.
OUTCOME = np.dtype([("key", "<u8"), ("size", "<i8"), ("duplicate", "?")])


class Place(NamedTuple):
    """Where a document is."""

    shard: int
    row: int


def write_clusters(documents: Sequence[Path], matches: Sequence[Path], outs: Sequence[Path]) -> int:
    """Write `duplicate` and `cluster_size` for each shard, and return how many duplicates there are."""
    tables = dict(enumerate(documents))
    with scratch_in(outs[0].parent) as scratch:
        roots = roots_of(sort(edges_of(matches), PAIR, scratch), scratch)
        members = sort(members_in(tables, roots), MEMBER, scratch)
        return write_outcomes(tables, sort(outcomes_of(members), OUTCOME, scratch), outs)


def edges_of(matches: Sequence[Path]) -> Iterator[np.ndarray]:
    for batch in all_matches(matches):
        yield edges_between(*_places_in(batch))


def _places_in(matches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the matches' repeats, and those of their first occurrences."""
    return places_of(matches["shard"], matches["row"]), places_of(matches["first_shard"], matches["first_row"])


def members_in(documents: Mapping[int, Path], roots: Batches) -> Iterator[np.ndarray]:
    """The documents of these shards that are in a cluster. `documents` has each shard's table, by its number."""
    lookup = Lookup(roots, PAIR)
    for shard, table in documents.items():
        document_ranks = ranks(table)
        for rows in in_batches(np.arange(len(document_ranks))):
            places = places_of(shard, rows)
            found, is_member = lookup.find(places)
            yield records_of(MEMBER, key=found["value"], rank=document_ranks[rows], place=places, size=1)[is_member]


def outcomes_of(members: Sorted) -> Iterator[np.ndarray]:
    def first_with_size(batch: np.ndarray, starts: np.ndarray) -> np.ndarray:
        firsts = batch.take(lowest_in_groups(starts, batch["rank"], batch["place"]))
        firsts["size"] = np.add.reduceat(batch["size"], starts)
        return firsts

    clusters = Lookup(reduce_groups(members, first_with_size), MEMBER)
    for batch in members:
        firsts, _ = clusters.find(batch["key"])
        yield records_of(OUTCOME, key=batch["place"], size=firsts["size"], duplicate=batch["place"] != firsts["place"])


def write_outcomes(documents: Mapping[int, Path], outcomes: Batches, outs: Sequence[Path]) -> int:
    """Write each shard's table, and return how many duplicates there are."""
    lookup = Lookup(outcomes, OUTCOME)
    duplicates = 0
    for (shard, table), out in zip(documents.items(), outs, strict=True):
        is_duplicate = np.zeros(count_rows(table), bool)
        sizes = np.ones(len(is_duplicate), np.int64)
        for rows in in_batches(np.arange(len(sizes))):
            found, is_member = lookup.find(places_of(shard, rows))
            is_duplicate[rows[is_member]] = found["duplicate"][is_member]
            sizes[rows[is_member]] = found["size"][is_member]
        write_columns(out, duplicate=is_duplicate, cluster_size=sizes)
        duplicates += int(is_duplicate.sum())
    return duplicates


def kept_copy_of(document: Place, matches: Sequence[Path], is_duplicate: Callable[[Place], bool]) -> Place | None:
    """The one member of the document's cluster that is no duplicate, or None if that is the document itself.

    It need not match the document directly, so the search spreads through the cluster, reading all matches each time.
    """
    if not is_duplicate(document):
        return None
    reached = frontier = places_of(document.shard, np.array([document.row]))
    while len(frontier):
        neighbours = []
        for batch in all_matches(matches):
            repeats, firsts = _places_in(batch)
            neighbours += [firsts[np.isin(repeats, frontier)], repeats[np.isin(firsts, frontier)]]
        frontier = np.setdiff1d(np.concatenate(neighbours), reached)
        reached = np.union1d(reached, frontier)
        shards, rows = shards_and_rows(frontier)
        for member in map(Place, shards.tolist(), rows.tolist()):
            if not is_duplicate(member):
                return member
    raise ValueError("the matches are not those that the clusters were made from")
