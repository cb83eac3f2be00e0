"""A run's token stream: a seeded sample of a variant's documents, each followed by the end-of-text token.

A stream is a file of token ids with no header, as little-endian integers of the tokenizer's `dtype`. It holds the
pieces that `draws.py` chooses, in the order of their hashes. When they run out, another pass follows in a new order.

A piece is a whole document, or a window of one. Whole windows come first in the stream, where each is exactly one
training sequence, and the documents' shorter tails follow end to end. With windows of 4, and "." for the end of a text:

    documents   aaaaaaaaa.       bb.   cccccc.
    pieces      aaaa  aaaa  a.   bb.   cccc  cc.
    stream      cccc  aaaa  aaaa  bb.a  .cc.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from data_pipeline import DataError
from data_pipeline.draws import EARLIER, KEPT_ID, DrawnShard, Sampling, draw, earlier_copies, kept_ids, read_pieces
from data_pipeline.masks import read_copies, read_kept_rows
from data_pipeline.spill import mix_bits, occurrence_numbers, scratch_in, sort
from data_pipeline.tables import hash_ids, read_column
from data_pipeline.tokens import StoredTokens

# How many more tokens than needed a draw aims for, so that it seldom falls short.
SPARE = 1.1
# A few long documents decide how much a small draw holds.
SPARE_TOKENS = 50_000


class TokenShard(NamedTuple):
    """The files of one shard that a stream is drawn from. `tokenize_shard` writes the last two."""

    documents: Path
    mask: Path
    tokens: Path
    lengths: Path


class TooFewTokens(DataError):
    """The pieces ended before the stream did."""


def write_stream(
    shards: Sequence[TokenShard],
    seed: str,
    length: int,
    end_of_text: int,
    dtype: str,
    out: Path,
    window: int | None = None,
) -> str:
    """Write `length` tokens from stored ones, and return their SHA-256. Memory does not grow with the shards."""
    one_pass = sum(int((read_column(shard.lengths, "tokens") + 1) @ read_copies(shard.mask)) for shard in shards)
    if not one_pass:
        raise DataError("There are no documents to sample from.")
    sampling = Sampling(seed=seed, window=window, end_of_text=end_of_text, dtype=dtype)
    drawn_shards = [
        DrawnShard(number, shard.documents, shard.mask, partial(StoredTokens, shard.tokens, shard.lengths, dtype))
        for number, shard in enumerate(shards)
    ]
    with scratch_in(out.parent) as scratch:
        ids = chain.from_iterable(kept_ids(number, shard.documents, shard.mask) for number, shard in enumerate(shards))
        earlier = sort(earlier_copies(sort(ids, KEPT_ID, scratch)), EARLIER, scratch)

        def pieces() -> Iterator[bytes]:
            for epoch, epoch_start in enumerate(range(0, length, one_pass)):
                wanted = min(length - epoch_start, one_pass)
                share = (SPARE * wanted + SPARE_TOKENS) / one_pass
                while draw(drawn_shards, earlier, sampling, epoch, share, scratch) < wanted:
                    share *= 2
                yield from read_pieces([scratch], epoch, dtype, scratch)
                for file in scratch.glob(f"pass-{epoch}-*"):
                    file.unlink()

        return write_pieces(pieces(), length, window, dtype, out)


def write_pieces(pieces: Iterable[bytes], length: int, window: int | None, dtype: str, out: Path) -> str:
    """Write the pieces until there are `length` tokens, and return the SHA-256."""
    token_bytes = np.dtype(dtype).itemsize
    bytes_left = length * token_bytes
    whole_piece_bytes = (window or 0) * token_bytes
    with out.open("wb") as file, TemporaryFile(dir=out.parent) as tails:
        for piece in pieces:
            piece = piece[:bytes_left]
            (tails if len(piece) < whole_piece_bytes else file).write(piece)
            bytes_left -= len(piece)
            if not bytes_left:
                break
        else:
            raise TooFewTokens(f"The sample has {length - bytes_left // token_bytes:,} of a run's {length:,} tokens.")
        tails.seek(0)
        shutil.copyfileobj(tails, file)
    return fingerprint(out)


def shuffled_documents(shard: TokenShard, end_of_text: int, dtype: str) -> Iterator[np.ndarray]:
    """The tokens of each copy of a shard's kept documents, with the end-of-text token, in an order that is fixed."""
    tokens = StoredTokens(shard.tokens, shard.lengths, dtype)
    separator = np.array([end_of_text], dtype)
    rows = read_kept_rows(shard.mask)
    ids = hash_ids(shard.documents)[rows]
    # Equal ids are told apart, or copies would stay together.
    ids += occurrence_numbers(ids) - 1
    for row in rows[np.argsort(mix_bits(ids), kind="stable")]:
        yield np.concatenate([tokens.of_document(row), separator])


def join_streams(streams: Sequence[Path], dtype: str, out: Path) -> str:
    """Write the streams one after another, and return the SHA-256.

    Each overwrites the last token of the one before, which training reads only as a target.
    """
    with out.open("wb") as file:
        for stream in streams:
            if file.tell():
                file.seek(-np.dtype(dtype).itemsize, os.SEEK_CUR)
            with stream.open("rb") as part:
                shutil.copyfileobj(part, file)
    return fingerprint(out)


def fingerprint(stream: Path) -> str:
    with stream.open("rb") as written:
        return hashlib.file_digest(written, "sha256").hexdigest()
