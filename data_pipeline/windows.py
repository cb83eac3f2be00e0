"""A run's token stream, sampled by the window, so that no long document can fill much of a short run.

Each document, with the end-of-text token after it, is cut into pieces of one window. Its last piece, its tail, is
usually shorter. With windows of 4 tokens, and "." for the end of a text:

    documents   aaaaaaaaa.       bb.   cccccc.
    pieces      aaaa  aaaa  a.   bb.   cccc  cc.
    stream      cccc  aaaa  aaaa  bb.a  .cc.

A run takes the pieces with the lowest hashes of (seed, document id, place in the document). So every token is as likely
to be read as any other, none is read twice in a pass, and two variants under one seed share most of their pieces. Whole
windows come first in the stream, where each is exactly one training sequence. The tails follow, end to end.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from data_pipeline.stream import KeptDocuments, ShardTokens, TokenShard, fingerprint, mix_bits

# `start` and `size` count tokens within the document at that row of that shard.
PIECE = np.dtype([("hash", "<u8"), ("shard", "<u4"), ("row", "<u4"), ("start", "<i8"), ("size", "<i8")])
LARGEST_HASH = 2**64 - 1
# How many more tokens than needed the first look at the pool aims for, so that a second is seldom needed.
SPARE = 1.1


def write_window_stream(
    shards: Sequence[TokenShard], seed: str, length: int, window: int, end_of_text: int, dtype: str, out: Path
) -> str:
    """Write `length` tokens and return their SHA-256. When the pieces run out, another pass follows in a new order."""
    documents = KeptDocuments(shards)
    passes = [
        _draw_pass(documents, documents.hashes(seed, epoch), window, length - epoch_start)
        for epoch, epoch_start in enumerate(range(0, length, documents.tokens))
    ]
    pieces = np.concatenate(passes)
    pieces["size"][-1] -= pieces["size"].sum() - length

    pieces = pieces[np.argsort(pieces["size"] < window, kind="stable")]
    positions = np.cumsum(pieces["size"]) - pieces["size"]
    # Each shard is read once, from its start to its end, and scattered.
    reading_order = np.lexsort((pieces["start"], pieces["row"], pieces["shard"]))
    shard_starts = np.searchsorted(pieces["shard"][reading_order], np.arange(1, len(shards)))
    with out.open("wb") as file:
        for shard, in_shard in zip(shards, np.split(reading_order, shard_starts), strict=True):
            if not len(in_shard):
                continue
            tokens = ShardTokens(shard, dtype)
            for (_, _, row, start, size), position in zip(pieces[in_shard].tolist(), positions[in_shard], strict=True):
                piece = tokens.of_document(row)[start : start + size]
                if len(piece) < size:
                    piece = np.append(piece, end_of_text).astype(dtype)
                file.seek(position * piece.itemsize)
                file.write(piece.tobytes())
    return fingerprint(out)


def _draw_pass(documents: KeptDocuments, hashes: np.ndarray, window: int, wanted: int) -> np.ndarray:
    """The fewest pieces that hold `wanted` tokens, or else all of them, by rising hash.

    A pool may have far more pieces than fit in memory. Hashes are uniform, so a run that reads 1% of the pool needs
    only those in about the lowest 1% of the range.
    """
    share = SPARE * wanted / documents.tokens
    while True:
        limit = min(math.ceil(share * LARGEST_HASH), LARGEST_HASH)
        pieces = _pieces_up_to(limit, documents, hashes, window)
        if limit == LARGEST_HASH or pieces["size"].sum() >= wanted:
            break
        share *= 2
    pieces = pieces[np.argsort(pieces["hash"], kind="stable")]
    return pieces[: np.searchsorted(np.cumsum(pieces["size"]), wanted) + 1]


def _pieces_up_to(limit: int, documents: KeptDocuments, hashes: np.ndarray, window: int) -> np.ndarray:
    """The pieces whose hash is at most `limit`. `hashes` has one for each document."""
    found = []
    by_shard = zip(documents.rows, documents.by_shard(documents.sizes), documents.by_shard(hashes), strict=True)
    for shard, (rows, sizes, document_hashes) in enumerate(by_shard):
        counts = -(-sizes // window)
        # For each piece, the document that it is from, and how many of that document's pieces come before it.
        document = np.repeat(np.arange(len(rows)), counts)
        place = np.arange(len(document)) - (np.cumsum(counts) - counts)[document]
        piece_hashes = mix_bits(document_hashes[document] + place.astype(np.uint64))

        is_low = piece_hashes <= np.uint64(limit)
        document = document[is_low]
        pieces = np.empty(len(document), PIECE)
        pieces["hash"] = piece_hashes[is_low]
        pieces["shard"] = shard
        pieces["row"] = rows[document]
        pieces["start"] = place[is_low] * window
        pieces["size"] = np.minimum(window, sizes[document] - pieces["start"])
        found.append(pieces)
    return np.concatenate(found)
