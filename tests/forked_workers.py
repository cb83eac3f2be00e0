"""Gives in-process commands their workers in milliseconds, by forking a process that has imported the libraries.

Each worker is still a fresh process that runs the product's own loop, with the command's folder, environment and
standard error. Where a fork could behave otherwise, the worker is started as the product starts it.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import sys
from contextlib import contextmanager
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Lock
from unittest.mock import patch

from fineweb_ablate.executors import worker, worker_pool
from fineweb_ablate.process_state import environment_restored

# Libraries read these variables when they are imported, which for a fork is too late.
READ_AT_IMPORT = ("OMP_", "MKL_", "OPENBLAS_NUM_", "HF_", "HOME", "XDG_", "FSSPEC_", "PYTHON")
# CUDA does not survive a fork.
HAS_GPU = Path("/dev/nvidiactl").exists()


@contextmanager
def forking_workers():
    start_afresh = worker_pool.start_worker_process
    servers_environment = {**os.environ, **worker_pool.worker_environment(threads=1)}

    @cache
    def start_server():
        multiprocessing.set_forkserver_preload(["worker_imports"])
        import_path = [str(Path(__file__).parent), *filter(None, [servers_environment.get("PYTHONPATH")])]
        with environment_restored():
            os.environ.clear()
            os.environ.update(servers_environment, PYTHONPATH=os.pathsep.join(import_path))
            multiprocessing.forkserver.ensure_running()

    def start(socket_descriptor, environment):
        if HAS_GPU or _read_at_import(environment) != _read_at_import(servers_environment):
            return start_afresh(socket_descriptor, environment)
        start_server()
        return ForkedWorker(socket_descriptor, environment)

    with patch.object(worker_pool, "start_worker_process", start):
        yield


class ForkedWorker:
    """The part of `subprocess.Popen` that the worker pool uses."""

    def __init__(self, socket_descriptor, environment):
        # multiprocessing carries a descriptor to the new process if it is wrapped in a Connection.
        with (
            Connection(os.dup(socket_descriptor)) as connection,
            Connection(os.dup(worker_pool.STANDARD_ERROR)) as stderr,
        ):
            self._process = multiprocessing.get_context("forkserver").Process(
                target=_serve, args=(connection, stderr, dict(environment))
            )
            self._process.start()
        self._waiting = Lock()

    def poll(self):
        return self._process.exitcode

    def wait(self):
        # Only one thread can read the exit status.
        with self._waiting:
            self._process.join()
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)


def _read_at_import(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_IMPORT)}


def _serve(connection, stderr, environment):
    """The forked worker's main function. multiprocessing has already changed to the command's folder."""
    import numpy as np
    import torch

    for stream in (sys.stdout, sys.stderr):
        os.dup2(stderr.fileno(), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    # Forks would share these generators' states, and so hide a stage that forgets to seed them.
    np.random.seed()
    torch.default_generator.seed()
    worker.serve(connection)
