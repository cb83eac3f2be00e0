"""executor=ray: the data stages run on a Ray cluster, and models on this machine."""

import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, chdir, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.executors.local import MODEL_STAGES, WORKER_DIED, LocalExecutor, usable_cores
from fineweb_ablate.executors.worker import run_job, worker_environment
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.inputs.network import offline_environment
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.tasks import Assignment

PASSED_ON = ("FINEWEB_ABLATE_CACHE",)
# More tasks than CPUs wait in Ray's queue, where its autoscaler sees them.
TASKS_PER_CPU = 2
# The tasks themselves pass only paths.
OBJECT_STORE_BYTES = 2**27


class RayExecutor(LocalExecutor):
    def _capacity(self, batch: Sequence[Assignment]) -> tuple[int, int]:
        stage = batch[0].stage
        if stage.name in MODEL_STAGES or (
            stage.uses_accelerator and not self._has_gpus and choose_device(self.config.device) == "cuda"
        ):
            return super()._capacity(batch)
        cpus = int(self.ray.cluster_resources().get("CPU", 0))
        return 0, self.config.workers or TASKS_PER_CPU * max(1, cpus // self.config.threads)

    def _submit(self, job: Assignment, workers: int) -> Future[bool]:
        if workers:
            return super()._submit(job, workers)
        result: Future[bool] = Future()

        def settle(remote: Future[bool | Exception]) -> None:
            lost = remote.exception()
            outcome = StageFailed(f"{WORKER_DIED} Ray says: {lost}") if lost else remote.result()
            result.set_exception(outcome) if isinstance(outcome, Exception) else result.set_result(outcome)

        gpus = int(job.stage.uses_accelerator and self._has_gpus)
        task = _remote_function().options(num_cpus=self.config.threads, num_gpus=gpus, name=job.stage.name)
        task.remote(job, Path.cwd()).future().add_done_callback(settle)
        return result

    @property
    def _has_gpus(self) -> bool:
        return self.config.device != "cpu" and "GPU" in self.ray.cluster_resources()

    @property
    def ray(self) -> Any:
        if not find_spec("ray"):
            raise UserError("executor=ray needs Ray: install the ray extra.")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if self.config.address == "local":
            # It binds every service to loopback.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        import ray

        if not ray.is_initialized():
            _connect(ray, self.config)
        return ray


def _connect(ray: Any, config: ExecutorConfig) -> None:
    environment = (
        worker_environment(config.threads)
        | offline_environment()
        | {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    )
    options: dict[str, Any] = {"address": config.address, "logging_level": "error"}
    on_termination, own_folder = signal.getsignal(signal.SIGTERM), user_state_path("fineweb-ablate") / "ray"
    own_folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as surroundings:
        # Ray puts the current folder on its workers' import path, and the user's may hold an eval.py.
        surroundings.enter_context(chdir(own_folder))
        if config.address == "local":
            cpus = (config.workers or 0) * config.threads or max(usable_cores(), config.threads)
            options |= {"num_cpus": cpus, "num_gpus": 0, "include_dashboard": False}
            options["object_store_memory"] = OBJECT_STORE_BYTES
            # The workers get the user's home back, and still need the token that Ray leaves in the other.
            token = os.environ.get("RAY_AUTH_TOKEN_PATH") or str(own_folder / ".ray" / "auth_token")
            environment |= {"HOME": str(Path.home()), "RAY_AUTH_TOKEN_PATH": token}
            surroundings.enter_context(_home_without_cloud_look_up(own_folder))
        try:
            ray.init(**options, runtime_env={"env_vars": environment})
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise StageFailed(f"Cannot use Ray at executor.address={config.address}: {error}") from error
    signal.signal(signal.SIGTERM, on_termination)


@contextmanager
def _home_without_cloud_look_up(folder: Path) -> Iterator[None]:
    """Even with usage statistics off, a new Ray asks cloud metadata servers unless its home has a cluster file."""
    write_whole(folder / "ray_bootstrap_config.yaml", b"{}")
    home, os.environ["HOME"] = str(Path.home()), str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = home


@cache
def _remote_function() -> Any:
    import ray

    return ray.remote(_run)


def _run(job: Assignment, folder: Path) -> bool | Exception:
    """An error comes back as a value, so that it is the one that a local worker would raise."""
    # The command has written there, so a node that finds nothing would fill a store of its own.
    if not (job.entry.store / "experiments").is_dir():
        return UserError(f"A Ray node does not see {job.entry.store}. The workdir must be on a shared file system.")
    try:
        if folder.is_dir():
            os.chdir(folder)
        return run_job(job)
    except Exception as error:
        return error
