"""The verify command: checks every file of a store. It deletes nothing, and marks what is damaged to be rebuilt."""

import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.report.table import Table, text_columns
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results import catalog, evidence, looks
from fineweb_ablate.results.catalog_files import CATALOG
from fineweb_ablate.store import records, replies
from fineweb_ablate.store.checksums import has_checksums
from fineweb_ablate.store.damage import describe_suspects, marked_entries, suspect_runs
from fineweb_ablate.store.entries import MANIFEST, MISSING, Entry, Faults
from fineweb_ablate.store.files import read_versioned
from fineweb_ablate.store.keys import KEY_PATTERN
from fineweb_ablate.text import counted
from training.config import LOG


class SmallFiles(NamedTuple):
    """One kind of the JSON files beside the entries. They have no checksum, so only their form can be checked."""

    pattern: str
    newest_format: int
    validate: Callable[[dict[str, Any]], object]


SMALL_FILES = (
    SmallFiles("experiments/*.json", records.FORMAT_VERSION, records.RECORD.validate_python),
    SmallFiles("catalogs/*.json", catalog.FORMAT_VERSION, CATALOG.validate_python),
    SmallFiles("evidence/*.json", evidence.FORMAT_VERSION, lambda content: dict(content["verdicts"])),
    SmallFiles(looks.FILE, looks.FORMAT_VERSION, lambda content: [_parts_of(look) for look in content["looks"]]),
)


class Finding(NamedTuple):
    entry: Entry
    faults: Faults
    is_checked_in_part: bool = False
    lacks_checkpoints: bool = False


def verify(config: Config) -> Outcome:
    store = config.store
    if not store.is_dir():
        raise UserError(f"There is no store at {store}. Give the folder that `run` had as workdir.")
    with ThreadPoolExecutor() as threads:
        findings = list(threads.map(_check, _entries(store)))
    labels = _labels(store)
    damaged = [
        {"entry": finding.entry.name, "label": labels.get(finding.entry.name), "files": finding.faults}
        for finding in findings
        if finding.faults
    ]
    suspects = {entry.name: suspect_runs(entry) for entry in marked_entries(store)}
    summary = {
        "entries": len(findings),
        "checked_in_part": sum(finding.is_checked_in_part for finding in findings),
        "runs_without_checkpoints": sum(finding.lacks_checkpoints for finding in findings),
        "damaged": damaged,
        "damaged_files": list(_damaged_small_files(store)),
        "damaged_replies": list(_damaged_replies(store)),
        "suspect_runs": {stream: runs for stream, runs in suspects.items() if runs},
    }
    has_failed = bool(summary["damaged"] or summary["damaged_files"] or summary["damaged_replies"])
    return Outcome(summary, _display(summary), _notes(summary, findings, labels), has_failed=has_failed)


def _entries(store: Path) -> list[Entry]:
    folders = sorted(store.glob("[!.]*/*/"))
    return [Entry(store, path.parent.name, path.name) for path in folders if re.fullmatch(KEY_PATTERN, path.name)]


def _check(entry: Entry) -> Finding:
    try:
        faults = entry.check(afresh=True)
    except UserError:
        return Finding(entry, {MANIFEST: "is from a newer fineweb-ablate, or its format number is damaged"})
    if faults and (entry.is_busy() or not entry.path.exists()):
        # Another command is replacing or deleting it, so only what has changed for certain counts.
        faults = {name: fault for name, fault in faults.items() if fault != MISSING}
    # A run's checkpoints may be deleted once they are scored.
    deleted = [
        name
        for name, fault in faults.items()
        if entry.stage == "train" and fault == MISSING and name not in (MANIFEST, LOG)
    ]
    manifest = entry.manifest()
    return Finding(
        entry=entry,
        faults={name: fault for name, fault in faults.items() if name not in deleted},
        is_checked_in_part=manifest is not None and not has_checksums(manifest),
        lacks_checkpoints=bool(deleted),
    )


def _damaged_small_files(store: Path) -> Iterator[dict[str, str]]:
    for kind in SMALL_FILES:
        for file in sorted(store.glob(kind.pattern)):
            try:
                kind.validate(read_versioned(file, kind.newest_format))
            except (ValueError, KeyError, TypeError, UserError):
                yield {"file": file.relative_to(store).as_posix(), "fault": "cannot be read"}


def _damaged_replies(store: Path) -> Iterator[dict[str, Any]]:
    """The logs of a rewrite's replies that have damaged lines."""
    for log in sorted(store.glob(replies.LOGS)):
        if count := replies.damaged_lines(log):
            yield {"file": log.relative_to(store).as_posix(), "replies": count}


def _parts_of(look: Mapping[str, Any]) -> list[Any]:
    return [look[part] for part in looks.Look.__required_keys__]


def _labels(store: Path) -> dict[str, str]:
    """What users know each entry as, by the entry's name."""
    labels: dict[str, str] = {}
    for file in store.glob("experiments/*.json"):
        # A damaged record is listed with the small files.
        with suppress(UserError):
            record = records.read_record(store, file.stem)
            labels |= {name: label for label, names in record.entries.items() for name in names} if record else {}
    return labels


def _display(summary: dict[str, Any]) -> list[Any]:
    rows = [
        [row["entry"], row["label"], name, fault] for row in summary["damaged"] for name, fault in row["files"].items()
    ]
    rows += [[None, None, row["file"], row["fault"]] for row in summary["damaged_files"]]
    rows += [[None, None, row["file"], f"damaged replies: {row['replies']:,}"] for row in summary["damaged_replies"]]
    other_files = len(summary["damaged_files"]) + len(summary["damaged_replies"])
    table = [render(Table(text_columns("entry", "task", "file", "fault"), rows))] if rows else []
    checked = counted(summary["entries"], "entry", "entries")
    conclusion = (
        f"Checked {checked}, {summary['checked_in_part']:,} of them only in part. "
        f"Damaged: {counted(len(summary['damaged']), 'entry', 'entries')} and {counted(other_files, 'other file')}."
    )
    return [*table, conclusion]


def _notes(summary: dict[str, Any], findings: list[Finding], labels: Mapping[str, str]) -> list[str]:
    notes = []
    if summary["damaged"]:
        notes.append(
            "Nothing was deleted. Restore the damaged files from a backup, or give your commands again: "
            "they rebuild what they need."
        )
    if any(_is_unmarked(finding) for finding in findings):
        notes.append("The store cannot be written, so damage could not be marked. Commands find it when they read it.")
    if summary["damaged_files"]:
        notes.append(
            "Files beside the entries are not rebuilt. Restore them, or delete them and run their experiments."
        )
    if summary["damaged_replies"]:
        notes.append(
            "A damaged reply is never used: it is asked for again when a rewrite needs it. Restore its file from a "
            "backup, or delete the damaged lines. The file's other replies are sound, so do not delete the file."
        )
    for stream, runs in summary["suspect_runs"].items():
        named = [f"{labels[name]} ({name})" if name in labels else name for name in runs]
        notes.append(f"{stream} was found damaged. {describe_suspects(named)}")
    if summary["checked_in_part"]:
        notes.append(
            "Entries of the first release have no checksums. Their keys and sizes were checked, "
            "and the fingerprints of streams, mixes, items and tokenizers."
        )
    if summary["runs_without_checkpoints"]:
        runs = counted(summary["runs_without_checkpoints"], "run lacks", "runs lack")
        notes.append(f"{runs} some checkpoints, which is not damage.")
    return notes


def _is_unmarked(finding: Finding) -> bool:
    return bool(finding.faults) and MANIFEST not in finding.faults and finding.entry.is_complete()
