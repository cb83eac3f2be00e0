"""Rebuilds, within one command, the entries that it finds damaged.

Whoever finds damage marks the entry, which from then on counts as missing. So going through the work again rebuilds
it, under every rule that holds for missing work: on the command's executor, and for a run only as `retrain` allows.
"""

from collections.abc import Callable
from typing import TypeVar

from fineweb_ablate.store.damage import DamagedEntry, known_damage, marked_entries
from fineweb_ablate.store.records import Recorder

Result = TypeVar("Result")


def repairing(work: Callable[[], Result], recorder: Recorder) -> tuple[Result, list[str]]:
    """Does the work, and again for as long as it meets new damage. Also returns a note on each damaged entry."""
    met: dict[str, str] = {}
    while True:
        known_before = _marked_damage(recorder)
        try:
            result = work()
        except DamagedEntry as error:
            # It cannot be marked, or this command does not make it, or the disk has damaged it again.
            if error.descriptions.keys() <= met.keys():
                raise
            met |= error.descriptions
            continue
        except Exception as error:
            for description in met.values():
                error.add_note(description)
            raise
        # A report does without what it finds damaged, and raises nothing.
        used = set().union(*recorder.used.values())
        new_names = used - known_before.keys() - met.keys()
        new_damage = {name: description for name, description in _marked_damage(recorder).items() if name in new_names}
        if not new_damage:
            return result, list(met.values())
        met |= new_damage


def _marked_damage(recorder: Recorder) -> dict[str, str]:
    descriptions = {entry.name: known_damage(entry) for entry in marked_entries(recorder.store)}
    return {name: description for name, description in descriptions.items() if description}
