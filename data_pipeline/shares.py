"""Finds the threshold that keeps a share of the tokens, over any number of documents, in memory that does not grow.

Each shard first gets a file of RANKED records, one for each document that reaches the rule, with no header. Documents
are ordered by their value, and those with one value by a seeded draw. A share is the fewest documents from one end of
that order that have at least that share of the tokens:

    value    5     3     3     3     1
    tokens   10    10    20    20    40
    top      0.1   0.2   0.4   0.6   1      so top=0.3 means min=3, and keeps two of the three documents at 3

The search sorts nothing. It reads the files four times for the value and four for the draw, and each time learns 16
more bits of it from a histogram of the tokens.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_pipeline.masks import LAST_DRAW, Bounds, Cut
from data_pipeline.spill import RECORDS_AT_ONCE, whole_file

# `value` is NaN where it is missing. A record stands for `documents` of them, which is 1 unless it is from a sample,
# and `tokens` has the tokens of all those.
RANKED = np.dtype([("value", "<f8"), ("draw", "<u8"), ("documents", "<f8"), ("tokens", "<f8")])
BITS_AT_ONCE = 16
SIGN_BIT = np.uint64(2**63)
# So that 0.1 of 30 tokens is 3, and not a hair more.
ROUNDING = 1e-12

# Gives batches of 64-bit keys with the tokens of each, and can be called many times.
KeyedTokens = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]


class Found(NamedTuple):
    """What a share came to. The threshold is infinite if it takes all of the documents that have a value, or none."""

    cut: Cut
    # Of the tokens of the documents whose value is just the threshold, the share that is kept.
    ties_kept: float


class _Crossing(NamedTuple):
    """The key at which the tokens so far reach a sum."""

    key: int
    tokens_before: float
    tokens_at_key: float


def write_ranked(out: Path, values: np.ndarray, draws: np.ndarray, tokens: np.ndarray, weights: np.ndarray) -> None:
    """Append documents to a file of RANKED. Each stands for as many as its weight."""
    records = np.empty(len(values), RANKED)
    # Adding zero turns -0.0 into 0.0, which must be one value.
    records["value"], records["draw"] = values + 0.0, draws
    records["documents"], records["tokens"] = weights, tokens * weights
    with out.open("ab") as file:
        file.write(records.data)


def read_ranked(files: Sequence[Path]) -> Iterator[np.ndarray]:
    for file in files:
        run = whole_file(file, RANKED)
        for start in range(0, run.records, RECORDS_AT_ONCE):
            yield run.read(RANKED, start, RECORDS_AT_ONCE)


def count_tokens(files: Sequence[Path], which: Callable[[np.ndarray], np.ndarray] | None = None) -> float:
    """Of all the records, or of those of each batch that `which` picks."""
    return math.fsum((batch[which(batch)] if which else batch)["tokens"].sum() for batch in read_ranked(files))


def band_numbers(bands: Sequence[Bounds], values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """For each document, the last of the bands that it is within, counted from 1. 0 if it is within none."""
    numbers = np.zeros(len(values), np.int64)
    for number, bounds in enumerate(bands, 1):
        numbers[bounds.allow(values, draws)] = number
    return numbers


def find_cut(files: Sequence[Path], share: float, *, from_top: bool, keeps_missing: bool) -> Found:
    """Where the order must be cut to keep that share of the tokens. Kept documents with no value count towards it."""
    all_tokens = count_tokens(files)
    without_value = count_tokens(files, lambda batch: np.isnan(batch["value"]))
    wanted = share * all_tokens - (without_value if keeps_missing else 0)
    near_end, far_end = Cut(-math.inf, 0), Cut(math.inf, LAST_DRAW)
    if from_top:
        near_end, far_end = far_end, near_end
    if wanted >= all_tokens - without_value:
        return Found(far_end, ties_kept=1)
    if wanted <= 0:
        return Found(near_end, ties_kept=0)
    wanted *= 1 - ROUNDING

    def turned(keys: np.ndarray) -> np.ndarray:
        """The search starts at the lowest key."""
        return ~keys if from_top else keys

    def by_value() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in read_ranked(files):
            with_value = batch[~np.isnan(batch["value"])]
            yield turned(_in_order_as_keys(with_value["value"])), with_value["tokens"]

    at_value = _find_crossing(by_value, wanted)
    threshold = _as_value(turned(np.array([at_value.key], np.uint64)))

    def by_draw() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in read_ranked(files):
            tied = batch[batch["value"] == threshold]
            yield turned(tied["draw"]), tied["tokens"]

    at_draw = _find_crossing(by_draw, wanted - at_value.tokens_before)
    draw = int(turned(np.array([at_draw.key], np.uint64))[0])
    ties_kept = (at_draw.tokens_before + at_draw.tokens_at_key) / at_value.tokens_at_key
    return Found(Cut(threshold, draw), ties_kept=min(ties_kept, 1))


def _find_crossing(batches: KeyedTokens, wanted: float) -> _Crossing:
    """The lowest key such that it and those below it have `wanted` tokens, which must be above 0."""
    digits = 2**BITS_AT_ONCE
    known_bits = 0
    tokens_before = 0.0
    for shift in range(64 - BITS_AT_ONCE, -1, -BITS_AT_ONCE):
        tokens_by_digit = np.zeros(digits)
        for keys, tokens in batches():
            leading = keys >> np.uint64(shift)
            fits = leading >> np.uint64(BITS_AT_ONCE) == np.uint64(known_bits)
            tokens_by_digit += np.bincount((leading[fits] % np.uint64(digits)).astype(int), tokens[fits], digits)
        reached = int(np.cumsum(tokens_by_digit).searchsorted(max(wanted - tokens_before, 0)))
        # Sums of a sample's weights are rounded, and so may end just outside the digits that have any tokens.
        digit = int(np.clip(reached, *np.flatnonzero(tokens_by_digit)[[0, -1]]))
        tokens_before += tokens_by_digit[:digit].sum()
        known_bits = known_bits << BITS_AT_ONCE | digit
    return _Crossing(known_bits, float(tokens_before), tokens_at_key=float(tokens_by_digit[digit]))


def _in_order_as_keys(values: np.ndarray) -> np.ndarray:
    """Integers in the order of these floats. A negative float's bits run backwards, and have the sign bit set."""
    bits = np.ascontiguousarray(values).view(np.uint64)
    return np.where(bits & SIGN_BIT, ~bits, bits | SIGN_BIT)


def _as_value(key: np.ndarray) -> float:
    """The float of an array's one key."""
    return float(np.where(key & SIGN_BIT, key ^ SIGN_BIT, ~key).view(np.float64)[0])
