"""Checks what a task reads, before and after it runs, so that nothing made from damaged files is kept.

A run's saved states outlive its process. `unfinished/train-KEY/checked.json` therefore lists the entries that it trains
on, and was last written when they were last found sound: ["stream/KEY", "tokenizer/KEY"]. States that were saved later
are deleted if one of those entries turns out to be damaged.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fineweb_ablate.store.damage import DamagedEntry, require_sound
from fineweb_ablate.store.entries import MISSING, Entry
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.tasks import Read

CHECKED_FILE = "checked.json"


@contextmanager
def guarding(reads: Sequence[Read]) -> Iterator[None]:
    """Surrounds a task. If it fails, damage that has come meanwhile is given as the cause."""
    require_sound(reads)
    try:
        yield
    except Exception:
        require_sound(reads)
        raise
    require_sound(reads)


@contextmanager
def guarding_a_run(reads: Sequence[Read], states_folder: Path) -> Iterator[None]:
    """Surrounds training, which reads its stream and its tokenizer to the end, and its starting point only once."""
    read_to_the_end = [read for read in reads if read.is_in_context]
    states = _SavedStates(states_folder, [read.entry for read in read_to_the_end])
    require_sound(reads)
    states.discard_if_tainted()
    states.vouch()

    def check_again() -> None:
        try:
            require_sound(read_to_the_end, afresh=True)
        finally:
            damaged = states.discard_if_tainted()
        if damaged:
            # Another command has found the damage first, and has rebuilt the entry.
            raise DamagedEntry({damaged.name: f"{damaged.path} was found damaged while a run was reading it."})
        # The run may have stopped for a full disk, which is the error to show.
        with suppress(OSError):
            states.vouch()

    try:
        yield
    except Exception:
        check_again()
        raise
    check_again()


class _SavedStates:
    """A run's saved states. `sources` are the entries that this attempt at it trains on."""

    def __init__(self, folder: Path, sources: Sequence[Entry]) -> None:
        self._folder = folder
        self._sources = sources
        self._checked_file = folder.with_name(CHECKED_FILE)

    def vouch(self) -> None:
        """Notes that all the states so far come from sound tokens, and which entries the next will come from."""
        write_whole(self._checked_file, json.dumps([entry.name for entry in self._sources]).encode())

    def discard_if_tainted(self) -> Entry | None:
        """If damage has been found since the last check, deletes the later states, and returns the damaged entry."""
        checked_at, sources = self._last_check()
        damaged = next((entry for entry in sources if _was_damaged_since(checked_at, entry)), None)
        if damaged:
            for state in list(self._folder.glob("*/")):
                if state.stat().st_mtime_ns > checked_at:
                    shutil.rmtree(state)
        return damaged

    def _last_check(self) -> tuple[int, Sequence[Entry]]:
        """When it was, and of what. An earlier attempt may have read another variant's stream with the same tokens."""
        try:
            names = json.loads(self._checked_file.read_bytes())
        except (FileNotFoundError, ValueError):
            return 0, self._sources
        store = self._sources[0].store
        return self._checked_file.stat().st_mtime_ns, [Entry(store, *name.split("/")) for name in names]


def _was_damaged_since(time_ns: int, entry: Entry) -> bool:
    if any(fault != MISSING for fault in entry.check().values()):
        return True
    return entry.mark_file.exists() and entry.mark_file.stat().st_mtime_ns > time_ns
