"""The gc command: finds the store entries that no experiment uses, and deletes them when told to."""

import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.keys import KEY_PATTERN
from fineweb_ablate.store.records import read_records, record_file, records_lock
from fineweb_ablate.text import unknown
from fineweb_ablate.workflow.order import Pipeline

# A listing pins a data set's commit, and is small.
NEVER_DELETED = ("listing",)


def collect_garbage(pipeline: Pipeline) -> Outcome:
    config = pipeline.config
    store, trash = config.store, config.store / ".scratch" / "trash"
    if not any(store.glob("experiments/*.json")):
        raise UserError(f"{store} has no record of any experiment, so nothing in it is known to be unused.")
    # An experiment records an entry before it relies on it, and cannot while this is held.
    with records_lock(store):
        records = read_records(store)
        forgotten = [record for record in records if config.forget in (record.id, record.name)]
        if config.forget and not forgotten:
            raise UserError(unknown("experiment", config.forget, {key for r in records for key in (r.id, r.name)}))
        used = {name for r in records if r not in forgotten for names in r.entries.values() for name in names}
        unused = [
            (entry, path)
            for entry, path in _contents(store)
            if f"{entry.stage}/{entry.key}" not in used and entry.stage not in NEVER_DELETED and not entry.is_busy()
        ]
        stages: dict[str, dict[str, int]] = {}
        for entry, path in unused:
            totals = stages.setdefault(entry.stage, {"entries": 0, "bytes": 0})
            totals["entries"] += path.is_dir()
            totals["bytes"] += sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
        if config.delete:
            trash.mkdir(exist_ok=True)
            for record in forgotten:
                record_file(store, record.id).unlink()
            for number, (_, path) in enumerate(unused):
                path.rename(trash / f"{time.time_ns()}-{number}")
    if config.delete:
        shutil.rmtree(trash, ignore_errors=True)

    experiments = [
        {
            "id": record.id,
            "name": record.name,
            "last_used": time.strftime("%Y-%m-%d %H:%M", time.localtime(record.last_used)),
            "forgotten": record in forgotten,
            "command": str(record.command_line),
        }
        for record in records
    ]
    entries, size = (sum(totals[key] for totals in stages.values()) for key in ("entries", "bytes"))
    known = Table(
        list(map(Column, ("id", "experiment", "last used", "kept", "command"))),
        [[e["id"], e["name"], e["last_used"], "no" if e["forgotten"] else "yes", e["command"]] for e in experiments],
    )
    found = Table(
        [Column("unused"), Column("entries", ","), Column("MB", ",.1f")],
        [[stage, totals["entries"], totals["bytes"] / 1e6] for stage, totals in stages.items()],
    )
    amount = f"{entries:,} entries, {size / 1e6:,.1f} MB"
    said = f"Deleted {amount}." if config.delete else f"Dry run: delete=true would delete {amount}."
    summary = {
        "experiments": experiments,
        "unused": stages,
        "entries": entries,
        "bytes": size,
        "deleted": config.delete,
    }
    return Outcome(summary, [*(render(table) for table in (known, found) if table.rows), said], [])


def _contents(store: Path) -> Iterator[tuple[Entry, Path]]:
    """Entries, and what attempts at them have left behind. A lock file stays, since a process may be opening it."""
    for path in sorted(store.glob("*/*")):
        name = (
            path.name
            if path.parent.name in ("unfinished", "failures", ".scratch")
            else f"{path.parent.name}-{path.name}"
        )
        if match := re.fullmatch(rf"(\w+)-({KEY_PATTERN})(\.(txt|partial|download|progress))?", name):
            yield Entry(store, match[1], match[2]), path
