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
    runs_read_in_part: dict[str, Task] = {}
    round_by_key = dict.fromkeys(assumed_done, 0)

    def has_enough_of_a_run(reader: Task, need: Task) -> bool:
        """A run is not trained again for the sake of a checkpoint that nobody reads."""
        if need.stage.resumable and need.entry(store).is_complete(reader.parts_read(need)):
            runs_read_in_part[need.key] = need
            return True
        return False

    def round_of(task: Task) -> int:
        if task.key not in round_by_key:
            if task.entry(store).is_complete():
                round_by_key[task.key] = 0
                stored.append(task)
            else:
                rounds_of_needs = [round_of(need) for need in task.needs if not has_enough_of_a_run(task, need)]
                round_by_key[task.key] = 1 + max(rounds_of_needs, default=0)
                rounds.setdefault(round_by_key[task.key], []).append(task)
        return round_by_key[task.key]

    for target in targets:
        round_of(target)
    stored += [run for key, run in runs_read_in_part.items() if key not in round_by_key]
    return Missing([rounds[number] for number in sorted(rounds)], stored)
