"""Arithmetic that several signals share."""

from collections.abc import Sequence


def ratio(part: float, whole: float) -> float:
    """`part` over `whole`, or 0 where there is no whole, as in an empty document."""
    return part / whole if whole else 0.0


def repeated_characters(pieces: Sequence[str]) -> int:
    """Characters in the pieces that equal an earlier piece."""
    return sum(map(len, pieces)) - sum(map(len, set(pieces)))
