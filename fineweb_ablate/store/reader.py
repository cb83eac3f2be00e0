"""Reading what tasks have stored."""

from dataclasses import dataclass
from pathlib import Path

from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.tasks import Counts, Task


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
        return self.entry(task).path / name

    def has_counts(self, *tasks: Task | str | None) -> bool:
        """Whether all of them were stored, even if their large files have been deleted since."""
        return all(task is not None and self.entry(task).manifest() is not None for task in tasks)
