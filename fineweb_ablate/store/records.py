"""Which store entries each experiment uses, and the command line that made it."""

import os
import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.store.command_line import CommandLine
from fineweb_ablate.store.files import read_versioned, write_whole
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Task, walk

FORMAT_VERSION = 1
SEARCH_SUFFIX = "-selected"

# For each task's label, its entries as STAGE/KEY.
Entries = dict[str, set[str]]


@dataclass(frozen=True)
class Record:
    format: int
    id: str
    name: str
    command_line: CommandLine
    has_variants: bool
    last_used: float
    entries: Entries


RECORD = TypeAdapter(Record)


def record_file(store: Path, id_: str) -> Path:
    return store / "experiments" / f"{id_}.json"


def records_lock(store: Path) -> FileLock:
    return FileLock(store / ".scratch" / "experiments.lock")


def read_records(store: Path) -> list[Record]:
    """The latest first."""
    return sorted(map(_read, (store / "experiments").glob("*.json")), key=lambda record: -record.last_used)


def _read(file: Path) -> Record:
    try:
        return RECORD.validate_python(read_versioned(file, FORMAT_VERSION))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged. Delete it, and run its experiment again before any `gc`.") from error


class Ledger:
    """One command's hand on its experiment's record. An entry is recorded before it is computed."""

    def __init__(self, experiment: Experiment, searches: bool = False) -> None:
        """A search has a record of its own, so that neither it nor the experiment supersedes the other's runs."""
        self.store, line = experiment.config.store, experiment.command_line
        if self.store.is_relative_to(line.folder):
            # So that the folder can move, with the workdir in it.
            line = replace(line, folder=Path(os.path.relpath(line.folder, self.store)))
        self.id = key_of([line.folder, line.config_dir, sorted(line.defining), experiment.sweep_id])[:8]
        id_, name = (own + SEARCH_SUFFIX * searches for own in (self.id, experiment.name))
        self.record = Record(FORMAT_VERSION, id_, name, line, bool(experiment.variants), 0, {})
        self.file = record_file(self.store, id_)
        self._cancellation_file = record_file(self.store, self.id).with_suffix(".cancelled")
        self.used: Entries = {}
        self.earlier = self._stored()
        self._last_cancellation = self._cancellation()

    def add(self, targets: Iterable[Task]) -> None:
        is_new = False
        for task in walk(targets):
            # A checkpoint that a run starts from may lie in the store.
            inside = (file.relative_to(self.store).parts for file in task.files if file.is_relative_to(self.store))
            for label, entry in [(task.label, task.name), *(("starting point", "/".join(p[:2])) for p in inside)]:
                is_new |= entry not in self.used.setdefault(label, set())
                self.used[label].add(entry)
        if is_new:
            self._write(superseded={})

    def finish(self, is_whole: bool) -> None:
        """Let go of what this command has superseded: everything else, if it did all of the experiment."""
        if self.used:
            self._write({label: old for label, old in self.earlier.items() if is_whole or label in self.used})

    def cancel(self) -> bool:
        """Commands that are running see this, on any machine. Returns whether any has ever run."""
        if has_run := any(self.file.parent.glob(f"{self.id}*.json")):
            self._cancellation_file.write_text(secrets.token_hex())
        return has_run

    @property
    def is_cancelled(self) -> bool:
        return self._cancellation() != self._last_cancellation

    def _cancellation(self) -> str | None:
        return self._cancellation_file.read_text() if self._cancellation_file.exists() else None

    def _stored(self) -> Entries:
        return _read(self.file).entries if self.file.exists() else {}

    def _write(self, superseded: Mapping[str, set[str]]) -> None:
        with records_lock(self.store):
            entries = {label: old - superseded.get(label, set()) for label, old in self._stored().items()}
            for label, own in self.used.items():
                entries[label] = entries.get(label, set()) | own
            entries = {label: names for label, names in entries.items() if names}
            write_whole(self.file, RECORD.dump_json(replace(self.record, last_used=time.time(), entries=entries)))
