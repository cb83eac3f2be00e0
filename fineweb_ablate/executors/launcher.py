"""Hands the jobs of a multirun to one of Hydra's launchers."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from hydra._internal.callbacks import Callbacks
from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from fineweb_ablate.errors import StageFailed
from fineweb_ablate.executors.slurm.client import outside_any_job
from fineweb_ablate.executors.worker import supervising_workers

T = TypeVar("T")


@dataclass(frozen=True)
class Launcher:
    loader: ConfigLoader
    config: DictConfig

    def jobs_on_this_machine(self, jobs: int) -> int:
        """How many at once. 1 where each has a machine's share of its own."""
        settings = self.config.hydra.launcher
        if settings._target_.endswith(".JoblibLauncher"):
            from joblib import effective_n_jobs

            return min(jobs, effective_n_jobs(settings.n_jobs))
        return jobs if settings._target_.endswith(".LocalLauncher") else 1

    def launch(self, overrides: Sequence[Sequence[str]], actions: Sequence[Callable[[], T]]) -> list[T]:
        """Hydra composes each job again when it starts. The actions pay no heed, so later edits change nothing."""
        from submitit.core.utils import UncompletedJobError

        os.environ["PYTHONSAFEPATH"] = "1"
        context = HydraContext(config_loader=self.loader, callbacks=Callbacks(self.config))
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=partial(_run_job, actions), config=self.config
        )
        try:
            with outside_any_job():
                returns = launcher.launch(overrides, initial_job_idx=0)
        except (UncompletedJobError, BrokenExecutor) as error:
            raise StageFailed(f"A job of the sweep did not end. Run again to go on from here. {error}") from error
        return [job.return_value for job in returns]


def _run_job(actions: Sequence[Callable[[], T]], _: DictConfig) -> T:
    # joblib's workers name a method of its own, which the processes that they start would not know.
    multiprocessing.set_start_method("spawn", force=True)
    with supervising_workers():
        return actions[HydraConfig.get().job.num]()
