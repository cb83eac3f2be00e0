"""Reading what tasks have stored."""

from dataclasses import dataclass
from pathlib import Path

from fineweb_ablate.store.damage import require_sound
from fineweb_ablate.store.entries import WHOLE, Entry
from fineweb_ablate.store.tasks import Counts, Read, Task


@dataclass(frozen=True)
class Store:
    """Finds an entry by the task that fills it, or by its name, STAGE/KEY."""

    folder: Path

    def entry(self, task: Task | str) -> Entry:
        if isinstance(task, Task):
            return task.entry(self.folder)
        stage, key = task.split("/")
        return Entry(self.folder, stage, key)

    def counts(self, task: Task | str) -> Counts:
        return self.entry(task).counts

    def file(self, task: Task | str, name: str) -> Path:
        """The path of one of an entry's files or folders, to be read now. Raises DamagedEntry if it is not sound."""
        entry = self.entry(task)
        require_sound([Read(entry, (name,))])
        return entry.path / name

    def folder_of(self, task: Task | str) -> Path:
        """As `file`, for a reader of the whole entry."""
        return self.file(task, WHOLE)

    def is_sound(self, task: Task | str, name: str = WHOLE) -> bool:
        """Whether it is stored and undamaged, for a reader that can do without it."""
        return not self.entry(task).check([name])

    def has_counts(self, *tasks: Task | str | None) -> bool:
        """Whether all of them were stored, even if their large files have been deleted since."""
        return all(task is not None and self.entry(task).manifest() is not None for task in tasks)
