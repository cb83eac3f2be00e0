"""Hands the points of a sweep to one of Hydra's launchers, which runs a job for each."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import TypeVar

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from fineweb_ablate.config.compose import LauncherChoice
from fineweb_ablate.config.hydra_session import separate_hydra
from fineweb_ablate.errors import StageFailed
from fineweb_ablate.executors.slurm.client import outside_any_job
from fineweb_ablate.executors.worker_pool import WorkerPool, worker_pool
from fineweb_ablate.inputs.network import offline_environment
from fineweb_ablate.process_state import environment_restored

T = TypeVar("T")


def points_sharing_this_machine(launcher: LauncherChoice, points: int) -> int:
    """How many points run here at once. It is 1 where each has a machine's share of its own."""
    settings = launcher.config.hydra.launcher
    if settings._target_.endswith(".JoblibLauncher"):
        from joblib import effective_n_jobs

        return min(points, effective_n_jobs(settings.n_jobs))
    if settings._target_.endswith(".LocalLauncher"):
        return points
    return 1


def launch(
    launcher: LauncherChoice, overrides: Sequence[Sequence[str]], actions: Sequence[Callable[[WorkerPool], T]]
) -> list[T]:
    """Run each point's action under the launcher, and return what they return.

    Hydra composes each point again when it starts. The actions pay no heed, so later edits change nothing.
    """
    from submitit.core.utils import UncompletedJobError

    # A launcher's jobs take their environment from this process.
    jobs_environment = {"PYTHONSAFEPATH": "1", **offline_environment()}
    with separate_hydra(), environment_restored(jobs_environment), outside_any_job():
        context = HydraContext(config_loader=launcher.loader, callbacks=Callbacks(launcher.config))
        plugin = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=partial(_run_point, actions), config=launcher.config
        )
        try:
            jobs = plugin.launch(overrides, initial_job_idx=0)
        except (UncompletedJobError, BrokenExecutor) as error:
            raise StageFailed(f"A job of the sweep did not end. Run again to go on from here. {error}") from error
    return [job.return_value for job in jobs]


def _run_point(actions: Sequence[Callable[[WorkerPool], T]], _: DictConfig) -> T:
    with worker_pool() as pool:
        return actions[HydraConfig.get().job.num](pool)
