"""Signals that read no text."""

from typing import NamedTuple

from xxhash import xxh3_64_intdigest


class Draw(NamedTuple):
    random: float


def draw(sample_key: str, seed: int = 0) -> Draw:
    """A uniform random number from 0 to 1.

    It is a hash of the document's key, so that no worker count or file order changes it.
    """
    # A float holds 53 of the hash's 64 bits.
    return Draw((xxh3_64_intdigest(f"random {seed} {sample_key}") >> 11) / 2**53)


class InSnapshot(NamedTuple):
    in_snapshot: float


def in_snapshot(dump: str, snapshot: str) -> InSnapshot:
    """1 if the document is from the crawl `snapshot`, or else 0."""
    return InSnapshot(dump == snapshot)
