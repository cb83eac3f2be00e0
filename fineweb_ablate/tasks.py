"""A task is one store entry to fill. Tasks name the tasks that they read, and so form the stage graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fineweb_ablate.store import Entry, key_of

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
    """

    stage: Stage
    label: str
    inputs: Mapping[str, "Task | Sequence[Task]"] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    identity: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def description(self) -> dict[str, Any]:
        return {
            "stage": self.stage.name,
            "version": self.stage.version,
            "settings": self.settings,
            "identity": self.identity,
            "inputs": self._map_inputs(lambda task: f"{task.stage.name}/{task.key}"),
        }

    @cached_property
    def key(self) -> str:
        return key_of(self.description)

    @property
    def needs(self) -> list["Task"]:
        return [task for value in self.inputs.values() for task in ([value] if isinstance(value, Task) else value)]

    def entry(self, store: Path) -> Entry:
        return Entry(store, self.stage.name, self.key)

    def job(self, store: Path) -> "Job":
        paths = self._map_inputs(lambda task: task.entry(store).path)
        return Job(self.entry(store), self.stage, self.description, {**paths, **self.settings, **self.context})

    def _map_inputs(self, convert: Callable[["Task"], Any]) -> dict[str, Any]:
        return {
            name: convert(value) if isinstance(value, Task) else [convert(task) for task in value]
            for name, value in self.inputs.items()
        }


@dataclass(frozen=True)
class Job:
    """A task with its inputs resolved to paths: all that a worker needs."""

    entry: Entry
    stage: Stage
    description: dict[str, Any]
    arguments: dict[str, Any]


@cache
def library_versions(*names: str) -> dict[str, str]:
    return {name: version(name) for name in names}
