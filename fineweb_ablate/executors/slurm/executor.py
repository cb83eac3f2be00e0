"""executor=slurm: submits whatever is neither stored nor queued, linked by dependencies, and returns.

Where that is more than the site lets one user queue, the work goes in waves. A submission stops at the first job that
does not fit, and ends with a job that waits for the wave and then submits again.
"""

import gzip
import math
import os
import pickle
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.executors.protocol import RUN_STAGES, Action, RunAction
from fineweb_ablate.executors.slurm import client, job, resources
from fineweb_ablate.executors.slurm.limits import FEWEST_JOBS, Limit, Room
from fineweb_ablate.executors.slurm.queue import Element, JobRecord, Queue, job_ids
from fineweb_ablate.executors.slurm.sbatch import TooManyJobs, check_path, sbatch
from fineweb_ablate.executors.work_log import WorkLog
from fineweb_ablate.experiment.executor import ExecutorConfig, Resources
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.locks import locked
from fineweb_ablate.store.missing import find_missing
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.text import counted

DEFAULT_ARRAY_SIZE = 64
FROZEN_FILE = "graph.pickle.gz"
# The label of the job that submits the next wave.
NEXT_WAVE = "finish submitting"


class QueueIsFull(Exception):
    """Not even the job that would go on later can be queued. The submission must be tried again."""

    def __init__(self, reason: str, largest_array: int | None = None) -> None:
        super().__init__(reason)
        # If there is one, a submission with arrays up to this size may succeed at once.
        self.largest_array = largest_array


class SlurmExecutor:
    """Each call queues jobs behind those of the calls before it.

    An action's `state` needs a method `frozen()`. That returns a function which can be pickled, and which makes the
    job's copy of the state from the job's workers. The copy's `notes` go into the job's log.
    """

    def __init__(self, store: Path, settings: ExecutorConfig, experiment_id: str, log: WorkLog) -> None:
        self.store = store
        self.settings = settings
        self.experiment_id = experiment_id
        self.log = log
        # For the user: a row for each new job or array, the jobs that an earlier command had queued, and notes.
        self.submitted: list[dict[str, str | int]] = []
        self.already_queued: list[Element] = []
        self.notes: dict[str, None] = {}
        # The jobs that the next one must wait for.
        self.last_jobs: list[Element] = []
        # Why the rest of the work is left to the next wave, if it is.
        self.deferral: str | None = None

        self._largest_array = client.largest_array()
        # Read before the store, so that a job that ends meanwhile is not missed in both.
        self._queue = Queue(store.parent)
        self._queue.ask_about(self._queue.elements)
        self._token = secrets.token_hex(3)
        self._folder = self._queue.folder / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{self._token}"
        self._keys_behind_last_jobs: set[str] = set()
        self._last_array: list[Element] = []
        self._frozen_bytes = 0
        self._resources_by_stage: dict[tuple[str, bool], Resources] = {}
        self._cancel_jobs_that_cannot_run()

    @property
    def has_queued_work(self) -> bool:
        return bool(self.last_jobs or self.deferral)

    def compute(self, tasks: Sequence[Task]) -> None:
        """Queue an array for each round of tasks and kind of resources."""
        if self.deferral:
            return
        missing = find_missing(tasks, self.store, assumed_done=self._keys_behind_last_jobs)
        for task in missing.stored:
            self.log.note_reuse(task)
        for round_tasks in missing.rounds:
            self._keys_behind_last_jobs |= {task.key for task in round_tasks}
            queued: list[Element] = []
            by_kind: dict[tuple[str, bool], list[Task]] = {}
            for task in round_tasks:
                if element := self._queue.pending(task.key):
                    queued.append(element)
                else:
                    by_kind.setdefault((task.stage.name, task.stage.uses_accelerator), []).append(task)
            by_resources: dict[str, list[Task]] = {}
            for alike in by_kind.values():
                by_resources.setdefault(repr(self._resources_for(alike[0])), []).extend(alike)
            self.already_queued += queued
            new = [element for alike in by_resources.values() for element in self._queue_array(alike)]
            # A new job waits for all the last ones, and so stands for them. One that was queued before does not.
            self.last_jobs = [*queued, *(new or self.last_jobs)]
            if self.deferral:
                return

    def then(self, label: str, key: str, action: Action, state: Any) -> None:
        """Act here if nothing is queued, and otherwise in a job."""
        if self.has_queued_work:
            self._queue_action(label, key, action, state)
        else:
            action(state)

    def end_with(self, label: str, key: str, action: Action, submit_again: Action, state: Any) -> None:
        """Queue the last job. It calls `action`, or `submit_again` if some of the work is left to the next wave."""
        if not self.deferral:
            self._queue_action(label, key, action, state, is_last=True)
        # Each refusal of the next wave's job costs this wave its last array.
        while reason := self.deferral:
            if self._own_job and not self.last_jobs:
                raise QueueIsFull(reason)
            self.deferral = None
            self._queue_action(NEXT_WAVE, key_of([NEXT_WAVE, key]), submit_again, state, is_last=True)
            if not self.deferral:
                self.notes[f"{reason}, so the job '{NEXT_WAVE}' submits the rest when those before it have run."] = None
                return
            withdrawn = self._withdraw_last_array()
            if not withdrawn or (withdrawn > 1 and not self.last_jobs):
                raise QueueIsFull(reason, largest_array=withdrawn - 1 if withdrawn else None)

    def make_runs(self, graph: Graph, scored: bool, action: RunAction, state: Any) -> None:
        """Queue a training job and a scoring job for each run, behind the base model's of an annealing."""

        if self.deferral:
            return
        wanted: dict[str, Resources] = {}

        def queue_run(run: Run, is_scored: bool) -> list[Element]:
            jobs: list[Element] = []
            for stage in self._stages_left(graph, run, is_scored):
                if stage not in wanted:
                    wanted[stage], notes = resources.for_run(graph.config, stage)
                    self.notes |= dict.fromkeys(notes)
                jobs = self._queue_job(
                    label=f"{stage} {run}",
                    key=graph.run_key(run, stage),
                    make_body=partial(self._frozen_action, action, state, [run], [stage]),
                    wanted=wanted[stage],
                    given=self.settings.resources(stage),
                    after=jobs or self.last_jobs,
                    nodes=self.settings.nodes if stage == "train" else 1,
                    run=run,
                )
            return jobs

        for base_run in graph.base_runs:
            # Only training reads the base model, so runs that are trained do not need it back.
            if any("train" in self._stages_left(graph, run, scored) for run in graph.chosen_runs):
                self.last_jobs = queue_run(base_run, is_scored=False) or self.last_jobs
        jobs_of_runs = [element for run in graph.chosen_runs for element in queue_run(run, scored)]
        self.last_jobs = list(dict.fromkeys([*self.last_jobs, *jobs_of_runs]))

    def _queue_action(self, label: str, key: str, action: Action, state: Any, is_last: bool = False) -> None:
        wanted = resources.for_check(self.settings)
        self.last_jobs = self._queue_job(
            label=label,
            # An action writes to its experiment's record, so another experiment's job cannot stand in for it.
            key=key_of([self.experiment_id, key]),
            make_body=partial(self._frozen_action, action, state),
            wanted=wanted,
            given=wanted,
            after=self.last_jobs,
            is_last=is_last,
        )

    @cached_property
    def _own_job(self) -> Element | None:
        """The job that is making this submission, if it is one of the workdir's."""
        job_id = os.environ.get("SLURM_JOB_ID")
        return next((element for element in self._queue.elements if job_id and element.id == job_id), None)

    @cached_property
    def _room(self) -> Room:
        """With a place kept for the last job. Slurm is asked only once there is something to submit."""
        room, last_job = Room(self.settings.max_jobs), resources.for_check(self.settings)
        room.check_allows(last_job, FEWEST_JOBS)
        room.take(last_job, 1)
        return room

    def _places(self, wanted: Resources, useful: int) -> int:
        """How many of `useful` elements to queue now. With none, the rest of the work is left to the next wave."""
        if self.deferral:
            return 0
        self._room.check_allows(wanted, 1)
        limit = self._room.tightest(wanted)
        # An array that has to wait for this wave anyway does better to wait for its places as well.
        if limit.left >= useful or (limit.left and not self.last_jobs):
            return min(useful, limit.left)
        if self._own_job and not (self.last_jobs or self.submitted):
            _check_can_free_up(limit)
        self.deferral = _is_reached(limit)
        return 0

    def _withdraw_last_array(self) -> int:
        """Cancel the job or array that was submitted last, to make room. Returns its number of elements."""
        elements, self._last_array = self._last_array, []
        if elements:
            client.ask("scancel", "--quiet", *job_ids(elements))
            shutil.rmtree(elements[0].folder, ignore_errors=True)
            self._queue.forget(elements)
            self.submitted.pop()
            self.last_jobs = [*(kept for kept in self.last_jobs if kept not in elements), *elements[0].after]
        return len(elements)

    def _stages_left(self, graph: Graph, run: Run, scored: bool) -> list[str]:
        """Those of a run's stages that need a job. Until its stream is stored, that is all of them."""
        stages = list(RUN_STAGES) if scored else ["train"]
        if not graph.has_stream(run):
            return stages
        if graph.first_alike(run) != run:
            return []
        missing = find_missing(graph.goals(run, scored), self.store)
        for task in missing.stored:
            self.log.note_reuse(task)
        return [stage for stage in stages if any(task.stage.name == stage for task in missing.tasks)]

    def _cancel_jobs_that_cannot_run(self) -> None:
        """Those that wait for a job that has failed. Slurm removes them too, but in its own time."""
        elements = self._queue.of(self.experiment_id)
        doomed = [element for element in elements if element.state == "PENDING" and not element.will_finish]
        if doomed:
            # They may be another user's.
            with suppress(StageFailed):
                client.ask("scancel", *job_ids(doomed))

    def _resources_for(self, task: Task) -> Resources:
        stage = task.stage
        if stage.name in RUN_STAGES:
            return resources.for_model(self.settings, stage.name)
        # Working them out may take a question to Slurm.
        kind = (stage.name, stage.uses_accelerator)
        if kind not in self._resources_by_stage:
            self._resources_by_stage[kind], notes = resources.for_data(self.settings, stage)
            self.notes |= dict.fromkeys(notes)
        return self._resources_by_stage[kind]

    def _queue_array(self, tasks: list[Task]) -> list[Element]:
        """An element takes many tasks, so no array is too large."""
        wanted = self._resources_for(tasks[0])
        gpus = wanted.gpus or 0
        workers = max(1, (wanted.cpus or 0) // self.settings.threads)
        settings = replace(self.settings, workers=workers, nodes=1, gpus=gpus or 1, device="auto" if gpus else "cpu")
        useful_size = math.ceil(len(tasks) / (gpus or workers))
        size = self._places(wanted, min(useful_size, self.settings.workers or DEFAULT_ARRAY_SIZE, self._largest_array))
        while size:
            try:
                return self._submit_array([tasks[index::size] for index in range(size)], wanted, settings)
            except TooManyJobs as refusal:
                # A limit that Slurm has not told of.
                size = 0 if self.last_jobs else size // 2
                if not size:
                    self.deferral = str(refusal)
        return []

    def _submit_array(self, shares: list[list[Task]], wanted: Resources, settings: ExecutorConfig) -> list[Element]:
        record = JobRecord(
            label=", ".join(dict.fromkeys(task.stage.name for share in shares for task in share)),
            experiment=self.experiment_id,
            run=None,
            keys=[[task.key for task in share] for share in shares],
        )
        bodies = [job.filling([task.assignment(self.store) for task in share], settings) for share in shares]
        return self._submit(record, bodies, wanted, self.last_jobs, nodes=1)

    def _queue_job(
        self,
        label: str,
        key: str,
        make_body: Callable[[], job.JobBody],
        wanted: Resources,
        given: Resources,
        after: list[Element],
        nodes: int = 1,
        run: Run | None = None,
        is_last: bool = False,
    ) -> list[Element]:
        """Queue one job, unless one with that key is queued already. Returns what a later job must wait for.

        `given` is the part of `wanted` that the user has set.
        """
        element = self._queue.pending(key)
        if element and element is not self._own_job:
            self.already_queued.append(element)
            # An earlier command queued it, so it need not wait for all of `after`.
            return [*after, element]
        if is_last:
            # It takes the place that was kept for it.
            self._room.take(wanted, -1)
            if not (limit := self._room.tightest(wanted)).left:
                _check_can_free_up(limit)
                raise QueueIsFull(_is_reached(limit))
        elif not self._places(wanted, 1):
            return after
        record = JobRecord(label=label, experiment=self.experiment_id, run=run, keys=[[key]])
        body = make_body()
        wanted = resources.with_room_for_graph(wanted, given, self._frozen_bytes)
        try:
            return self._submit(record, [body], wanted, after, nodes)
        except TooManyJobs as refusal:
            self.deferral = str(refusal)
            return after

    def _frozen_action(self, action: Callable[..., object], state: Any, *arguments: Any) -> job.JobBody:
        """The body of a job that calls the action. The state is large, so it is written once for all of them."""
        file = self._folder / FROZEN_FILE
        if not self._frozen_bytes:
            frozen = pickle.dumps(state.frozen())
            self._frozen_bytes = len(frozen)
            write_whole(file, gzip.compress(frozen, compresslevel=1))
        return partial(job.act_on_frozen_state, file, action, arguments)

    def _submit(
        self, record: JobRecord, bodies: Sequence[job.JobBody], wanted: Resources, after: list[Element], nodes: int
    ) -> list[Element]:
        after = list(dict.fromkeys(after))
        safe_label = re.sub(r"[^A-Za-z0-9]+", "-", record.label)[:60]
        folder = self._folder / f"{len(self.submitted):03}-{safe_label}-{self._token}"
        elements = self._queue.add(folder, record, after)
        programs = [
            partial(job.supervise, body, element.marker, wanted.requeues or 0)
            for body, element in zip(bodies, elements, strict=True)
        ]
        try:
            ids = sbatch(folder, programs, wanted, nodes, job_ids(after))
        except UserError as error:
            shutil.rmtree(folder)
            self._queue.forget(elements)
            if wanted.gpus and not wanted.partition:
                error.add_note(
                    "It asks for GPUs in the default partition. If they are in another, name that in "
                    "executor.stages.NAME.partition, for train, eval, classify and model_edit."
                )
            stay = counted(len(self.submitted), "job or array before it stays", "jobs or arrays before it stay")
            queued = f"The {stay} queued."
            error.add_note(f"Stopped at: {record.label}. {queued if self.submitted else 'Nothing was submitted.'}")
            raise
        for element, job_id in zip(elements, ids, strict=True):
            element.id = job_id
        self._room.take(wanted, len(elements))
        self._last_array = elements
        self.submitted.append({"job": job_ids(elements)[0], "work": record.label, "elements": len(elements)})
        return elements


def _is_reached(limit: Limit) -> str:
    return f"{limit.name} allows {limit.most:,} jobs in the queue"


def _check_can_free_up(limit: Limit) -> None:
    """Several experiments' jobs may hold all the places while each waits for one. One of them has to give way."""
    if len(limit.jobs) > 1 and all(NEXT_WAVE.replace(" ", "-") in name for name in limit.jobs):
        raise StageFailed(
            f"{_is_reached(limit)}, which is too few for {len(limit.jobs)} experiments at once. "
            "Give the command again when the others are done."
        )


@contextmanager
def submitting(store: Path, settings: ExecutorConfig, experiment_id: str, log: WorkLog) -> Iterator[SlurmExecutor]:
    """An executor for one submission. Two users who submit at once take turns, or both would find the queue empty."""
    check_path(store)
    with locked(store / ".scratch" / "slurm.lock"):
        yield SlurmExecutor(store, settings, experiment_id, log)
