"""Gives a report again without redoing it, while nothing that it read or wrote has changed.

Judging and drawing take seconds, mostly to load pandas, SciPy and matplotlib. So each experiment's last report is kept
in `reports/.shown/ID.json`, which may be deleted at any time:

    {"format": 1, "read": KEY, "written": KEY, "json": {...}, "display": [...], "notes": [...]}

`read` covers the catalog, the size and times of every file of its entries, this program's own files, and the versions
of the libraries that judge and draw. `written` covers the report's files, and what it has left in the store.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.process_state import IMPORTED_AT_NS, INSTALL_FOLDER, LIBRARIES
from fineweb_ablate.report.terminal_table import TerminalTable
from fineweb_ablate.results import looks
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.store.files import unless_read_only, write_whole
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.locks import locked
from fineweb_ablate.store.marks import MARKS_FOLDER
from fineweb_ablate.store.tasks import library_versions

FORMAT_VERSION = 1
# With more, looking at every file would take longer than the report.
MOST_ENTRIES = 5_000
REPORTING_LIBRARIES = ("numpy", "scipy", "pandas", "matplotlib", "jinja2")


def last_report_or(make_report: Callable[[], Outcome], stored: StoredExperiment) -> Outcome:
    """The experiment's last report if that still holds, and otherwise a new one."""
    file = stored.store.folder.parent / "reports" / ".shown" / f"{stored.record_id}.json"
    # Taken first, so that a run which ends while the report is being made outdates it.
    read = _key_of_all_read(stored)
    if read and (last := _last_report(file, read, stored)):
        return last
    with one_report_at_a_time(stored):
        outcome = make_report()
        if read:
            _keep(outcome, file, read, stored)
    return outcome


def one_report_at_a_time(stored: StoredExperiment) -> AbstractContextManager[None]:
    """Surrounds the making of a report, so that none is kept with files that another has replaced meanwhile."""
    files_key = key_of([stored.catalog.name, stored.catalog.sweep_id])
    return locked(stored.store.folder / ".scratch" / f"report-{files_key}.lock")


def _last_report(file: Path, read: str, stored: StoredExperiment) -> Outcome | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        last = json.loads(file.read_bytes())
        if (last["format"], last["read"]) == (FORMAT_VERSION, read) and (
            last["written"] == _key_of_all_written(last["json"], stored.store.folder)
        ):
            display = [part if isinstance(part, str) else TerminalTable(**part) for part in last["display"]]
            return Outcome(last["json"], list(display), last["notes"], experiment=stored)

    return None


def _keep(outcome: Outcome, file: Path, read: str, stored: StoredExperiment) -> None:
    kept = {
        "format": FORMAT_VERSION,
        "read": read,
        "written": _key_of_all_written(outcome.json, stored.store.folder),
        "json": outcome.json,
        "display": [asdict(part) if isinstance(part, TerminalTable) else part for part in outcome.display],
        "notes": outcome.notes,
    }
    with unless_read_only():
        write_whole(file, json.dumps(kept).encode())


def _key_of_all_read(stored: StoredExperiment) -> str | None:
    """None if the report is not to be kept."""
    if len(stored.catalog.entry_names) > MOST_ENTRIES:
        return None
    program = list(_states(INSTALL_FOLDER / package for package in ("fineweb_ablate", *LIBRARIES)))
    # After an upgrade during a long run, the old code's report must not be kept as the new code's.
    if any(changed > IMPORTED_AT_NS for *_, changed in program):
        return None
    store = stored.store.folder
    entries = [stored.store.entry(name) for name in sorted(stored.catalog.entry_names)]
    places = [
        *(place for entry in entries for place in (entry.path, entry.failure_file)),
        store / MARKS_FOLDER,
    ]
    asked_for = [list(stored.narrowed_to), stored.typed_variant, stored.seed, list(stored.notes)]
    versions = library_versions(*REPORTING_LIBRARIES)
    return key_of([to_json(stored.catalog).decode(), asked_for, list(_states(places)), program, versions])


def _key_of_all_written(summary: dict[str, Any], store: Path) -> str:
    by_format = [*summary["tables"].values(), *summary["figures"].values(), summary["methods"]]
    files = [summary["report"], *(file for files in by_format for file in files.values())]
    return key_of(list(_states([*files, store / looks.FILE, store / "evidence"])))


def _states(places: Iterable[Path | str]) -> Iterator[tuple[str, int, int, int]]:
    """The path, size and times of each of these files, and of each file in these folders."""
    for place in places:
        files = [str(place)]
        for folder, subfolders, names in os.walk(place):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            files += [f"{folder}/{name}" for name in sorted(names)]
        for file in files[1:] or files:
            with suppress(FileNotFoundError, NotADirectoryError):
                state = Path(file).stat()
                # The second time shows a change even if the first is put back.
                yield file, state.st_size, state.st_mtime_ns, state.st_ctime_ns
