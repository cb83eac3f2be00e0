"""Forecasts a corpus's score from its token counts alone: a unigram model's bits per byte on some target text.

    target = Target.of_texts(answers, tokenizer)
    before, after = (target.count(corpus, groups=np.where(kept, 0, NOT_COUNTED))[0] for kept in (everything, filtered))
    gain(target.score(before), target.score(after))

The model is p(token) = (1 - s) f + s / V, where f is the token's frequency, V the vocabulary's size and s `SMOOTHING`.

A forecast must not measure the size of a corpus, since every run reads the same number of tokens. So the smoothing is a
fixed share and not a fixed count. Even so, a smaller corpus has noisier frequencies, which cost bits in proportion to
1 / size. A jackknife takes that out: with B the bits per byte of the whole and B1 and B2 those of its two halves, the
forecast is 2 B - (B1 + B2) / 2. That is why counts are kept for each half.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from data_pipeline.tables import hash_ids
from data_pipeline.tokenizer import vocab_size
from data_pipeline.tokens import token_ids

SMOOTHING = 0.05
TOKENS_AT_ONCE = 2**20
# The group of a document that is left out.
NOT_COUNTED = -1


class TokenizedDocuments(NamedTuple):
    # All their ids, end to end. It may be mapped from disk.
    tokens: np.ndarray
    # For each document, its number of tokens, and the half that it is in: 0 or 1.
    lengths: np.ndarray
    halves: np.ndarray


@dataclass(frozen=True)
class Target:
    """The text whose likelihood is forecast."""

    # For each token of the vocabulary, how often it occurs in a byte of the text.
    rates: np.ndarray

    @classmethod
    def of_texts(cls, texts: Sequence[str], tokenizer: Tokenizer) -> "Target":
        ids = np.fromiter(chain.from_iterable(ids for text in texts for ids in token_ids(tokenizer, text)), int)
        size = sum(len(text.encode()) for text in texts)
        return cls(rates=np.bincount(ids, minlength=vocab_size(tokenizer)) / max(1, size))

    def count(
        self, documents: TokenizedDocuments, groups: np.ndarray, group_count: int = 1, copies: np.ndarray | None = None
    ) -> np.ndarray:
        """The token counts of each group of documents, with the shape (group, half, column).

        `groups` and `copies` have a value for each document. There is a column for each token that the target has, and
        a last one for all other tokens.
        """
        in_target = np.flatnonzero(self.rates)
        width = len(in_target) + 1
        column_of_token = np.full(len(self.rates), width - 1)
        column_of_token[in_target] = np.arange(len(in_target))

        # NOT_COUNTED becomes a first group, which is dropped at the end.
        first_cells = (2 * (groups - NOT_COUNTED) + documents.halves) * width
        counts = np.zeros((group_count + 1) * 2 * width)
        ends = np.cumsum(documents.lengths)
        starts = ends - documents.lengths
        for start in range(0, len(documents.tokens), TOKENS_AT_ONCE):
            stop = start + TOKENS_AT_ONCE
            rows = slice(ends.searchsorted(start, "right"), starts.searchsorted(stop))
            lengths = np.minimum(ends[rows], stop) - np.maximum(starts[rows], start)
            cells = np.repeat(first_cells[rows], lengths) + column_of_token[documents.tokens[start:stop]]
            np.add.at(counts, cells, 1.0 if copies is None else np.repeat(copies[rows].astype(float), lengths))
        return counts.reshape(group_count + 1, 2, width)[1:]

    def bits_per_byte(self, corpus_frequencies: np.ndarray) -> float:
        """The forecast score of a corpus, given its `frequencies`. Lower is better."""
        probabilities = (1 - SMOOTHING) * corpus_frequencies + SMOOTHING / len(self.rates)
        whole, first_half, second_half = -np.log2(probabilities) @ self.rates[self.rates > 0]
        return float(2 * whole - (first_half + second_half) / 2)

    def score(self, counts: np.ndarray) -> float | None:
        """The forecast bits per byte of one group's counts, or None if it has no tokens."""
        return self.bits_per_byte(frequencies(counts)) if counts.any() else None


def frequencies(counts: np.ndarray) -> np.ndarray:
    """From one group's counts, a row of frequencies for the whole and for each half. A mixture's are their mean."""
    whole = counts.sum(axis=0)
    # One document cannot be halved, and so goes without the correction.
    rows = np.array([whole, *counts] if counts.any(axis=1).all() else [whole] * 3)
    return rows[:, :-1] / rows.sum(axis=1, keepdims=True)


def gain(before: float | None, after: float | None) -> float | None:
    """The fall in bits per byte, so that positive is better."""
    return None if before is None or after is None else before - after


def halves_of(documents: Path) -> np.ndarray:
    """For each document of a table, its half. It goes by the id, and so is the same in every variant."""
    return (hash_ids(documents, salt="forecast halves") % 2).astype(np.int8)
