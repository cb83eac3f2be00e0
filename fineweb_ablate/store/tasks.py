"""A task is one store entry to fill. Tasks name the tasks that they read, and so form the stage graph."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fineweb_ablate.errors import UserError
from fineweb_ablate.store.entries import WHOLE, Entry
from fineweb_ablate.store.keys import KEY_PATTERN, key_of

# What a stage's function returns, for its manifest: small facts that can be read without the entry's files.
Counts = dict[str, Any]


@dataclass(frozen=True)
class Output:
    """Where a stage function writes. A resumable one may keep state in `resume_folder`, and must heed `signals`."""

    folder: Path
    progress_file: Path
    resume_folder: Path
    signals: set[int]
    # Which part of its work the task is at.
    progress_prefix: str = ""

    def report_progress(self, text: str) -> None:
        self.progress_file.write_text(self.progress_prefix + text)

    def __truediv__(self, name: str) -> Path:
        return self.folder / name


class Cost(NamedTuple):
    """CPU time and disk space."""

    seconds: float
    bytes: float


FREE = Cost(0, 0)


@dataclass(frozen=True)
class Stage:
    """One kind of work. Stages that fill the same kind of entry in different ways share a name and a version."""

    # The folder of its entries in the store.
    name: str
    # Raise it when the output changes, so that older entries are not reused.
    version: int
    # `function(out, **inputs, **settings, **context)` fills an entry.
    function: Callable[..., Counts]
    # What progress lines call its work, in a user's words: "Extracting text". Stages of one job share a line.
    activity: str = ""
    # Whether it runs on a GPU where there is one.
    uses_accelerator: bool = False
    # Whether its files outlive a failure, so that it can go on from there.
    resumable: bool = False
    # Whether its tasks are small and can fail cheaply, and so are made before any data.
    runs_first: bool = False
    # What `plan` expects of one page, as docs/results.md measures it. A stage that takes under 2% is left free.
    cost_per_page: Cost = FREE
    # In place of that, for a task with this extractor or function.
    cost_by_method: Mapping[str, Cost] = field(default_factory=dict, compare=False)
    # The tokens that a task writes, for a stage whose size follows the run's budget and not the pages.
    tokens_written: Callable[["Task"], int] | None = None


class Part(NamedTuple):
    """A file or a folder that a task reads, of one of its inputs or of an entry whose path is in its context."""

    of: "Task | Entry"
    name: str = WHOLE


class Read(NamedTuple):
    """What a worker checks of one entry before a task reads it."""

    entry: Entry
    parts: tuple[str, ...]
    # Whether the task is keyed on what the entry holds, and not on the entry.
    is_in_context: bool = False
    # Whether the task does without the entry unless it is complete.
    is_optional: bool = False


@dataclass(frozen=True, eq=False)
class Task:
    """One entry to fill. Its key covers the stage's name and version, `inputs`, `settings` and `identity`."""

    stage: Stage
    # What users see. It is not in the key, and so tells that a task with a new key takes an older one's place.
    label: str
    # The tasks that it reads. The function gets their entries' folders.
    inputs: Mapping[str, "Task | Sequence[Task]"] = field(default_factory=dict)
    # In the key, and passed to the function.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # Only in the key: digests, and the versions of libraries.
    identity: Mapping[str, Any] = field(default_factory=dict)
    # Only passed to the function: what cannot change the result, such as the path of a file whose digest is keyed.
    context: Mapping[str, Any] = field(default_factory=dict)
    # When each such file was last modified, to tell if it changes before it is read.
    files: Mapping[Path, int] = field(default_factory=dict)
    # What is checked before it is read. An input that is not named here is checked whole.
    reads: Sequence[Part] = ()

    @property
    def description(self) -> dict[str, Any]:
        return {
            "stage": self.stage.name,
            "version": self.stage.version,
            "settings": self.settings,
            "identity": self.identity,
            "inputs": {
                name: value.name if isinstance(value, Task) else [task.name for task in value]
                for name, value in self.inputs.items()
            },
        }

    @cached_property
    def key(self) -> str:
        return key_of(self.description)

    @cached_property
    def name(self) -> str:
        return f"{self.stage.name}/{self.key}"

    @property
    def needs(self) -> list["Task"]:
        """The tasks that it reads, each once."""
        needs: list[Task] = []
        for value in self.inputs.values():
            needs += [value] if isinstance(value, Task) else value
        return list(dict.fromkeys(needs))

    def entry(self, store: Path) -> Entry:
        return Entry(store, self.stage.name, self.key)

    def assignment(self, store: Path) -> "Assignment":
        parts_by_input: dict[str, list[str]] = {}
        for part in self.reads:
            if isinstance(part.of, Task):
                parts_by_input.setdefault(part.of.name, []).append(part.name)
        return Assignment(
            label=self.label,
            entry=self.entry(store),
            stage=self.stage,
            description=self.description,
            context=self.context,
            files=self.files,
            parts_by_input=parts_by_input,
            parts_in_context=[(part.of, part.name) for part in self.reads if isinstance(part.of, Entry)],
        )

    def parts_read(self, need: "Task") -> tuple[str, ...]:
        """Which parts of one of its inputs it reads."""
        return tuple(part.name for part in self.reads if part.of is need) or (WHOLE,)


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs of a task. It works the paths out itself: a submission has far too many to make."""

    label: str
    entry: Entry
    stage: Stage
    description: dict[str, Any]
    context: Mapping[str, Any]
    files: Mapping[Path, int]
    # By the input's name. Any other input is read whole.
    parts_by_input: Mapping[str, Sequence[str]]
    parts_in_context: Sequence[tuple[Entry, str]]

    @property
    def arguments(self) -> dict[str, Any]:
        """What the stage's function is called with."""
        store = self.entry.store
        paths = {
            name: store / value if isinstance(value, str) else [store / entry for entry in value]
            for name, value in self.description["inputs"].items()
        }
        return {**paths, **self.description["settings"], **self.context}

    @property
    def reads(self) -> list[Read]:
        store = self.entry.store
        reads = [Read(entry, (part,), is_in_context=True) for entry, part in self.parts_in_context]
        inputs = self.description["inputs"].values()
        for name in dict.fromkeys(name for value in inputs for name in ([value] if isinstance(value, str) else value)):
            parts = tuple(dict.fromkeys(self.parts_by_input.get(name, [WHOLE])))
            reads.append(Read(Entry(store, *name.split("/")), parts))
        for value in self.context.values():
            if isinstance(value, Entry):
                reads.append(Read(value, (WHOLE,), is_optional=True))
        return reads + _reads_of_stored_files(self.files, store)

    def check_unchanged(self) -> None:
        """Refuses to work on other files or libraries than the key names. A task may wait for days, or move away."""
        require_unmodified(self.files)
        for name, wanted in self.description["identity"].get("libraries", {}).items():
            installed = library_versions(name)[name]
            if installed != wanted:
                raise UserError(f"The command began with {name} {wanted}, and this worker has {installed}.")


def _reads_of_stored_files(files: Iterable[Path], store: Path) -> list[Read]:
    """A file that the user names may lie in the store, as a run's checkpoint does. Its whole folder is checked."""
    reads = []
    for folder in {file.parent.resolve() for file in files}:
        if folder.is_relative_to(store.resolve()):
            place = folder.relative_to(store.resolve()).parts
            if len(place) >= 2 and re.fullmatch(KEY_PATTERN, place[1]):
                reads.append(Read(Entry(store, place[0], place[1]), ("/".join(place[2:]),)))
    return reads


def walk(targets: Iterable[Task], skip: Callable[[Task], bool] | None = None) -> list[Task]:
    """The targets and all that they read, inputs first. Tasks that share a key but not a label all come.

    It does not go on from a task that it is to `skip`.
    """
    seen: set[Task] = set()
    in_order = []

    def visit(tasks: Iterable[Task]) -> None:
        for task in tasks:
            if task not in seen:
                seen.add(task)
                if not (skip and skip(task)):
                    for needs in task.inputs.values():
                        visit([needs] if isinstance(needs, Task) else needs)
                    in_order.append(task)

    visit(targets)
    return in_order


def modified_times(files: Iterable[Path]) -> dict[Path, int]:
    return {file: file.stat().st_mtime_ns for file in files}


def require_unmodified(times: Mapping[Path, int]) -> None:
    for file, modified in times.items():
        if file.stat().st_mtime_ns != modified:
            raise UserError(f"{file} has changed since the command began. Run it again.")


@cache
def library_versions(*names: str) -> dict[str, str]:
    # Every worker loads this module, and has no use for versions.
    from importlib.metadata import version

    return {name: version(name) for name in names}
