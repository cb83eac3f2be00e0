"""executor=local: fills the store with worker processes on this machine."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from fineweb_ablate.console import console
from fineweb_ablate.errors import Cancelled, StageFailed
from fineweb_ablate.executors.cards import MOST_TASKS_ON_A_CARD, CardPool, cards_to_use, demand_of
from fineweb_ablate.executors.progress import Progress
from fineweb_ablate.executors.protocol import RUN_STAGES, Action, RunAction
from fineweb_ablate.executors.schedule import Lane, Placement, Schedule
from fineweb_ablate.executors.work_log import WorkLog
from fineweb_ablate.executors.worker_pool import WorkerKind, WorkerPool
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.stages.devices import announce_device
from fineweb_ablate.store.damage import DamagedEntry, known_damage
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.missing import find_missing
from fineweb_ablate.store.tasks import Assignment, Task
from fineweb_ablate.text import printable
from training import Diverged

CORES, GPUS = "cores", "GPUs"
SECONDS_BETWEEN_CHECKS = 0.5


def usable_cores() -> int:
    # A cluster job may use fewer cores than its node has.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass
class LocalExecutor:
    """Carries out each call before it returns. A task starts as soon as its inputs exist."""

    store: Path
    settings: ExecutorConfig
    pool: WorkerPool
    log: WorkLog = field(default_factory=WorkLog)
    is_cancelled: Callable[[], bool] = lambda: False
    # Stages that other jobs must have done, since those have the GPUs.
    left_to_other_jobs: Collection[str] = ()
    # Made when a call first needs a GPU.
    _cards: CardPool | None = field(default=None, init=False)

    @property
    def has_queued_work(self) -> bool:
        return False

    def compute(self, tasks: Sequence[Task]) -> None:
        missing = find_missing(tasks, self.store)
        for task in missing.stored:
            self.log.note_reuse(task)
        missing_keys = {task.key for task in missing.tasks}
        needs = {task.key: {need.key for need in task.needs} & missing_keys for task in missing.tasks}
        self.carry_out([task.assignment(self.store) for task in missing.tasks], needs)

    def then(self, label: str, key: str, action: Action, state: Any) -> None:
        action(state)

    def make_runs(self, graph: Graph, scored: bool, action: RunAction, state: Any) -> None:
        action(state, graph.chosen_runs, [stage for stage in RUN_STAGES if stage not in self.left_to_other_jobs])

    def carry_out(self, assignments: Sequence[Assignment], needs: Mapping[str, set[str]]) -> None:
        """Fill the assignments' entries, each after those whose keys `needs` has for it.

        After a failure nothing new starts, and what is running may finish and be stored. A run that diverges holds
        up only its own scoring, unless no run has yet shown the settings to be sound. A damaged entry holds up only
        what reads it, so that one pass finds all such entries.
        """
        if not assignments:
            return
        for assignment in assignments:
            if assignment.stage.name in self.left_to_other_jobs:
                problem = f"Another job should have done this, and has not: {assignment.label}. Run the command again."
                raise StageFailed("\n".join(filter(None, [known_damage(assignment.entry), problem])))
        # A call that was cut short has not given its cards back.
        self._cards = None
        schedule = Schedule(assignments, needs, self._place)
        running: dict[Future[bool], Assignment] = {}
        failure: BaseException | None = None
        divergence: BaseException | None = None
        damage: DamagedEntry | None = None
        with Progress(assignments) as progress:
            while True:
                if self.is_cancelled():
                    raise Cancelled("The experiment was cancelled. Finished work is stored: run it again to go on.")
                while not failure and (ready := schedule.take_next()):
                    assignment, lane = ready
                    _clear_last_attempt(assignment)
                    progress.note_start(assignment)
                    running[self._start(assignment, lane)] = assignment
                if not running:
                    break
                for future in wait(running, SECONDS_BETWEEN_CHECKS, FIRST_COMPLETED).done:
                    assignment = running.pop(future)
                    error = self._note_outcome(assignment, future)
                    schedule.finish(assignment, has_succeeded=not error)
                    if not error:
                        progress.note_success(assignment)
                    elif isinstance(error, DamagedEntry):
                        damage = DamagedEntry(damage.descriptions | error.descriptions) if damage else error
                    elif isinstance(error, Diverged) and self._has_trained_a_run():
                        divergence = divergence or error
                    else:
                        failure = failure or error
                progress.show(list(running.values()))
        if failure:
            raise failure
        if damage:
            raise damage
        if divergence:
            divergence.add_note("The other runs are done. `report` judges them, and lists what failed.")
            raise divergence

    def _place(self, assignment: Assignment) -> Placement:
        stage, settings = assignment.stage, self.settings
        # A finished run is scored before the next starts, so that results and faults show early.
        priority = 0 if stage.name == "eval" else 1
        workers = settings.workers or max(1, usable_cores() // settings.threads)
        if stage.uses_accelerator and announce_device(settings.device) == "cuda":
            # Several nodes serve one run at a time, since the launcher knows nothing of our cards.
            cards_of_a_run = settings.gpus if settings.nodes == 1 else len(self.pool.cards)
            if not self._cards:
                cards = cards_to_use(self.pool.cards, at_least=cards_of_a_run)
                self._cards = CardPool(cards, workers, host_bytes=psutil.virtual_memory().total)
            lane = Lane(GPUS, len(self._cards.cards) * MOST_TASKS_ON_A_CARD, self._cards)
            return Placement(lane, priority=priority, demand=demand_of(assignment, cards_of_a_run, self._cards.cards))
        ranks = settings.gpus if stage.name == "train" else 1
        return Placement(Lane(CORES, workers), slots_taken=min(ranks, workers), priority=priority)

    def _start(self, assignment: Assignment, lane: Lane) -> Future[bool]:
        kind = WorkerKind(self.settings.threads)
        if lane.cards:
            cards = lane.cards.names_lent_to(assignment.entry.key)
            kind = kind._replace(cards=cards, keeps_a_model=assignment.stage.name not in RUN_STAGES)
        return self.pool.start(assignment, kind)

    def _note_outcome(self, assignment: Assignment, future: Future[bool]) -> BaseException | None:
        """Put a success in the log, and a failure where `status` finds it. Returns the failure."""
        error = future.exception()
        if error:
            error.add_note(f"Stopped at: {assignment.label}")
            # The cause may be a full disk.
            with suppress(OSError):
                write_whole(assignment.entry.failure_file, str(error).encode(errors="replace"))
        elif future.result():
            self.log.computed[assignment.entry.key] = assignment.label
        else:
            self.log.reused[assignment.entry.key] = assignment.label
        return error

    def _has_trained_a_run(self) -> bool:
        return any(Entry(self.store, "train", key).exists() for key in (*self.log.computed, *self.log.reused))


def _clear_last_attempt(assignment: Assignment) -> None:
    entry = assignment.entry
    entry.failure_file.unlink(missing_ok=True)
    if damage := known_damage(entry):
        console.print(printable(f"{damage} Computing it again: {assignment.label}"))
    elif entry.exists() and not entry.is_complete():
        console.print(f"Files are missing or cut short in {entry.path}. Computing it again: {assignment.label}")
