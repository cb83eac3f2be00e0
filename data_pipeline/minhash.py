"""Near-duplicate removal: MinHash signatures per document, then transitive clusters across shards."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex
import xxhash
from datatrove.utils.text import PUNCTUATION_TRANS

from data_pipeline import DataError
from data_pipeline.select import read_kept
from data_pipeline.tables import hash_ids, read_column, write_columns

NUMBER = re.compile(r"\d+(?:[.,]\d+)?")
ACCENTS = regex.compile(r"\p{Mn}+")
SHINGLES_AT_ONCE = 4096


class Signature(NamedTuple):
    """One 64-bit hash for each band. Empty for a document with fewer words than a shingle."""

    bands: bytes


def signature(text: str, ngram: int = 5, bands: int = 14, band_size: int = 8) -> Signature:
    if min(ngram, bands, band_size) < 1:
        raise DataError("MinHash needs ngram, bands and band_size of at least 1.")
    words = normalise(text).split()
    shingles = (" ".join(words[start : start + ngram]) for start in range(len(words) - ngram + 1))
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, shingles), np.uint64)
    if not len(hashes):
        return Signature(b"")
    multipliers, offsets = _permutations(bands * band_size)
    blocks = (hashes[start : start + SHINGLES_AT_ONCE, None] for start in range(0, len(hashes), SHINGLES_AT_ONCE))
    minima = np.min([(block * multipliers + offsets).min(axis=0) for block in blocks], axis=0)
    return Signature(b"".join(xxhash.xxh3_64_digest(band.tobytes()) for band in minima.reshape(bands, -1)))


def normalise(text: str) -> str:
    """Lower case, every number as 0, and no punctuation or accents."""
    text = NUMBER.sub("0", text.lower()).translate(PUNCTUATION_TRANS)
    return ACCENTS.sub("", unicodedata.normalize("NFD", text))


@cache
def _permutations(count: int) -> tuple[np.ndarray, np.ndarray]:
    """With an odd multiplier, x -> multiplier * x + offset permutes the 64-bit integers."""
    numbers = np.array([xxhash.xxh3_64_intdigest(f"minhash {index}") for index in range(2 * count)], np.uint64)
    return numbers[:count] | np.uint64(1), numbers[count:]


def mark_duplicates(
    documents: Sequence[Path],
    signatures: Sequence[Path],
    masks: Sequence[Path],
    per_snapshot: bool,
    outs: Sequence[Path],
) -> int:
    """Write `duplicate` and `cluster_size` for each shard, and return how many duplicates there are.

    Only documents that the masks keep take part. A cluster's survivor is from its newest snapshot, and has the
    lowest hash of its id there.
    """
    band_hashes = np.concatenate([read_column(path, "bands") for path in signatures])
    candidates = [read_kept(mask) for mask in masks]
    rows = np.flatnonzero(np.concatenate(candidates) & band_hashes.astype(bool))
    duplicate, cluster_size = np.zeros(len(band_hashes), bool), np.ones(len(band_hashes), np.int64)
    if len(rows):
        dumps = np.concatenate([read_column(path, "dump") for path in documents])[rows]
        snapshots = np.unique(dumps, return_inverse=True)[1]
        bands = np.frombuffer(b"".join(band_hashes[rows]), np.uint64).reshape(len(rows), -1)
        clusters = _clusters(bands, snapshots if per_snapshot else np.zeros_like(snapshots))

        id_hashes = np.concatenate([hash_ids(path) for path in documents])[rows]
        preference = np.lexsort((id_hashes, -snapshots))
        survivors = preference[np.unique(clusters[preference], return_index=True)[1]]
        duplicate[np.delete(rows, survivors)] = True
        cluster_size[rows] = np.bincount(clusters)[clusters]

    start = 0
    for shard, out in zip(candidates, outs, strict=True):
        part = slice(start, start := start + len(shard))
        write_columns(out, duplicate=duplicate[part], cluster_size=cluster_size[part])
    return int(duplicate.sum())


def _clusters(bands: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Label the documents so that two in one group that share a band, directly or through others, match."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    pairs = []
    for band in bands.T:
        order = np.lexsort((band, groups))
        left, right = order[:-1], order[1:]
        same = (band[left] == band[right]) & (groups[left] == groups[right])
        pairs.append(np.stack([left[same], right[same]]))
    left, right = np.concatenate(pairs, axis=1)
    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(len(bands), len(bands)))
    return connected_components(graph, directed=False)[1]
