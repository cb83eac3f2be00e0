"""Which of a set of tasks are still to be done."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from fineweb_ablate.store.tasks import Task


class Missing(NamedTuple):
    # The tasks of each round read only what is stored, or what earlier rounds make.
    rounds: list[list[Task]]
    # The stored tasks at which the search stopped. What they were made from need not be in the store.
    stored: list[Task]

    @property
    def tasks(self) -> list[Task]:
        return [task for tasks in self.rounds for task in tasks]


def find_missing(targets: Iterable[Task], store: Path, assumed_done: Collection[str] = ()) -> Missing:
    """The targets that the store lacks, and all that it lacks to make them. `assumed_done` has keys."""
    rounds: dict[int, list[Task]] = {}
    stored: list[Task] = []
    round_by_key = dict.fromkeys(assumed_done, 0)

    def round_of(task: Task) -> int:
        if task.key not in round_by_key:
            if task.entry(store).is_complete():
                round_by_key[task.key] = 0
                stored.append(task)
            else:
                round_by_key[task.key] = 1 + max(map(round_of, task.needs), default=0)
                rounds.setdefault(round_by_key[task.key], []).append(task)
        return round_by_key[task.key]

    for target in targets:
        round_of(target)
    return Missing([rounds[number] for number in sorted(rounds)], stored)
