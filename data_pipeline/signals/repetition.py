"""Gopher's measures of repetition within a document."""

import re
from collections import Counter
from typing import NamedTuple

from data_pipeline.signals.ratios import ratio, repeated_characters
from data_pipeline.words import split_words


class Repetition(NamedTuple):
    """The first and third are shares of paragraphs and lines. The rest are shares of characters."""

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


def repetition(text: str) -> Repetition:
    shares = []
    for pieces in (re.split(r"\n{2,}", text.strip()), re.split(r"\n+", text)):
        shares.append(ratio(len(pieces) - len(set(pieces)), len(pieces)))
        shares.append(ratio(repeated_characters(pieces), len(text)))
    words = split_words(text)
    shares += [ratio(_top_ngram_characters(words, n), len(text)) for n in range(2, 5)]
    shares += [ratio(_repeated_ngram_characters(words, n), len(text)) for n in range(5, 11)]
    return Repetition(*shares)


def _ngrams(words: list[str], n: int) -> zip:
    return zip(*(words[start:] for start in range(n)), strict=False)


def _top_ngram_characters(words: list[str], n: int) -> int:
    """Characters in all occurrences of the commonest n-gram. Among equals, the first in the text counts."""
    return sum(len(" ".join(ngram)) * count for ngram, count in Counter(_ngrams(words, n)).most_common(1))


def _repeated_ngram_characters(words: list[str], n: int) -> int:
    """Characters, without spaces, in n-grams seen before. No word counts twice."""
    seen: set[str] = set()
    characters = first_free_word = 0
    for position, ngram in enumerate(map("".join, _ngrams(words, n))):
        if position < first_free_word:
            continue
        if ngram in seen:
            characters += len(ngram)
            first_free_word = position + n
        seen.add(ngram)
    return characters
