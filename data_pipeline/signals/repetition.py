"""Gopher's measures of repetition within a document."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from data_pipeline.ngrams import lengthen
from data_pipeline.signals.ratios import ratio, repeated_characters
from data_pipeline.words import split_words

PARAGRAPH_BREAK = re.compile(r"\n\n+")
LINE_BREAK = re.compile(r"\n\n*")
# Up to this length, only the commonest n-gram counts. Above it, every repeated one does.
LONGEST_TOP_NGRAM = 4
LONGEST_NGRAM = 10


class Repetition(NamedTuple):
    """`repeated_paragraphs` and `repeated_lines` are shares of those. The rest are shares of the characters."""

    repeated_paragraphs: float
    repeated_paragraph_characters: float
    repeated_lines: float
    repeated_line_characters: float
    top_2gram: float
    top_3gram: float
    top_4gram: float
    repeated_5grams: float
    repeated_6grams: float
    repeated_7grams: float
    repeated_8grams: float
    repeated_9grams: float
    repeated_10grams: float


def repetition(text: str, language: str | None = None) -> Repetition:
    """The signals behind Gopher's repetition filter."""
    shares = []
    for pieces in (PARAGRAPH_BREAK.split(text.strip()), LINE_BREAK.split(text)):
        shares.append(ratio(len(pieces) - len(set(pieces)), len(pieces)))
        shares.append(ratio(repeated_characters(pieces), len(text)))
    for characters in _ngram_characters(split_words(text, language)):
        shares.append(ratio(characters, len(text)))
    return Repetition(*shares)


def _ngram_characters(words: np.ndarray) -> Iterator[int]:
    """For each n from 2 to 10, the characters that Gopher counts as repeated in n-grams."""
    word_hashes = words["hash"]
    # offsets[i] is the number of characters in the words before word i.
    offsets = np.concatenate([[0], np.cumsum(words["length"], dtype=np.int64)])
    # The n-grams that are still followed: each one's first word, and its hash.
    starts = np.arange(len(words))
    ngrams = word_hashes
    for n in range(2, LONGEST_NGRAM + 1):
        starts = starts[: starts.searchsorted(len(words) - n, "right")]
        ngrams = lengthen(ngrams[: len(starts)], word_hashes[starts + n - 1])
        counts = _occurrences(ngrams)
        # Only an n-gram that repeats can start a longer one that does.
        repeats = counts > 1
        starts, ngrams, counts = starts[repeats], ngrams[repeats], counts[repeats]
        if n <= LONGEST_TOP_NGRAM:
            yield _top_ngram_characters(starts, counts, n, offsets)
        else:
            yield _repeated_ngram_characters(starts, ngrams, n, offsets)


def _occurrences(values: np.ndarray) -> np.ndarray:
    """For each position, how often its value occurs in all of `values`."""
    order = values.argsort()
    ordered = values[order]
    # Equal values get the same group number.
    groups = np.zeros(len(values), np.int64)
    np.cumsum(ordered[1:] != ordered[:-1], out=groups[1:])
    counts = np.empty_like(groups)
    counts[order] = np.bincount(groups)[groups]
    return counts


def _top_ngram_characters(starts: np.ndarray, counts: np.ndarray, n: int, offsets: np.ndarray) -> int:
    """Characters in all occurrences of the commonest n-gram. Among equals, the first in the text counts."""
    if len(offsets) <= n:
        return 0
    start, count = (starts[counts.argmax()], counts.max()) if len(starts) else (0, 1)
    spaces = n - 1
    return int((offsets[start + n] - offsets[start] + spaces) * count)


def _repeated_ngram_characters(starts: np.ndarray, ngrams: np.ndarray, n: int, offsets: np.ndarray) -> int:
    """Characters, without spaces, in n-grams seen before. No word counts twice."""
    seen: set[int] = set()
    characters = first_free_word = 0
    for start, ngram in zip(starts.tolist(), ngrams.tolist(), strict=True):
        if start < first_free_word:
            continue
        if ngram in seen:
            first_free_word = start + n
            characters += offsets.item(first_free_word) - offsets.item(start)
        seen.add(ngram)
    return characters
