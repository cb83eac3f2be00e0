"""Fills the store with a pool of local processes."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path

from fineweb_ablate.console import console
from fineweb_ablate.errors import Cancelled, StageFailed
from fineweb_ablate.executors.progress import BatchProgress
from fineweb_ablate.executors.worker import submit
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.stages.train import TRAIN
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.records import Ledger
from fineweb_ablate.store.tasks import Assignment, Task
from training import Diverged

MODEL_STAGES = ("train", "eval")
WORKER_DIED = "A worker died, perhaps for lack of memory. Run again to go on from here."


class LocalExecutor:
    """Remembers the label of each task that it computed or reused. Workers start when work turns up.

    The stages in `elsewhere` are left to other jobs, which have the GPUs.
    """

    def __init__(
        self, store: Path, config: ExecutorConfig, ledger: Ledger | None = None, elsewhere: Collection[str] = ()
    ) -> None:
        self.store, self.config, self.ledger, self.elsewhere = store, config, ledger, elsewhere
        self.workers = config.workers or max(1, usable_cores() // config.threads)
        self.computed: dict[str, str] = {}
        self.reused: dict[str, str] = {}
        self.diverged: dict[str, BaseException] = {}

    def missing(self, targets: Iterable[Task], assumed: Iterable[str] = ()) -> list[list[Task]]:
        """The work that `targets` lack, in batches that read only from earlier ones. `assumed` keys count as done."""
        batches: dict[int, list[Task]] = {}
        depths = dict.fromkeys(assumed, 0)

        def depth(task: Task) -> int:
            if task.key not in depths:
                if task.entry(self.store).is_complete():
                    depths[task.key] = 0
                    self._note_reuse(task)
                else:
                    depths[task.key] = 1 + max(map(depth, task.needs), default=0)
                    batches.setdefault(depths[task.key], []).append(task)
            return depths[task.key]

        for target in targets:
            depth(target)
        return [batches[level] for level in sorted(batches)]

    def missing_tasks(self, targets: Iterable[Task]) -> list[Task]:
        return [task for batch in self.missing(targets) for task in batch]

    def claim(self, targets: Iterable[Task]) -> None:
        if self.ledger:
            self.ledger.add(targets)

    def ensure(self, targets: Iterable[Task]) -> None:
        """A run that diverges holds up only its own scoring, unless no run has yet shown the settings to be sound."""
        self.claim(targets := list(targets))
        for batch in self.missing(targets):
            ready = (task for task in batch if self.diverged.keys().isdisjoint(need.key for need in task.needs))
            self.run([task.assignment(self.store) for task in ready])
        for error in self.diverged.values():
            error.add_note("The other runs are done. `report` judges them, and lists what failed.")
            raise error

    def run(self, batch: Sequence[Assignment]) -> None:
        """After a failure nothing new starts, and what is running may finish and be stored."""
        if not batch:
            return
        if others := [job.label for job in batch if job.stage.name in self.elsewhere]:
            raise StageFailed(f"Another job should have done this, and has not: {others[0]}. Run the command again.")
        if 0 < len(on_cpu := [job for job in batch if not job.stage.uses_accelerator]) < len(batch):
            # Otherwise the few workers that a GPU allows would do all of it.
            self.run(on_cpu)
            batch = [job for job in batch if job.stage.uses_accelerator]
        workers, slots = self._capacity(batch)
        waiting, done = deque(batch), 0
        running: dict[Future[bool], Assignment] = {}
        failure: BaseException | None = None
        with BatchProgress(batch) as progress:
            while running or (waiting and not failure):
                if self.ledger and self.ledger.is_cancelled:
                    raise Cancelled("The experiment was cancelled. Finished work is stored: run it again to go on.")
                while waiting and len(running) < slots and not failure:
                    # What another command is computing comes last, so that the two share the work.
                    waiting.remove(job := next((job for job in waiting if not job.entry.is_busy()), waiting[0]))
                    running[self._start(job, workers)] = job
                for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                    job = running.pop(future)
                    if error := future.exception():
                        error = _record_failure(_explain(error, job), job)
                        if isinstance(error, Diverged) and self._has_trained:
                            self.diverged[job.entry.key] = error
                        else:
                            failure = failure or error
                    else:
                        (self.computed if future.result() else self.reused)[job.entry.key] = job.label
                    done += not error
                progress.update(done, list(running.values()))
        if failure:
            raise failure

    def _capacity(self, batch: Sequence[Assignment]) -> tuple[int, int]:
        """The processes in the pool, and the jobs that run at once."""
        on_gpu = any(job.stage.uses_accelerator for job in batch) and choose_device(self.config.device) == "cuda"
        ranks = self.config.gpus if any(job.stage == TRAIN for job in batch) else 1
        # Each process that has used a GPU keeps some of its memory, so only one may.
        gpus = 1 if batch[0].stage.name in MODEL_STAGES else self.config.gpus // self.config.nodes
        workers = gpus if on_gpu else self.workers
        return workers, max(1, workers // ranks)

    def _submit(self, job: Assignment, workers: int) -> Future[bool]:
        return submit(job, workers, self.config.threads)

    def _start(self, job: Assignment, workers: int) -> Future[bool]:
        job.entry.failure_file.unlink(missing_ok=True)
        if job.entry.path.exists() and not job.entry.is_complete():
            console.print(f"Files are missing or cut short in {job.entry.path}. Computing it again: {job.label}")
        try:
            return self._submit(job, workers)
        except BrokenProcessPool as error:
            raise _explain(error, job) from error

    @property
    def _has_trained(self) -> bool:
        return any(Entry(self.store, TRAIN.name, key).path.exists() for key in (*self.computed, *self.reused))

    def _note_reuse(self, task: Task) -> None:
        """A stored result also stands for the work that led to it."""
        if task.key not in self.computed and task.key not in self.reused:
            self.reused[task.key] = task.label
            for need in task.needs:
                self._note_reuse(need)


def _explain(error: BaseException, job: Assignment) -> BaseException:
    if isinstance(error, BrokenProcessPool):
        error = StageFailed(WORKER_DIED)
    error.add_note(f"Stopped at: {job.label}")
    return error


def _record_failure(error: BaseException, job: Assignment) -> BaseException:
    # The cause may be a full disk.
    with suppress(OSError):
        write_whole(job.entry.failure_file, str(error).encode(errors="replace"))
    return error


def usable_cores() -> int:
    # A cluster job may use fewer cores than its node has.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
