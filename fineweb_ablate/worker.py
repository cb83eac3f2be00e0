"""The pool of worker processes, and what runs in them."""

import gc
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fineweb_ablate.tasks import Job, Output

_pools: dict[tuple[int, int], ProcessPoolExecutor] = {}


def worker_pool(workers: int, threads: int) -> ProcessPoolExecutor:
    """Jobs of a multirun share it, since a worker takes seconds to load its libraries."""
    if (workers, threads) not in _pools:
        stop_workers()
        os.environ.update(_environment(threads))
        _pools[workers, threads] = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    return _pools[workers, threads]


def stop_workers(at_once: bool = False) -> None:
    """`at_once` loses only the running tasks: the store holds nothing half-written."""
    for worker in multiprocessing.active_children() if at_once else ():
        worker.terminate()
    while _pools:
        _pools.popitem()[1].shutdown(cancel_futures=True)


def _environment(threads: int) -> dict[str, str]:
    return {
        # The user's folder may hold an eval.py or a training/ that is not ours.
        "PYTHONSAFEPATH": "1",
        # The thread count decides the order of floating-point sums, so it must not follow the machine.
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads)),
        "TOKENIZERS_PARALLELISM": "false",
        "TQDM_DISABLE": "1",
        # Otherwise glibc hands each step's tensors back to the system, and faults them in again.
        **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**28)),
    }


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and die with the parent, however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The default of 700 spends much of a large library's import on collecting nothing.
    gc.set_threshold(50_000)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def run_job(job: Job) -> bool:
    """Fill the job's entry. False if another process had done so."""

    def report_progress(text: str) -> None:
        job.entry.progress_file.write_text(text)

    def write(folder: Path) -> dict:
        return job.stage.function(Output(folder, report_progress), **job.arguments)

    return job.entry.build(job.description, write)
