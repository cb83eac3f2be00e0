"""How much of a protected passage a document holds, whatever its spacing, punctuation, accents and letter case."""

import re
import string
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np

from data_pipeline.ngrams import MULTIPLIER, lengthen

# About thirteen English words. Counting bytes also serves scripts without spaces.
WINDOW_BYTES = 64
# A longer passage counts as this long, or it could leak in pieces.
MOST_WINDOWS = 1000
ASCII_IGNORED = (string.whitespace + string.punctuation).encode()
OTHERS_IGNORED = re.compile(r"\W+")
# The top bits of a hash, which index a table of the passages' windows.
SCREEN_BITS = 24


def window_hashes(text: str) -> np.ndarray:
    """A hash of each run of `WINDOW_BYTES` bytes among the text's letters and digits."""
    # Removing ASCII's marks first leaves the slower pattern few matches.
    letters = normalize("NFKD", text).casefold().encode().translate(None, ASCII_IGNORED).decode()
    hashes = np.frombuffer(OTHERS_IGNORED.sub("", letters).encode(), np.uint8).astype(np.uint64)
    # Each step joins two neighbouring windows into one of twice the length.
    length = 1
    while length < WINDOW_BYTES:
        hashes = lengthen(hashes[:-length], hashes[length:])
        length *= 2
    return hashes * MULTIPLIER


class Passages:
    """An index of the passages that training must not see."""

    def __init__(self, texts: Sequence[str]) -> None:
        # A window belongs to the shortest passage that has it, so one that lies within another is still found.
        windows = sorted(map(window_hashes, texts), key=len)
        self.hashes, first = np.unique(np.concatenate(windows), return_index=True)
        self.passage_of_window = np.repeat(np.arange(len(texts)), list(map(len, windows)))[first]
        self.window_counts = np.minimum(np.bincount(self.passage_of_window), MOST_WINDOWS)
        # Spares nearly every window a binary search.
        self.screen = np.zeros(2**SCREEN_BITS, bool)
        self.screen[_top_bits(self.hashes)] = True

    def largest_share_in(self, text: str) -> float:
        """The largest share of any one passage's windows that the text holds."""
        hashes = window_hashes(text)
        candidates = np.unique(hashes[self.screen[_top_bits(hashes)]])
        positions = np.searchsorted(self.hashes, candidates) % len(self.hashes)
        shared = positions[self.hashes[positions] == candidates]
        passages, shared_counts = np.unique(self.passage_of_window[shared], return_counts=True)
        shares = shared_counts / self.window_counts[passages]
        return min(1.0, float(shares.max(initial=0)))


def _top_bits(hashes: np.ndarray) -> np.ndarray:
    return hashes >> np.uint64(64 - SCREEN_BITS)
