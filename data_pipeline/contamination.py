"""The runs of words that documents share with benchmark items, ignoring punctuation and letter case.

The index is a .npy file of two rows: the sorted hashes of the items' n-grams, and the number of each one's item.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize

import numpy as np
import regex
from xxhash import xxh3_64_intdigest

from data_pipeline.ngrams import ngram_hashes

# Chinese and Japanese have no spaces, so each of their characters is a word.
WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--[_\p{Han}\p{Hiragana}\p{Katakana}]]+", regex.V1)
ASCII_MARKS_AS_SPACE = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))
# A prompt adds these, and a page that quotes an item may or may not.
PROMPT_LABELS = re.compile(r"\b(?:Question|Answer):")


def word_ngrams(text: str, n: int) -> np.ndarray:
    """The hash of each run of `n` words."""
    # Splitting bytes first leaves the slower pattern few chunks.
    chunks = normalize("NFKC", text).casefold().encode().translate(ASCII_MARKS_AS_SPACE).split()
    if not text.isascii():
        chunks = [word for chunk in chunks for word in ((chunk,) if chunk.isascii() else _words(chunk))]
    return ngram_hashes(np.fromiter(map(xxh3_64_intdigest, chunks), np.uint64, len(chunks)), n)


@lru_cache(maxsize=50_000)
def _words(chunk: bytes) -> tuple[bytes, ...]:
    return tuple(word.encode() for word in WORD.findall(chunk.decode()))


def write_index(items: Sequence[str], n: int, out: Path) -> int:
    """Write the index of the items, and return how many of them are long enough to have an n-gram."""
    ngrams = [np.union1d(word_ngrams(item, n), word_ngrams(PROMPT_LABELS.sub(" ", item), n)) for item in items]
    counts = list(map(len, ngrams))
    hashes = np.concatenate(ngrams)
    item_numbers = np.repeat(np.arange(len(items), dtype=np.uint64), counts)
    np.save(out, np.stack([hashes, item_numbers]).take(hashes.argsort(kind="stable"), axis=1))
    return sum(count > 0 for count in counts)


def find_shared(texts: Iterable[str], index: Path, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each document's count of distinct shared n-grams, and the (document, item) pairs that share any."""
    hashes, item_numbers = np.asarray(np.load(index, mmap_mode="r"))
    counts = []
    pairs: list[tuple[int, int]] = []
    for row, text in enumerate(texts):
        shared = _shared_ngrams(text, hashes, n)
        counts.append(len(shared))
        # Several items may have the same n-gram.
        spans = map(slice, hashes.searchsorted(shared), hashes.searchsorted(shared, "right"))
        items = {item for span in spans for item in item_numbers[span].tolist()}
        pairs += [(row, item) for item in sorted(items)]
    return np.array(counts, float), np.array(pairs, np.int64).reshape(-1, 2)


def _shared_ngrams(text: str, indexed: np.ndarray, n: int) -> np.ndarray:
    """The distinct n-grams of the text that are among the sorted hashes `indexed`."""
    if not len(indexed):
        return indexed
    # Searching for sorted values is faster.
    ngrams = np.sort(word_ngrams(text, n))
    nearest = indexed.take(indexed.searchsorted(ngrams), mode="clip")
    return np.unique(ngrams[nearest == ngrams])
