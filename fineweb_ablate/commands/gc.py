"""The gc command: finds the store entries that no experiment uses, and deletes them when told to."""

import errno
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.report.table import Column, Table, text_columns
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.catalog_files import catalog_files, read_all
from fineweb_ablate.store.entries import MANIFEST, Entry
from fineweb_ablate.store.groupings import GROUPINGS_FOLDER
from fineweb_ablate.store.keys import KEY_PATTERN
from fineweb_ablate.store.locks import delete_if_idle
from fineweb_ablate.store.marks import MARKS_FOLDER
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import Record, read_records, record_file, records_lock
from fineweb_ablate.text import counted, unknown

# A listing pins a data set's or a model's commit, and is small.
NEVER_DELETED = ("listing",)
# In these folders, what belongs to an entry is named STAGE-KEY.
FOLDERS_OF_LEFTOVERS = ("unfinished", "failures", MARKS_FOLDER, ".scratch")
# In .scratch/, the start of the name of whatever is being deleted.
TRASH = "trash"


# What belongs to an entry: its folder, or something that an attempt at it or a check of it has left.
Belonging = tuple[Entry, Path]


class Garbage(NamedTuple):
    records: list[Record]
    forgotten: list[Record]
    unused: list[Belonging]


def collect_garbage(config: Config) -> Outcome:
    store = Store(config.store)
    # A gc that was killed may have deleted the records that this command names.
    was_interrupted = bool(_trash(store.folder))
    if not was_interrupted:
        _check_records(store, config.forget)
    if config.delete:
        garbage, by_stage = _delete_garbage(store, config.forget)
    else:
        garbage = _find_garbage(store, config.forget)
        by_stage = _totals(garbage.unused)

    summary = {
        "experiments": [_describe(record, record in garbage.forgotten) for record in garbage.records],
        "unused": by_stage,
        "entries": sum(totals["entries"] for totals in by_stage.values()),
        "bytes": sum(totals["bytes"] for totals in by_stage.values()),
        "deleted": config.delete,
    }
    notes = []
    if was_interrupted:
        remedy = "This one has finished its work." if config.delete else "delete=true finishes its work."
        notes.append(f"An earlier gc was interrupted. {remedy}")
    return Outcome(summary, _display(summary), notes)


def _check_records(store: Store, name_or_id: str | None) -> None:
    records = read_records(store.folder)
    if not records:
        raise UserError(f"{store.folder} has no record of any experiment, so nothing in it is known to be unused.")
    names = {name for record in records for name in (record.id, record.name)}
    if name_or_id and name_or_id not in names:
        raise UserError(unknown("experiment", name_or_id, names))


def _find_garbage(store: Store, name_or_id: str | None) -> Garbage:
    records = read_records(store.folder)
    forgotten = [record for record in records if name_or_id in (record.id, record.name)]
    unused = _unused([record for record in records if record not in forgotten], store) if records else []
    return Garbage(records, forgotten, unused)


def _delete_garbage(store: Store, name_or_id: str | None) -> tuple[Garbage, dict[str, dict[str, int]]]:
    """Returns what was deleted, and its totals. Giving the command again after a kill at any point finishes it."""
    _delete_all(_trash(store.folder))
    _delete_idle_locks(store.folder)
    totals_before: dict[str, dict[str, int]] = {}
    with ExitStack() as lock:
        # An experiment records an entry before it relies on it, and cannot while this is held.
        while not _has_room_to(partial(lock.enter_context, records_lock(store.folder))):
            # Nor can it while there is no room for the lock's file, so one thing can go without the lock.
            garbage = _find_garbage(store, name_or_id)
            totals_before = totals_before or _totals(garbage.unused)
            if not garbage.unused:
                _delete_all(_forgotten_files(garbage, store))
                return garbage, totals_before
            _delete_all([garbage.unused[0][1]])
        garbage = _find_garbage(store, name_or_id)
        totals = totals_before or _totals(garbage.unused)
        for number, (_, path) in enumerate(garbage.unused):
            # Renaming is quick, so the lock is not held for long, and it needs no new inode.
            discarded = store.folder / ".scratch" / f"{TRASH}-{time.time_ns()}-{number}"
            with suppress(FileNotFoundError):
                if not _has_room_to(partial(path.rename, discarded)):
                    _delete_all([path])
        _delete_all(_forgotten_files(garbage, store))
    _delete_all(_trash(store.folder))
    return garbage, totals


def _has_room_to(act: Callable[[], object]) -> bool:
    """Acts, unless the disk or the quota has no block or inode left for that."""
    try:
        act()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


def _trash(store: Path) -> list[Path]:
    return list(store.glob(f".scratch/{TRASH}*"))


def _forgotten_files(garbage: Garbage, store: Store) -> list[Path]:
    """Each record comes after its catalogs, which nothing would find without it. Groupings go with the last record."""
    files = list(store.folder.glob(f"{GROUPINGS_FOLDER}/*")) if garbage.forgotten == garbage.records else []
    for record in garbage.forgotten:
        files += [*catalog_files(store, record.id), record_file(store.folder, record.id)]
    return files


def _delete_all(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            # Without its manifest, what is left of an entry is never taken for one.
            (path / MANIFEST).unlink(missing_ok=True)
            # Another gc may be deleting it too.
            with suppress(FileNotFoundError):
                shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _delete_idle_locks(store: Path) -> None:
    """Those of killed processes, and of the first release, which left them all."""
    for file in [*store.glob(".scratch/*.lock"), *store.glob("replies/*.lock")]:
        delete_if_idle(file)


def _unused(records: Sequence[Record], store: Store) -> list[Belonging]:
    used: set[str] = set()
    for record in records:
        used.update(*record.entries.values())
        used.update(*(catalog.entry_names for catalog in read_all(store, record.id)))
    return [
        (entry, path)
        for entry, path in _contents(store.folder)
        if entry.name not in used and entry.stage not in NEVER_DELETED and not entry.is_busy()
    ]


def _contents(store: Path) -> Iterator[Belonging]:
    """All but lock files, which only their holder may delete."""
    for path in sorted(store.glob("*/*")):
        folder = path.parent.name
        name = path.name if folder in FOLDERS_OF_LEFTOVERS else f"{folder}-{path.name}"
        suffix = r"(\.(txt|json|partial|parts|download|progress|checked))?" if folder in FOLDERS_OF_LEFTOVERS else ""
        if match := re.fullmatch(rf"(\w+)-({KEY_PATTERN}){suffix}", name):
            yield Entry(store, match[1], match[2]), path


def _totals(unused: Sequence[Belonging]) -> dict[str, dict[str, int]]:
    by_stage: dict[str, dict[str, int]] = {}
    for entry, path in unused:
        totals = by_stage.setdefault(entry.stage, {"entries": 0, "bytes": 0})
        if path.is_dir():
            totals["entries"] += 1
        totals["bytes"] += sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    return by_stage


def _describe(record: Record, is_forgotten: bool) -> dict[str, Any]:
    return {
        "id": record.id,
        "name": record.name,
        "last_used": time.strftime("%Y-%m-%d %H:%M", time.localtime(record.last_used)),
        "forgotten": is_forgotten,
        "command": str(record.command_line),
    }


def _display(summary: dict[str, Any]) -> list[Any]:
    experiments = Table(
        text_columns("id", "experiment", "last used", "kept", "command"),
        [
            [row["id"], row["name"], row["last_used"], "no" if row["forgotten"] else "yes", row["command"]]
            for row in summary["experiments"]
        ],
    )
    unused = Table(
        [Column("unused"), Column("entries", ","), Column("MB", ",.1f")],
        [[stage, totals["entries"], totals["bytes"] / 1e6] for stage, totals in summary["unused"].items()],
    )
    amount = f"{counted(summary['entries'], 'entry', 'entries')}, {summary['bytes'] / 1e6:,.1f} MB"
    conclusion = f"Deleted {amount}." if summary["deleted"] else f"Dry run: delete=true would delete {amount}."
    return [*(render(table) for table in (experiments, unused) if table.rows), conclusion]
