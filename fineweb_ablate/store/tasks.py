"""A task is one store entry to fill. Tasks name the tasks that they read, and so form the stage graph."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fineweb_ablate.errors import UserError
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.keys import key_of

Counts = dict[str, Any]


@dataclass(frozen=True)
class Output:
    """Where a stage function writes. A resumable one may keep state in `resume_folder`, and must heed `signals`."""

    folder: Path
    progress_file: Path
    resume_folder: Path
    signals: set[int]

    def report_progress(self, text: str) -> None:
        self.progress_file.write_text(text)

    def __truediv__(self, name: str) -> Path:
        return self.folder / name


@dataclass(frozen=True)
class Stage:
    """`function(out, **inputs, **settings, **context)` fills an entry. Raise `version` when its output changes."""

    name: str
    version: int
    function: Callable[..., Counts]
    uses_accelerator: bool = False
    resumable: bool = False


@dataclass(frozen=True, eq=False)
class Task:
    """The key covers `settings`, `identity` and the keys of `inputs`.

    `identity` is not passed to the function: it holds digests and library versions. `context` is not in the
    key: it holds what cannot change the result, such as the path of a file whose digest is in `identity`.
    `files` has the time at which each such file was last modified, to tell if it changes before it is read.
    """

    stage: Stage
    label: str
    inputs: Mapping[str, "Task | Sequence[Task]"] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    identity: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[Path, int] = field(default_factory=dict)

    @cached_property
    def description(self) -> dict[str, Any]:
        return {
            "stage": self.stage.name,
            "version": self.stage.version,
            "settings": self.settings,
            "identity": self.identity,
            "inputs": self._map_inputs(lambda task: task.name),
        }

    @cached_property
    def key(self) -> str:
        return key_of(self.description)

    @property
    def name(self) -> str:
        return f"{self.stage.name}/{self.key}"

    @property
    def needs(self) -> list["Task"]:
        return [task for value in self.inputs.values() for task in ([value] if isinstance(value, Task) else value)]

    def entry(self, store: Path) -> Entry:
        return Entry(store, self.stage.name, self.key)

    def assignment(self, store: Path) -> "Assignment":
        paths = self._map_inputs(lambda task: task.entry(store).path)
        arguments = {**paths, **self.settings, **self.context}
        return Assignment(self.label, self.entry(store), self.stage, self.description, arguments, self.files)

    def _map_inputs(self, convert: Callable[["Task"], Any]) -> dict[str, Any]:
        return {
            name: convert(value) if isinstance(value, Task) else [convert(task) for task in value]
            for name, value in self.inputs.items()
        }


@dataclass(frozen=True)
class Assignment:
    """A task with its inputs resolved to paths: all that a worker needs."""

    label: str
    entry: Entry
    stage: Stage
    description: dict[str, Any]
    arguments: dict[str, Any]
    files: Mapping[Path, int]

    def check_unchanged(self) -> None:
        """A job may wait for days, or run on another machine. Its result must still be the one that its key names."""
        for file, modified in self.files.items():
            if file.stat().st_mtime_ns != modified:
                raise UserError(f"{file} has changed since the command began. Run it again.")
        for name, wanted in self.description["identity"].get("libraries", {}).items():
            if (found := library_versions(name)[name]) != wanted:
                raise UserError(f"The command began with {name} {wanted}, and this worker has {found}.")


def walk(targets: Iterable[Task]) -> Iterator[Task]:
    """The targets and all that they read, inputs first. Tasks that share a key but not a label all come."""
    seen: set[Task] = set()

    def visit(tasks: Iterable[Task]) -> Iterator[Task]:
        for task in tasks:
            if task not in seen:
                seen.add(task)
                yield from visit(task.needs)
                yield task

    return visit(targets)


def modified_times(files: Iterable[Path]) -> dict[Path, int]:
    return {file: file.stat().st_mtime_ns for file in files}


@cache
def library_versions(*names: str) -> dict[str, str]:
    return {name: version(name) for name in names}
