"""Hashes of runs of words or lines."""

import numpy as np

# 2^64 over the golden ratio: an odd number whose multiples spread evenly.
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def lengthen(ngrams: np.ndarray, following: np.ndarray) -> np.ndarray:
    """The hashes of n-grams, each with one more item after it."""
    return (ngrams ^ (ngrams >> np.uint64(29))) * MULTIPLIER + following


def ngram_hashes(items: np.ndarray, n: int) -> np.ndarray:
    """From the hashes of some items, a hash for each run of `n` of them. Fewer than `n` items give none."""
    hashes = items
    for length in range(1, n):
        hashes = lengthen(hashes[:-1], items[length:])
    return hashes
