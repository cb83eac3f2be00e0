"""Gopher's measures of repetition within a document."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from data_pipeline.ngrams import lengthen, ngram_hashes
from data_pipeline.pieces import pieces, tally
from data_pipeline.signals.ratios import ratio
from data_pipeline.words import split_words

PARAGRAPH_BREAK = re.compile(r"\n\n+")
LINE_BREAK = re.compile(r"\n\n*")
# The same, but never from the middle of a break, where a search for a place to cut may start.
WHOLE_PARAGRAPH_BREAK = re.compile(r"(?<!\n)\n\n+")
WHOLE_LINE_BREAK = re.compile(r"(?<!\n)\n+")
# Up to this length, only the commonest n-gram counts. Above it, every repeated one does.
LONGEST_TOP_NGRAM = 4
LONGEST_NGRAM = 10
# The faster way to count n-grams takes over 100 bytes for each word.
WORDS_AT_ONCE = 2**18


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
    paragraphs = map(PARAGRAPH_BREAK.split, pieces(text.strip(), WHOLE_PARAGRAPH_BREAK))
    lines = map(LINE_BREAK.split, pieces(text, WHOLE_LINE_BREAK))
    shares = [*_repeated_shares(paragraphs, len(text)), *_repeated_shares(lines, len(text))]

    words = split_words(text, language)
    count_characters = _ngram_characters if len(words) <= WORDS_AT_ONCE else _ngram_characters_in_blocks
    for characters in count_characters(words):
        shares.append(ratio(characters, len(text)))
    return Repetition(*shares)


def _repeated_shares(batches: Iterator[list[str]], characters: int) -> tuple[float, float]:
    """The share of paragraphs or lines that equal an earlier one, and their share of the document's `characters`."""
    parts = tally(batches)
    return ratio(parts.repeats, parts.total), ratio(parts.repeated_characters, characters)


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


def _ngram_characters_in_blocks(words: np.ndarray) -> Iterator[int]:
    """What `_ngram_characters` gives, more slowly, in about 12 bytes for each word."""
    for n in range(2, LONGEST_NGRAM + 1):
        yield _top_in_blocks(words, n) if n <= LONGEST_TOP_NGRAM else _repeated_in_blocks(words, n)


def _top_in_blocks(words: np.ndarray, n: int) -> int:
    if len(words) < n:
        return 0
    ngrams = _sorted_ngrams(words, n)
    repeated = _repeated_values(ngrams)
    start, count = 0, 1
    if len(repeated):
        counts = ngrams.searchsorted(repeated, "right") - ngrams.searchsorted(repeated)
        count = int(counts.max())
        start, _ = next(_places_of(repeated[counts == count], words, n))
    spaces = n - 1
    return (int(words["length"][start : start + n].sum()) + spaces) * count


def _repeated_in_blocks(words: np.ndarray, n: int) -> int:
    repeated = _repeated_values(_sorted_ngrams(words, n))
    is_seen = bytearray(len(repeated))
    is_counted = np.zeros(len(words), bool)
    first_free_word = 0
    for start, number in _places_of(repeated, words, n):
        if start < first_free_word:
            continue
        if is_seen[number]:
            first_free_word = start + n
            is_counted[start:first_free_word] = True
        is_seen[number] = True
    return int(words["length"].sum(where=is_counted))


def _ngram_blocks(words: np.ndarray, n: int) -> Iterator[tuple[int, np.ndarray]]:
    """The hashes of the n-grams, a block at a time, each after the number of its first word."""
    for start in range(0, len(words) - n + 1, WORDS_AT_ONCE):
        yield start, ngram_hashes(words["hash"][start : start + WORDS_AT_ONCE + n - 1], n)


def _sorted_ngrams(words: np.ndarray, n: int) -> np.ndarray:
    ngrams = np.empty(max(0, len(words) - n + 1), np.uint64)
    for start, block in _ngram_blocks(words, n):
        ngrams[start : start + len(block)] = block
    ngrams.sort()
    return ngrams


def _repeated_values(ordered: np.ndarray) -> np.ndarray:
    """The distinct values that a sorted array has more than once."""
    is_second = ordered[1:] == ordered[:-1]
    is_second[1:] &= ~is_second[:-1]
    return ordered[1:][is_second]


def _places_of(wanted: np.ndarray, words: np.ndarray, n: int) -> Iterator[tuple[int, int]]:
    """For each n-gram of the text that is among the sorted hashes `wanted`: its first word, and its index there."""
    if not len(wanted):
        return
    for start, block in _ngram_blocks(words, n):
        numbers = wanted.searchsorted(block)
        hits = np.flatnonzero(wanted.take(numbers, mode="clip") == block)
        yield from zip((start + hits).tolist(), numbers[hits].tolist(), strict=True)
