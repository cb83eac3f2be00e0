"""Signals that read no text."""

from typing import NamedTuple

from xxhash import xxh3_64_intdigest


class Draw(NamedTuple):
    random: float


def draw(sample_key: str, seed: int = 0) -> Draw:
    """Uniform from 0 to 1, and a function of the document, so that no worker count or file order changes it."""
    return Draw((xxh3_64_intdigest(f"random {seed} {sample_key}") >> 11) / 2**53)


class InSnapshot(NamedTuple):
    in_snapshot: float


def in_snapshot(dump: str, snapshot: str) -> InSnapshot:
    return InSnapshot(dump == snapshot)
