"""A run's token stream: a seeded sample of a variant's documents, joined by the end-of-text token.

A stream is a file of token ids with no header, as little-endian integers of the tokenizer's `dtype`. `windows.py`
writes the same format from parts of documents.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from data_pipeline import DataError
from data_pipeline.masks import read_kept_rows
from data_pipeline.tables import hash_ids, read_column
from data_pipeline.tokenizer import describe


class TokenShard(NamedTuple):
    """The files of one shard that a stream is drawn from. `tokenize_shard` writes the last two."""

    documents: Path
    mask: Path
    tokens: Path
    lengths: Path


class KeptDocuments:
    """The documents that a stream is drawn from, shard after shard. One with copies comes that many times."""

    def __init__(self, shards: Sequence[TokenShard]) -> None:
        self.rows = [read_kept_rows(shard.mask) for shard in shards]
        lengths = [read_column(shard.lengths, "tokens")[rows] for shard, rows in zip(shards, self.rows, strict=True)]
        # Each document is followed by the end-of-text token.
        self.sizes = np.concatenate(lengths) + 1
        if not len(self.sizes):
            raise DataError("There are no documents to sample from.")
        self.tokens = int(self.sizes.sum())
        self._ids = _distinct_ids(shards, self.rows)

    def hashes(self, seed: str, epoch: int) -> np.ndarray:
        """A random number for each document, which depends on no other document."""
        return mix_bits(self._ids ^ np.uint64(xxhash.xxh3_64_intdigest(f"{seed} {epoch}")))

    def by_shard(self, values: np.ndarray) -> list[np.ndarray]:
        """Split an array that has a value for each document."""
        return np.split(values, np.cumsum([len(rows) for rows in self.rows])[:-1])


def write_stream(shards: Sequence[TokenShard], seed: str, length: int, end_of_text: int, dtype: str, out: Path) -> str:
    """Write `length` tokens and return their SHA-256.

    Documents come in the order of a hash of (seed, id), so two variants under one seed share most of their
    data. When they run out, another pass follows in a new order.
    """
    documents = KeptDocuments(shards)
    sizes = documents.sizes
    with out.open("wb") as file:
        for epoch, epoch_start in enumerate(range(0, length, documents.tokens)):
            order = np.argsort(documents.hashes(seed, epoch), kind="stable")
            # Where each document starts in the stream.
            positions = np.empty_like(sizes)
            positions[order] = epoch_start + np.cumsum(sizes[order]) - sizes[order]

            # Each shard is read once and scattered, so one input file is open at a time.
            for shard, rows, targets in zip(shards, documents.rows, documents.by_shard(positions), strict=True):
                tokens = ShardTokens(shard, dtype)
                fits = targets < length
                for row, position in zip(rows[fits], targets[fits], strict=True):
                    document = np.append(tokens.of_document(row), end_of_text).astype(dtype)
                    file.seek(position * document.itemsize)
                    file.write(document[: length - position].tobytes())
    return fingerprint(out)


def write_nanotron(shard: TokenShard, tokenizer: Path, name: str, open_file: Callable[[str], BinaryIO]) -> None:
    """Write a shard's kept documents as datatrove's three files, which nanotron reads. `open_file` takes a suffix.

    .ds holds the shuffled documents, .ds.index where each ends, and .ds.metadata the tokenizer's `name` and the count.
    """
    description = describe(tokenizer)
    tokens = ShardTokens(shard, description["dtype"])
    end_of_text = np.array(description["end_of_text"], description["dtype"])
    rows = read_kept_rows(shard.mask)
    rows = rows[np.argsort(mix_bits(_distinct_ids([shard], [rows])), kind="stable")]
    ends = np.cumsum(tokens.lengths[rows] + 1)
    with open_file(".ds") as file:
        for row in rows:
            file.write(tokens.of_document(row).tobytes() + end_of_text.tobytes())
    with open_file(".ds.index") as file:
        file.write(ends.astype("<u8").tobytes())
    with open_file(".ds.metadata") as file:
        file.write(f"{name}|{end_of_text.itemsize}\n{ends[-1]}\n".encode())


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


def map_tokens(file: Path, dtype: str) -> np.ndarray:
    # An empty file cannot be mapped.
    return np.asarray(np.memmap(file, dtype, "r")) if file.stat().st_size else np.empty(0, dtype)


class ShardTokens:
    """A shard's tokens, mapped from disk."""

    def __init__(self, shard: TokenShard, dtype: str) -> None:
        self.tokens = map_tokens(shard.tokens, dtype)
        self.lengths = read_column(shard.lengths, "tokens")
        self.ends = np.cumsum(self.lengths)

    def of_document(self, row: int) -> np.ndarray:
        end = self.ends[row]
        return self.tokens[end - self.lengths[row] : end]


def _distinct_ids(shards: Sequence[TokenShard], kept_rows: Sequence[np.ndarray]) -> np.ndarray:
    """A hash of each kept document's id. Equal ids are told apart, or copies would be sampled together."""
    hashes = np.concatenate([hash_ids(shard.documents)[rows] for shard, rows in zip(shards, kept_rows, strict=True)])
    order = np.argsort(hashes, kind="stable")
    earlier_copies = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    hashes[order] += earlier_copies.astype(np.uint64)
    return hashes


def mix_bits(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: every output bit depends on every input bit."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(multiplier)
    return values ^ (values >> np.uint64(31))
