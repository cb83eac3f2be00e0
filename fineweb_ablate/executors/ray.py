"""executor=ray: the data stages run on a Ray cluster, and models on this machine."""

import os
import signal
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, chdir
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.executors.local import GPUS, LocalExecutor, usable_cores
from fineweb_ablate.executors.protocol import RUN_STAGES
from fineweb_ablate.executors.schedule import Lane, Placement
from fineweb_ablate.executors.worker import fill_entry, portable_error
from fineweb_ablate.executors.worker_pool import WORKER_DIED, WorkerPool, worker_environment
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.tasks import Assignment

RAY = "Ray"
# More tasks than CPUs wait in Ray's queue, where its autoscaler sees them.
TASKS_PER_CPU = 2
# The tasks themselves pass only paths.
OBJECT_STORE_BYTES = 2**27


class RayExecutor(LocalExecutor):
    """Schedules as the local executor does, with the cluster as one more lane."""

    _resources: dict[str, float] | None = None

    def carry_out(self, assignments: Sequence[Assignment], needs: Mapping[str, set[str]]) -> None:
        # An autoscaler may have added nodes since the last call.
        self._resources = None
        super().carry_out(assignments, needs)

    def _place(self, assignment: Assignment) -> Placement:
        if assignment.stage.name in RUN_STAGES:
            return super()._place(assignment)
        if assignment.stage.uses_accelerator and not self._cluster_has_gpus:
            here = super()._place(assignment)
            if here.lane.name == GPUS:
                return here
        cpus = int(self._cluster_resources.get("CPU", 0))
        return Placement(Lane(RAY, self.settings.workers or TASKS_PER_CPU * max(1, cpus // self.settings.threads)))

    def _start(self, assignment: Assignment, lane: Lane) -> Future[bool]:
        if lane.name != RAY:
            return super()._start(assignment, lane)
        answer: Future[bool] = Future()

        def pass_on(remote: Future[bool | BaseException]) -> None:
            loss = remote.exception()
            outcome = StageFailed(f"{WORKER_DIED} Ray says: {loss}") if loss else remote.result()
            if isinstance(outcome, BaseException):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)

        remote_task = _remote_function().options(
            name=assignment.stage.name,
            num_cpus=self.settings.threads,
            num_gpus=int(assignment.stage.uses_accelerator and self._cluster_has_gpus),
            # Given with each task, since a program that calls the API may have connected to Ray itself.
            runtime_env={"env_vars": _task_environment(self.settings.threads)},
        )
        remote_task.remote(assignment, Path.cwd()).future().add_done_callback(pass_on)
        return answer

    @property
    def _cluster_resources(self) -> dict[str, float]:
        if self._resources is None:
            self._resources = connect(self.settings, self.pool).cluster_resources()
        return self._resources

    @property
    def _cluster_has_gpus(self) -> bool:
        return self.settings.device != "cpu" and "GPU" in self._cluster_resources


def connect(settings: ExecutorConfig, pool: WorkerPool) -> Any:
    """Ray's module, connected to the cluster at `executor.address`, or to a new one on loopback.

    A connection that this makes ends with the pool. So do its tasks, and a cluster that it has started.
    """
    if not find_spec("ray"):
        raise UserError("executor=ray needs Ray: install the ray extra.")
    # Ray takes these settings only from the environment.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if settings.address == "local":
        # It binds every service to loopback.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    if not ray.is_initialized():
        _start_or_join(ray, settings)
        pool.attachments.callback(ray.shutdown)
    return ray


def _start_or_join(ray: Any, settings: ExecutorConfig) -> None:
    options: dict[str, Any] = {"address": settings.address, "logging_level": "error"}
    termination_handler = signal.getsignal(signal.SIGTERM)
    state_folder = user_state_path("fineweb-ablate") / "ray"
    state_folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as surroundings:
        # Ray puts the current folder on its workers' import path, and the user's may hold an eval.py.
        surroundings.enter_context(chdir(state_folder))
        if settings.address == "local":
            options |= _local_cluster_options(settings, state_folder)
            # Even with usage statistics off, a new Ray asks cloud metadata servers unless its home has a cluster file.
            write_whole(state_folder / "ray_bootstrap_config.yaml", b"{}")
            surroundings.callback(os.environ.update, HOME=str(Path.home()))
            os.environ["HOME"] = str(state_folder)
        try:
            ray.init(**options)
        except Exception as error:  # A start that times out raises a bare Exception.
            raise StageFailed(f"Cannot use Ray at executor.address={settings.address}: {error}") from error
    # Ray has put in its own handler, which would not let training save.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, termination_handler)


def _local_cluster_options(settings: ExecutorConfig, state_folder: Path) -> dict[str, Any]:
    """For `ray.init`, which is to have `state_folder` as its home."""
    cpus = settings.workers * settings.threads if settings.workers else max(usable_cores(), settings.threads)
    # The workers get the user's home back, and still need the token that Ray leaves in its own.
    token_file = os.environ.get("RAY_AUTH_TOKEN_PATH") or str(state_folder / ".ray" / "auth_token")
    return {
        "num_cpus": cpus,
        "num_gpus": 0,
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE_BYTES,
        "runtime_env": {"env_vars": {"HOME": str(Path.home()), "RAY_AUTH_TOKEN_PATH": token_file}},
    }


def _task_environment(threads: int) -> dict[str, str]:
    environment = worker_environment(threads)
    if "FINEWEB_ABLATE_CACHE" in os.environ:
        environment["FINEWEB_ABLATE_CACHE"] = os.environ["FINEWEB_ABLATE_CACHE"]
    return environment


@cache
def _remote_function() -> Any:
    import ray

    return ray.remote(_fill_entry_on_ray)


def _fill_entry_on_ray(assignment: Assignment, folder: Path) -> bool | BaseException:
    """An error comes back as a value, so that it is the one that a local worker would raise."""
    store = assignment.entry.store
    # The command has written there, so a node that finds nothing would fill a store of its own.
    if not (store / "experiments").is_dir():
        return UserError(f"A Ray node does not see {store}. The workdir must be on a shared file system.")
    try:
        if folder.is_dir():
            os.chdir(folder)
        return fill_entry(assignment)
    except (Exception, SystemExit) as error:
        return portable_error(error)
