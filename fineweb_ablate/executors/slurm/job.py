"""What runs inside a Slurm job. It reads the graph that was frozen at submission, and no configuration."""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fineweb_ablate.commands.run import carry_out
from fineweb_ablate.errors import FAILURES, USER_ERRORS, StageFailed, Terminated, describe
from fineweb_ablate.executors.local import MODEL_STAGES, LocalExecutor
from fineweb_ablate.executors.slurm.client import ask
from fineweb_ablate.executors.worker import supervising_workers
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report.terminal import show
from fineweb_ablate.store.records import Ledger
from fineweb_ablate.store.tasks import Assignment
from fineweb_ablate.tracking.tracker import Tracker
from fineweb_ablate.workflow.order import Pipeline


def supervise(action: Callable[[], None], marker: Path, requeues: int) -> None:
    # Slurm sends this shortly before the time limit.
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    marker.with_suffix(".failed").unlink(missing_ok=True)
    try:
        try:
            with supervising_workers():
                action()
        except Terminated:
            _requeue(requeues)
            sys.exit(128 + signal.SIGTERM)
        marker.with_suffix(".done").touch()
    except (*USER_ERRORS, *FAILURES) as error:
        # The cause may be a full disk.
        with suppress(OSError):
            marker.with_suffix(".failed").write_text(describe(error).removeprefix("Error: "))
        sys.exit(describe(error))


def _requeue(limit: int) -> None:
    """A job that was cancelled, or that Slurm has put back itself, is no longer listed as running."""
    # Some releases take an array's own id, which its last element has, for the whole array.
    ids = [os.environ.get(f"SLURM_ARRAY_{part}_ID") for part in ("JOB", "TASK")]
    job = "_".join(filter(None, ids)) or os.environ["SLURM_JOB_ID"]
    if ask("squeue", "--noheader", "--format=%T", f"--jobs={job}").strip() != "RUNNING":
        return
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= limit:
        raise StageFailed(f"Out of time or pre-empted, with all {limit} requeues used. Submit again to go on.")
    print("Saved. Going back into the queue.", flush=True)
    ask("scontrol", "requeue", job)


def run_jobs(jobs: list[Assignment], settings: ExecutorConfig) -> None:
    LocalExecutor(jobs[0].entry.store, settings).run(jobs)


def check_supply(frozen: Path) -> None:
    _pipeline(frozen, MODEL_STAGES).check_supply()


def check_runs(frozen: Path, scored: bool) -> None:
    _pipeline(frozen, MODEL_STAGES).prepare_runs(scored)


def make_run(frozen: Path, run: Run, stage: str, scored: bool) -> None:
    pipeline = _pipeline(frozen, set(MODEL_STAGES) - {stage})
    graph, executor = pipeline.graph, pipeline.executor
    if (twin := graph.first_alike(run)) != run:
        print(f"{run} has the same tokens as {twin}, whose jobs do the work.")
    elif tasks := [task for task in executor.missing_tasks(graph.goals(run, scored)) if task.stage.name == stage]:
        with pipeline.tracker:
            pipeline.tracker.follow([run])
            executor.ensure(tasks)
        show([], pipeline.tracker.problems + pipeline.tracker.notes, sys.stdout)


def finish(frozen: Path, command: str) -> None:
    pipeline = _pipeline(frozen, MODEL_STAGES)
    if pipeline.graph.checkpoint:
        pipeline.executor.elsewhere = ()
    outcome = carry_out(command, pipeline.graph, pipeline.executor)
    show(outcome.display, outcome.notes, sys.stdout)


def small_pipeline(graph: Graph, ledger: Ledger, elsewhere: Collection[str]) -> Pipeline:
    executor = LocalExecutor(graph.store, replace(graph.config.executor, workers=1), ledger, elsewhere)
    return Pipeline(graph, executor, Tracker(graph))


def _pipeline(frozen: Path, elsewhere: Collection[str]) -> Pipeline:
    graph, ledger = pickle.loads(frozen.read_bytes())
    return small_pipeline(graph, ledger, elsewhere)
