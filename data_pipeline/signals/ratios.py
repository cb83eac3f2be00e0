"""Arithmetic that several signals share."""


def ratio(part: float, whole: float) -> float:
    """`part` over `whole`, or 0 where there is no whole, as in an empty document."""
    return part / whole if whole else 0.0
