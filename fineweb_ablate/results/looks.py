"""Remembers each interval that was shown, since trying again after a look spends error.

`store/looks.json` lists them in order: {"format": 1, "looks": [{"subject": KEY, "pairs": [KEY, ...], "scores": KEY}]}
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from fineweb_ablate.errors import UserError
from fineweb_ablate.store.files import read_versioned, write_whole
from fineweb_ablate.store.locks import locked

FORMAT_VERSION = 1


class Look(TypedDict):
    # A key of the comparison whatever its seeds, where that is known.
    subject: str | None
    # A key of each pair of runs, and one of all their scores.
    pairs: list[str]
    scores: str


def record_looks(store: Path, current: Mapping[str, Look]) -> dict[str, int]:
    """Which look at its comparison each is. It keeps that number, so a report does not change by being read."""
    file = store / "looks.json"
    looks = _read(file)
    # Reading results again writes nothing, and so works in a store that is read-only.
    if any(_is_new(look, looks) for look in current.values()):
        with locked(store / ".scratch" / "looks.lock"):
            looks = _read(file)
            for look in current.values():
                if _is_new(look, looks):
                    looks.append(look)
            write_whole(file, json.dumps({"format": FORMAT_VERSION, "looks": looks}).encode())
    return {name: _number(look, looks) for name, look in current.items()}


def _read(file: Path) -> list[Look]:
    try:
        return read_versioned(file, FORMAT_VERSION)["looks"] if file.exists() else []
    except ValueError as error:
        raise UserError(f"{file} is damaged. Delete it, and set experiment.earlier_looks.") from error


def _is_new(look: Look, looks: list[Look]) -> bool:
    # One pair gives no interval to act on.
    return len(look["pairs"]) > 1 and not any(_is_same(look, stored) for stored in looks)


def _number(look: Look, looks: list[Look]) -> int:
    for position, stored in enumerate(looks):
        if _is_same(look, stored):
            subject = look["subject"] or stored["subject"]
            return 1 + sum(_is_related(subject, look["pairs"], earlier) for earlier in looks[:position])
    return 1


def _is_same(look: Look, stored: Look) -> bool:
    return (look["pairs"], look["scores"]) == (stored["pairs"], stored["scores"])


def _is_related(subject: str | None, pairs: list[str], earlier: Look) -> bool:
    is_same_comparison = subject is not None and subject == earlier["subject"]
    return is_same_comparison or not set(pairs).isdisjoint(earlier["pairs"])
