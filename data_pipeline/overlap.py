"""How much of a protected passage a document holds, whatever its spacing, punctuation, accents and letter case."""

import re
import string
from collections.abc import Iterator, Sequence
from unicodedata import normalize

import numpy as np

from data_pipeline.ngrams import MULTIPLIER, HashScreen, lengthen
from data_pipeline.pieces import ANYWHERE, pieces

# About thirteen English words. Counting bytes also serves scripts without spaces.
WINDOW_BYTES = 64
# A longer passage counts as this long, or it could leak in pieces.
MOST_WINDOWS = 1000
ASCII_IGNORED = (string.whitespace + string.punctuation).encode()
OTHERS_IGNORED = re.compile(r"\W+")


def window_hashes(text: str) -> np.ndarray:
    """A hash of each run of `WINDOW_BYTES` bytes among the text's letters and digits."""
    return np.concatenate(list(_window_batches(text)))


def _window_batches(text: str) -> Iterator[np.ndarray]:
    letters = b""
    for piece in pieces(text, ANYWHERE):
        # A window may begin in the piece before.
        letters = letters[-(WINDOW_BYTES - 1) :] + _letters(piece)
        hashes = np.frombuffer(letters, np.uint8).astype(np.uint64)
        # Each step joins two neighbouring windows into one of twice the length.
        length = 1
        while length < WINDOW_BYTES:
            hashes = lengthen(hashes[:-length], hashes[length:])
            length *= 2
        yield hashes * MULTIPLIER


def _letters(text: str) -> bytes:
    # Removing ASCII's marks first leaves the slower pattern few matches.
    content = normalize("NFKD", text).casefold().encode().translate(None, ASCII_IGNORED).decode()
    return OTHERS_IGNORED.sub("", content).encode()


class Passages:
    """An index of the passages that training must not see."""

    def __init__(self, texts: Sequence[str]) -> None:
        # A window belongs to the shortest passage that has it, so one that lies within another is still found.
        windows = sorted(map(window_hashes, texts), key=len)
        passage_numbers = np.repeat(np.arange(len(texts), dtype=np.int32), list(map(len, windows)))
        hashes = np.concatenate(windows)
        del windows
        hashes, first = np.unique(hashes, return_index=True)
        self.screen = HashScreen(hashes)
        self.passage_of_window = passage_numbers[first]
        self.window_counts = np.minimum(np.bincount(self.passage_of_window), MOST_WINDOWS)

    def largest_share_in(self, text: str) -> float:
        """The largest share of any one passage's windows that the text holds."""
        shared = self.screen.find(_window_batches(text))
        passages, shared_counts = np.unique(self.passage_of_window[shared], return_counts=True)
        shares = shared_counts / self.window_counts[passages]
        return min(1.0, float(shares.max(initial=0)))
