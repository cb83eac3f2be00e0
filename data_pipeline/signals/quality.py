"""Gopher's measures of whether a document reads like prose."""

from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from data_pipeline.signals.ratios import ratio
from data_pipeline.words import HAS_LETTER, IS_PUNCTUATION, split_words

STOP_WORDS = ("and", "be", "have", "of", "that", "the", "to", "with")
STOP_WORD_HASHES = np.array([[xxh3_64_intdigest(word)] for word in STOP_WORDS], np.uint64)
ELLIPSES = ("...", "…")


class Quality(NamedTuple):
    words: float
    mean_word_length: float
    hashes_per_word: float
    ellipses_per_word: float
    bullet_lines: float
    ellipsis_lines: float
    words_with_letters: float
    stop_words: float


def quality(text: str, distinct_stop_words: bool = True) -> Quality:
    # The first two signals leave punctuation out. The others count each mark as a word.
    tokens = split_words(text)
    word_lengths = tokens["length"][tokens["flags"] & IS_PUNCTUATION == 0]
    stop_words = tokens["hash"] == STOP_WORD_HASHES
    lines = [line.strip() for line in text.splitlines()]
    return Quality(
        words=len(word_lengths),
        mean_word_length=ratio(int(word_lengths.sum()), len(word_lengths)),
        hashes_per_word=ratio(text.count("#"), len(tokens)),
        ellipses_per_word=ratio(sum(map(text.count, ELLIPSES)), len(tokens)),
        bullet_lines=ratio(sum(line.startswith(("•", "-")) for line in lines), len(lines)),
        ellipsis_lines=ratio(sum(line.endswith(ELLIPSES) for line in lines), len(lines)),
        words_with_letters=ratio(int(np.count_nonzero(tokens["flags"] & HAS_LETTER)), len(tokens)),
        stop_words=int(np.count_nonzero(stop_words.any(axis=1) if distinct_stop_words else stop_words)),
    )
