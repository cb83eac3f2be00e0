"""What checks have found, kept beside the entries so that other processes and later commands know it.

`store/damaged/STAGE-KEY.json` marks an entry's damaged files, which are left where they are:

    {"format": 1, "had_checksums": true, "files": {"tokens.bin": [SIZE, MODIFIED_NS, CHANGED_NS]}}

A mark holds only while its file is as it was, so it lapses when the entry is rebuilt or restored from a backup. It
stays until `gc` deletes the entry, since it also tells when damage was last found.

`store/.scratch/STAGE-KEY.checked` has, for each large file, its state and the time at which it was last found sound.
"""

import json
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from fineweb_ablate.store.files import read_versioned, write_whole
from fineweb_ablate.store.locks import locked

FORMAT_VERSION = 1
MARKS_FOLDER = "damaged"
# A smaller file is hashed as quickly as a note on it is shared.
LARGE_FILE_BYTES = 2**22
# A failing disk changes none of a file's times, so a check must not be believed for long.
SECONDS_TRUSTED = 15 * 60


def read_mark(mark_file: Path) -> dict[str, Any]:
    """Empty if there is none. One that cannot be read is no loss: the next check finds the damage again."""
    try:
        mark = read_versioned(mark_file, FORMAT_VERSION)
        return {"had_checksums": bool(mark["had_checksums"]), "files": dict(mark["files"])}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}


def marked_files(mark_file: Path, folder: Path) -> list[str]:
    """The files of the entry in `folder` that were found damaged, and have not been replaced since."""
    return [name for name, state in read_mark(mark_file).get("files", {}).items() if _state(folder / name) == state]


def update_mark(
    mark_file: Path, folder: Path, *, damaged: Collection[str], sound: Collection[str], has_checksums: bool
) -> None:
    """Marks the damaged files, and unmarks sound ones that were once misread."""
    before = set(marked_files(mark_file, folder))
    after = before.difference(sound).union(damaged)
    if after != before:
        mark = {
            "format": FORMAT_VERSION,
            "had_checksums": has_checksums and read_mark(mark_file).get("had_checksums", True),
            "files": {name: _state(folder / name) for name in sorted(after)},
        }
        # The store may be full or read-only. The reader is told of the damage all the same.
        with suppress(OSError):
            write_whole(mark_file, json.dumps(mark).encode())


def shared_check(notes_file: Path, folder: Path, name: str, is_sound: Callable[[], bool], afresh: bool) -> bool:
    """What `is_sound` says of a file. Of a large file's many readers, one asks, and the others take its word."""
    state = _state(folder / name)
    if not state or state[0] < LARGE_FILE_BYTES:
        return is_sound()

    def was_sound_lately() -> bool:
        noted_state, noted_at = _read_notes(notes_file).get(name, (None, 0))
        return not afresh and noted_state == state and abs(time.time() - noted_at) < SECONDS_TRUSTED

    if was_sound_lately():
        return True
    with ExitStack() as lock:
        # In a store that is full or read-only, each reader checks for itself.
        with suppress(OSError):
            lock.enter_context(locked(notes_file.with_name(f"{notes_file.name}.lock")))
        if was_sound_lately():
            return True
        if not is_sound():
            return False
        with suppress(OSError):
            write_whole(notes_file, json.dumps(_read_notes(notes_file) | {name: [state, time.time()]}).encode())
        return True


def _read_notes(notes_file: Path) -> dict[str, Any]:
    try:
        return json.loads(notes_file.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _state(file: Path) -> list[int] | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    # Unlike mtime, ctime also moves when a copy keeps the old timestamps.
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
