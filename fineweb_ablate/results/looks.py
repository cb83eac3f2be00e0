"""Remembers each interval that was shown, since trying again after a look spends error.

`store/looks.json` lists them in order: {"format": 1, "looks": [{"subject": KEY, "pairs": [KEY, ...], "scores": KEY}]}
Earlier releases stored none of a look's other fields.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NotRequired, TypedDict

from fineweb_ablate.errors import UserError
from fineweb_ablate.store.files import read_versioned, write_whole
from fineweb_ablate.store.locks import locked

FORMAT_VERSION = 1
FILE = "looks.json"


class Look(TypedDict):
    # A key of the comparison whatever its seeds, where that is known.
    subject: str | None
    # A key of each pair of runs, and one of all their scores.
    pairs: list[str]
    scores: str
    # A key of the scores of the variant's side alone.
    variant_scores: NotRequired[str]
    # Whether the verdict was other than inconclusive.
    decided: NotRequired[bool]
    # Set if it spent no error, and so has the number of the look before.
    free: NotRequired[bool]


def number_looks(store: Path, current: Mapping[str, Look]) -> dict[str, int]:
    """Which look at its comparison each is, or will be once it is recorded."""
    looks = _with_new(_read(store / FILE), current)
    return {name: _number(look, looks) for name, look in current.items()}


def record_looks(store: Path, current: Mapping[str, Look]) -> dict[str, int]:
    """Remember the looks, and number them. Each keeps its number, so a report does not change by being read."""
    file = store / FILE
    looks = _read(file)
    # Reading results again writes nothing, and so works in a store that is read-only.
    if any(_is_new(look, looks) for look in current.values()):
        with locked(store / ".scratch" / "looks.lock"):
            looks = _with_new(_read(file), current)
            write_whole(file, json.dumps({"format": FORMAT_VERSION, "looks": looks}).encode())
    return {name: _number(look, looks) for name, look in current.items()}


def _with_new(stored: list[Look], current: Mapping[str, Look]) -> list[Look]:
    looks = list(stored)
    for look in current.values():
        if _is_new(look, looks):
            looks.append({**look, "free": True} if _follows_a_decision(look, stored) else look)
    return looks


def _follows_a_decision(look: Look, stored: list[Look]) -> bool:
    """Whether the last look at these runs was decided, and only the reference's runs have changed since.

    Error is spent by giving an open verdict another chance. This look can only confirm a verdict or reopen it.
    """
    last = next((earlier for earlier in reversed(stored) if _is_related(None, look["pairs"], earlier)), None)
    return last is not None and last.get("decided", False) and last.get("variant_scores") == look.get("variant_scores")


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
            counted = [earlier for earlier in looks[:position] if not earlier.get("free")]
            earlier_looks = sum(_is_related(subject, look["pairs"], earlier) for earlier in counted)
            return max(earlier_looks, 1) if stored.get("free") else earlier_looks + 1
    return 1


def _is_same(look: Look, stored: Look) -> bool:
    return (look["pairs"], look["scores"]) == (stored["pairs"], stored["scores"])


def _is_related(subject: str | None, pairs: list[str], earlier: Look) -> bool:
    is_same_comparison = subject is not None and subject == earlier["subject"]
    return is_same_comparison or not set(pairs).isdisjoint(earlier["pairs"])
