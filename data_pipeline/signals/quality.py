"""Gopher's measures of whether a document reads like prose."""

from collections import Counter
from typing import NamedTuple

from datatrove.utils.text import PUNCTUATION_SET

from data_pipeline.signals.ratios import ratio
from data_pipeline.words import split_words

STOP_WORDS = frozenset({"and", "be", "have", "of", "that", "the", "to", "with"})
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


def quality(text: str) -> Quality:
    # The first two signals leave punctuation out. The others count each mark as a word.
    tokens = Counter(split_words(text))
    words = Counter({token: count for token, count in tokens.items() if not PUNCTUATION_SET.issuperset(token)})
    with_letters = sum(count for token, count in tokens.items() if any(map(str.isalpha, token)))
    lines = [line.strip() for line in text.splitlines()]
    return Quality(
        words=words.total(),
        mean_word_length=ratio(sum(len(word) * count for word, count in words.items()), words.total()),
        hashes_per_word=ratio(text.count("#"), tokens.total()),
        ellipses_per_word=ratio(sum(map(text.count, ELLIPSES)), tokens.total()),
        bullet_lines=ratio(sum(line.startswith(("•", "-")) for line in lines), len(lines)),
        ellipsis_lines=ratio(sum(line.endswith(ELLIPSES) for line in lines), len(lines)),
        words_with_letters=ratio(with_letters, tokens.total()),
        stop_words=len(STOP_WORDS & tokens.keys()),
    )
