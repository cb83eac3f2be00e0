"""Remembers each interval that was shown, since trying again after a look spends error."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from filelock import FileLock

from fineweb_ablate.errors import UserError
from fineweb_ablate.store.files import read_versioned, write_whole

FORMAT_VERSION = 1


class Look(TypedDict):
    """Keys: of the comparison whatever its seeds, where that is known; of each pair of runs; and of their scores."""

    subject: str | None
    pairs: list[str]
    scores: str


def record_looks(store: Path, current: Mapping[str, Look]) -> dict[str, int]:
    """Returns which look at its comparison each is. It keeps that number, so a report does not change by being read."""
    file = store / "looks.json"
    with FileLock(store / ".scratch" / "looks.lock"):
        stored: dict[str, Any] = {"format": FORMAT_VERSION, "looks": []}
        try:
            stored = read_versioned(file, FORMAT_VERSION) if file.exists() else stored
        except ValueError as error:
            raise UserError(f"{file} is damaged. Delete it, and set experiment.earlier_looks.") from error
        looks, numbers = stored["looks"], {}
        for name, look in current.items():
            # One pair gives no interval to act on.
            if len(look["pairs"]) > 1 and not any(_is_same(look, other) for other in looks):
                looks.append(look)
            position = next((index for index, other in enumerate(looks) if _is_same(look, other)), 0)
            numbers[name] = 1 + sum(_is_related(look, other) for other in looks[:position])
        write_whole(file, json.dumps(stored).encode())
    return numbers


def _is_same(one: Look, other: Look) -> bool:
    return (one["pairs"], one["scores"]) == (other["pairs"], other["scores"])


def _is_related(one: Look, other: Look) -> bool:
    return bool(one["subject"] and one["subject"] == other["subject"]) or not set(one["pairs"]).isdisjoint(
        other["pairs"]
    )
