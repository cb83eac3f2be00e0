"""Tokenising one shard.

It writes two files. One has every document's token ids end to end, with no separators and no header, in the tokenizer's
`dtype`. The other is a Parquet table whose column `tokens` has each document's count.
"""

from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from data_pipeline.tables import iter_column, write_columns
from data_pipeline.tokenizer import load_tokenizer, token_dtype

# Tokenising takes up to 200 bytes of memory for each byte of text, so a long document is read in windows.
WINDOW_CHARACTERS = 2**17
# The tokens this near to a window's edge may differ from those of the whole text, and are not used.
MARGIN_CHARACTERS = 2**10
# In a run of one character, two windows agree only if the second starts in step with the first.
STARTS_TRIED = 32
# A token, and the characters of the whole text that it stands for.
TOKEN = np.dtype([("start", "<u4"), ("stop", "<u4"), ("id", "<u4")])


def tokenize_shard(texts: Path, tokenizer_folder: Path, tokens_out: Path, lengths_out: Path) -> int:
    """Write both files, and return the count of all tokens."""
    tokenizer, dtype = _load(tokenizer_folder)
    lengths = []
    with tokens_out.open("wb") as file:
        for text in iter_column(texts, "text"):
            length = 0
            for ids in token_ids(tokenizer, text):
                file.write(np.array(ids, dtype).tobytes())
                length += len(ids)
            lengths.append(length)
    write_columns(lengths_out, tokens=np.array(lengths, np.int64))
    return sum(lengths)


def token_ids(tokenizer: Tokenizer, text: str) -> Iterator[list[int]]:
    """The ids of a text's tokens, a list at a time.

    No place is safe to cut for every tokenizer. So the windows of a long text overlap, and one takes over from the
    other in a stretch where both give the same tokens.
    """
    if len(text) <= WINDOW_CHARACTERS:
        yield tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return
    start = 0
    stop = WINDOW_CHARACTERS
    # The window's tokens before this character have been given already.
    done = 0
    while True:
        tokens = _encode_window(tokenizer, text, start, stop)
        if stop >= len(text):
            yield tokens["id"][tokens["start"] >= done].tolist()
            return
        seam = _find_seam(tokenizer, text, tokens, stop)
        if seam is None:
            stop += stop - start
            continue
        yield _starting_between(done, seam.takes_over_at, tokens)["id"].tolist()
        start, done = seam
        stop = start + WINDOW_CHARACTERS


class _Seam(NamedTuple):
    """Where the next window starts, and the character from which its tokens are used."""

    next_start: int
    takes_over_at: int


def _find_seam(tokenizer: Tokenizer, text: str, tokens: np.ndarray, stop: int) -> _Seam | None:
    """A start for the next window, such that it agrees with the `tokens` of the window that ends at `stop`."""
    low = stop - 2 * MARGIN_CHARACTERS
    high = stop - MARGIN_CHARACTERS
    before = _starting_between(low - MARGIN_CHARACTERS, low, tokens)
    expected = _starting_between(low, high, tokens)
    if not (len(before) and len(expected)):
        return None
    first = int(before["start"][0])
    for start in range(first, min(low, first + STARTS_TRIED)):
        trial = _encode_window(tokenizer, text, start, stop + MARGIN_CHARACTERS)
        if np.array_equal(_starting_between(low, high, trial), expected):
            return _Seam(next_start=start, takes_over_at=low)
    return None


def _starting_between(low: int, high: int, tokens: np.ndarray) -> np.ndarray:
    return tokens[(tokens["start"] >= low) & (tokens["start"] < high)]


def _encode_window(tokenizer: Tokenizer, text: str, start: int, stop: int) -> np.ndarray:
    """The tokens of `text[start:stop]`, as an array of `TOKEN`."""
    encoding = tokenizer.encode(text[start:stop], add_special_tokens=False)
    tokens = np.empty(len(encoding), TOKEN)
    offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.uint32).reshape(-1, 2)
    tokens["start"], tokens["stop"] = (start + offsets).T
    tokens["id"] = encoding.ids
    return tokens


@cache
def _load(folder: Path) -> tuple[Tokenizer, str]:
    tokenizer = load_tokenizer(folder)
    return tokenizer, token_dtype(tokenizer)
