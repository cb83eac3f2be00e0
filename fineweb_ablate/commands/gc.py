"""The gc command: finds the store entries that no experiment uses, and deletes them when told to."""

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.catalog_files import catalog_files, read_all
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.keys import KEY_PATTERN
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import Record, read_records, record_file, records_lock
from fineweb_ablate.text import unknown

# A listing pins a data set's or a model's commit, and is small.
NEVER_DELETED = ("listing",)
# In these folders, what belongs to an entry is named STAGE-KEY.
FOLDERS_OF_LEFTOVERS = ("unfinished", "failures", ".scratch")


def collect_garbage(config: Config) -> Outcome:
    store, trash = Store(config.store), config.store / ".scratch" / "trash"
    if not any(store.folder.glob("experiments/*.json")):
        raise UserError(f"{store.folder} has no record of any experiment, so nothing in it is known to be unused.")
    # An experiment records an entry before it relies on it, and cannot while this is held.
    with records_lock(store.folder):
        records = read_records(store.folder)
        forgotten = _records_to_forget(records, config.forget)
        unused = _unused([record for record in records if record not in forgotten], store)
        by_stage = _totals(unused)
        if config.delete:
            trash.mkdir(exist_ok=True)
            for record in forgotten:
                for file in (*catalog_files(store, record.id), record_file(store.folder, record.id)):
                    file.unlink(missing_ok=True)
            for number, (_, path) in enumerate(unused):
                path.rename(trash / f"{time.time_ns()}-{number}")
    if config.delete:
        shutil.rmtree(trash, ignore_errors=True)

    summary = {
        "experiments": [_describe(record, record in forgotten) for record in records],
        "unused": by_stage,
        "entries": sum(totals["entries"] for totals in by_stage.values()),
        "bytes": sum(totals["bytes"] for totals in by_stage.values()),
        "deleted": config.delete,
    }
    return Outcome(summary, _display(summary), [])


def _records_to_forget(records: Sequence[Record], name_or_id: str | None) -> list[Record]:
    forgotten = [record for record in records if name_or_id in (record.id, record.name)]
    if name_or_id and not forgotten:
        raise UserError(
            unknown("experiment", name_or_id, {name for record in records for name in (record.id, record.name)})
        )
    return forgotten


def _unused(records: Sequence[Record], store: Store) -> list[tuple[Entry, Path]]:
    used: set[str] = set()
    for record in records:
        used.update(*record.entries.values())
        used.update(*(catalog.entry_names for catalog in read_all(store, record.id)))
    return [
        (entry, path)
        for entry, path in _contents(store.folder)
        if f"{entry.stage}/{entry.key}" not in used and entry.stage not in NEVER_DELETED and not entry.is_busy()
    ]


def _contents(store: Path) -> Iterator[tuple[Entry, Path]]:
    """Entries, and what attempts at them have left behind. A lock file stays, since a process may be opening it."""
    for path in sorted(store.glob("*/*")):
        folder = path.parent.name
        name = path.name if folder in FOLDERS_OF_LEFTOVERS else f"{folder}-{path.name}"
        if match := re.fullmatch(rf"(\w+)-({KEY_PATTERN})(\.(txt|partial|download|progress))?", name):
            yield Entry(store, match[1], match[2]), path


def _totals(unused: Sequence[tuple[Entry, Path]]) -> dict[str, dict[str, int]]:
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
        list(map(Column, ("id", "experiment", "last used", "kept", "command"))),
        [
            [row["id"], row["name"], row["last_used"], "no" if row["forgotten"] else "yes", row["command"]]
            for row in summary["experiments"]
        ],
    )
    unused = Table(
        [Column("unused"), Column("entries", ","), Column("MB", ",.1f")],
        [[stage, totals["entries"], totals["bytes"] / 1e6] for stage, totals in summary["unused"].items()],
    )
    amount = f"{summary['entries']:,} entries, {summary['bytes'] / 1e6:,.1f} MB"
    conclusion = f"Deleted {amount}." if summary["deleted"] else f"Dry run: delete=true would delete {amount}."
    return [*(render(table) for table in (experiments, unused) if table.rows), conclusion]
