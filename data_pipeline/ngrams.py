"""Hashes of runs of words or lines, and looking for them among many others."""

from collections.abc import Iterable

import numpy as np

# 2^64 over the golden ratio: an odd number whose multiples spread evenly.
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
SCREEN_BITS = 24


def lengthen(ngrams: np.ndarray, following: np.ndarray) -> np.ndarray:
    """The hashes of n-grams, each with one more item after it."""
    return (ngrams ^ (ngrams >> np.uint64(29))) * MULTIPLIER + following


def ngram_hashes(items: np.ndarray, n: int) -> np.ndarray:
    """From the hashes of some items, a hash for each run of `n` of them. Fewer than `n` items give none."""
    hashes = items
    for length in range(1, n):
        hashes = lengthen(hashes[:-1], items[length:])
    return hashes


class HashScreen:
    """Finds hashes among sorted ones. A table of their top bits spares nearly every miss a binary search."""

    def __init__(self, sorted_hashes: np.ndarray) -> None:
        self.hashes = sorted_hashes
        self.has_top_bits = np.zeros(2**SCREEN_BITS, bool)
        self.has_top_bits[_top_bits(sorted_hashes)] = True

    def find(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """The first position of each of the sorted hashes that is in any of the batches, in rising order."""
        positions = np.empty(0, np.int64)
        for batch in batches:
            # Searching for sorted values is faster.
            candidates = np.sort(batch[self.has_top_bits[_top_bits(batch)]])
            if len(candidates):
                nearest = self.hashes.searchsorted(candidates)
                hits = nearest[self.hashes.take(nearest, mode="clip") == candidates]
                if len(hits):
                    positions = np.union1d(positions, hits)
        return positions


def _top_bits(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - SCREEN_BITS)).view(np.int64)
