"""Reading a long document a piece at a time, so that memory does not grow with its count of words or lines.

A document may have 16 MiB. As a list of short strings it would take thirty times that. Each function here gives the
same result as the plain call that it names, and an ordinary document is just one piece.

    for lines in line_batches(text):   # together, they are text.split("\\n")
        ...
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import mul
from typing import Any, AnyStr, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

PIECE_LENGTH = 2**17
ANYWHERE = re.compile("")
WHITE_SPACE = re.compile(r"\s")
NEWLINE = re.compile("\n")
# After anything that str.splitlines takes for the end of a line.
AFTER_LINE_END = re.compile(r"(?<=[\n\v\f\x1c-\x1e\x85\u2028\u2029])|(?<=\r)(?!\n)")


def is_long(text: str | bytes) -> bool:
    return len(text) > PIECE_LENGTH


def pieces(text: AnyStr, cut: re.Pattern[AnyStr]) -> Iterator[AnyStr]:
    """The text in pieces, each of which ends at the first match of `cut` after `PIECE_LENGTH` characters.

    What `cut` matches is left out, as in `split`. A pattern that matches no characters loses nothing.
    """
    start = 0
    while len(text) - start > PIECE_LENGTH:
        match = cut.search(text, start + PIECE_LENGTH)
        if not match:
            break
        yield text[start : match.start()]
        start = match.end()
    yield text[start:]


def word_batches(text: str) -> Iterator[list[str]]:
    """`text.split()`, a list at a time."""
    return map(str.split, pieces(text, WHITE_SPACE))


def line_batches(text: str) -> Iterator[list[str]]:
    """`text.split("\\n")`, a list at a time."""
    return (piece.split("\n") for piece in pieces(text, NEWLINE))


def unicode_line_batches(text: str) -> Iterator[list[str]]:
    """`text.splitlines()`, a list at a time."""
    return map(str.splitlines, pieces(text, AFTER_LINE_END))


def stripped_lines(text: str) -> Iterator[str]:
    """The lines that are not blank, without the white space around them."""
    return filter(None, map(str.strip, chain.from_iterable(line_batches(text))))


def count_words(text: str) -> int:
    """`len(text.split())`."""
    # This is called for each line, so a short one is spared the generators.
    if len(text) <= PIECE_LENGTH:
        return len(text.split())
    return sum(map(len, word_batches(text)))


def count_matches(pattern: re.Pattern[AnyStr], text: AnyStr) -> int:
    """`len(pattern.findall(text))`."""
    return sum(1 for _ in pattern.finditer(text)) if is_long(text) else len(pattern.findall(text))


def join_batches(separator: str, batches: Iterable[list[str]]) -> str:
    """`separator.join` of all the strings in the batches."""
    return separator.join(separator.join(batch) for batch in batches if batch)


def substitute(
    pattern: re.Pattern[AnyStr], replacement: AnyStr | Callable[[re.Match[AnyStr]], AnyStr], text: AnyStr
) -> AnyStr:
    """`pattern.sub(replacement, text)`, for a replacement with no backslash. `sub` would keep a list of all parts."""
    if not is_long(text):
        return pattern.sub(replacement, text)
    result: Any = io.BytesIO() if isinstance(text, bytes) else io.StringIO()
    done = 0
    for match in pattern.finditer(text):
        result.write(text[done : match.start()])
        result.write(replacement(match) if callable(replacement) else replacement)
        done = match.end()
    result.write(text[done:])
    return result.getvalue()


class Tally(NamedTuple):
    """How often each distinct string occurs, and its length, in the order of their first occurrences."""

    counts: list[int]
    lengths: list[int]

    @property
    def total(self) -> int:
        return sum(self.counts)

    @property
    def repeats(self) -> int:
        """How many of the strings equal an earlier one."""
        return self.total - len(self.counts)

    @property
    def repeated_characters(self) -> int:
        """The characters in the strings that equal an earlier one."""
        return sum(map(mul, self.counts, self.lengths)) - sum(self.lengths)


def tally(batches: Iterable[list[str]]) -> Tally:
    """Count the strings in one or more batches. From one batch to the next, only their hashes are kept."""
    counters = map(Counter, batches)
    first = next(counters)
    second = next(counters, None)
    if second is None:
        return Tally(counts=list(first.values()), lengths=list(map(len, first)))

    entries = np.concatenate([_as_entries(counter) for counter in chain([first, second], counters)])
    order = np.argsort(entries["hash"], kind="stable")
    hashes = entries["hash"][order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = hashes[1:] != hashes[:-1]
    # Each string's first entry gets the count of all its entries, and the others get 0.
    counts = np.zeros(len(order), np.uint32)
    counts[order[is_first]] = np.add.reduceat(entries["count"][order], np.flatnonzero(is_first), dtype=np.uint32)
    return Tally(counts=counts[counts > 0].tolist(), lengths=entries["length"][counts > 0].tolist())


def _as_entries(counter: Counter[str]) -> np.ndarray:
    entries = ((xxh3_64_intdigest(string), count, len(string)) for string, count in counter.items())
    return np.fromiter(entries, [("hash", "<u8"), ("count", "<u4"), ("length", "<u4")], len(counter))
