"""The pool of worker processes, and what runs in them."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fineweb_ablate.errors import Cancelled, Terminated
from fineweb_ablate.inputs.network import offline_environment
from fineweb_ablate.store.tasks import Assignment, Output
from training.signals import on_signals

PARENTS_SIGNALS = (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)

# transformers imports torchao wherever it is installed, and that warns of kernels that only a GPU needs.
for name in ("torchao", "torch.utils._pytree"):
    logging.getLogger(name).setLevel(logging.ERROR)

_pools: dict[tuple[int, int], ProcessPoolExecutor] = {}


@contextmanager
def supervising_workers() -> Iterator[None]:
    """Passes SIGUSR1 on to them, and stops them at the end. SIGTERM raises `Terminated`."""

    def receive(number: int) -> None:
        if number == signal.SIGTERM:
            # A second one must not cut short the wait for the save.
            signal.signal(number, lambda *_: None)
            raise Terminated
        _signal_workers(number)

    with on_signals(receive):
        try:
            yield
        finally:
            _stop_workers(at_once=isinstance(sys.exception(), KeyboardInterrupt | Cancelled))


def submit(job: Assignment, workers: int, threads: int) -> Future[bool]:
    pool = _pool(workers, threads)
    # A worker that this starts inherits the mask, and so cannot meet a signal before it is ready to ignore it.
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, PARENTS_SIGNALS)
    try:
        return pool.submit(run_job, job)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _pool(workers: int, threads: int) -> ProcessPoolExecutor:
    """Jobs of a multirun share it, since a worker takes seconds to load its libraries."""
    if (workers, threads) not in _pools:
        _stop_workers()
        os.environ.update(worker_environment(threads) | offline_environment())
        _pools[workers, threads] = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    return _pools[workers, threads]


def _stop_workers(at_once: bool = False) -> None:
    """`at_once` has training save, and loses other running tasks. The store holds nothing half-written."""
    if at_once:
        _signal_workers(signal.SIGTERM)
    while _pools:
        _pools.popitem()[1].shutdown(cancel_futures=True)


def _signal_workers(number: int) -> None:
    for worker in multiprocessing.active_children():
        os.kill(worker.pid, number)  # type: ignore[arg-type]


def worker_environment(threads: int) -> dict[str, str]:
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
    for number in PARENTS_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PARENTS_SIGNALS)
    # The default of 700 spends much of a large library's import on collecting nothing.
    gc.set_threshold(50_000)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def run_job(job: Assignment) -> bool:
    """Fill the job's entry. False if another process had done so."""
    entry, handlers = job.entry, ExitStack()
    signals: set[int] = set()

    def write(folder: Path) -> dict:
        if job.stage.resumable:
            handlers.enter_context(on_signals(signals.add))
        out = Output(folder, entry.progress_file, entry.unfinished / "checkpoints", signals)
        job.check_unchanged()
        counts = job.stage.function(out, **job.arguments)
        # Training reads its starting point once, and is not thrown away for what happens to it later.
        if not job.stage.resumable:
            job.check_unchanged()
        return counts

    try:
        with handlers:
            return entry.build(job.description, write, job.stage.resumable)
    finally:
        # The stage only put the end off. The pool is being torn down, and its queues may never answer.
        if signal.SIGTERM in signals:
            os._exit(128 + signal.SIGTERM)
        _release_gpu_memory()


def _release_gpu_memory() -> None:
    """The next task's ranks may be other processes, which cannot use what torch has cached here."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
