"""What runs inside a Slurm job. It reads what was frozen at submission, and no configuration."""

import gzip
import os
import pickle
import signal
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fineweb_ablate.errors import StageFailed, Terminated, describe
from fineweb_ablate.executors.local import LocalExecutor
from fineweb_ablate.executors.slurm.client import ask
from fineweb_ablate.executors.slurm.queue import DONE, FAILED
from fineweb_ablate.executors.worker_pool import WorkerPool, worker_pool
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.library_errors import FAILURES, USER_ERRORS
from fineweb_ablate.store.tasks import Assignment
from fineweb_ablate.text import printable

# All that one job does, given its workers.
JobBody = Callable[[WorkerPool], object]


def supervise(body: JobBody, marker: Path, requeues: int) -> None:
    """Run the body, and leave `marker` with the suffix .done or .failed. Out of time, save and requeue."""
    # Slurm sends this shortly before the time limit.
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    marker.with_suffix(FAILED).unlink(missing_ok=True)
    try:
        try:
            with worker_pool() as pool:
                body(pool)
        except Terminated:
            _requeue(requeues)
            sys.exit(128 + signal.SIGTERM)
        marker.with_suffix(DONE).touch()
    except (*USER_ERRORS, *FAILURES) as error:
        # The cause may be a full disk.
        with suppress(OSError):
            marker.with_suffix(FAILED).write_text(describe(error).removeprefix("Error: "))
        sys.exit(describe(error))


def filling(assignments: list[Assignment], settings: ExecutorConfig) -> JobBody:
    """The body of one element of an array. Its tasks' descriptions are much alike, and shrink when compressed."""
    return partial(_fill_packed_entries, zlib.compress(pickle.dumps(assignments), level=1), settings)


def _fill_packed_entries(packed: bytes, settings: ExecutorConfig, pool: WorkerPool) -> None:
    assignments = pickle.loads(zlib.decompress(packed))
    LocalExecutor(assignments[0].entry.store, settings, pool).carry_out(assignments, needs={})


def act_on_frozen_state(
    file: Path, action: Callable[..., object], arguments: tuple[Any, ...], pool: WorkerPool
) -> None:
    """The body of a check, of a run's training or scoring, or of the command's last step."""
    with gzip.open(file) as frozen:
        thaw = pickle.load(frozen)
    state = thaw(pool)
    action(state, *arguments)
    for note in state.notes:
        print(printable(f"Note: {note}"))


def _requeue(limit: int) -> None:
    # Some releases take an array's own id, which its last element has, for the whole array.
    array_ids = [os.environ.get(f"SLURM_ARRAY_{part}_ID") for part in ("JOB", "TASK")]
    job_id = "_".join(filter(None, array_ids)) or os.environ["SLURM_JOB_ID"]
    # A job that was cancelled, or that Slurm has put back itself, is no longer listed as running.
    if ask("squeue", "--noheader", "--format=%T", f"--jobs={job_id}").strip() != "RUNNING":
        return
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= limit:
        raise StageFailed(f"Out of time or pre-empted, with all {limit} requeues used. Submit again to go on.")
    print("Saved. Going back into the queue.", flush=True)
    ask("scontrol", "requeue", job_id)
