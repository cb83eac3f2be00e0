"""One job or array, submitted through submitit."""

import io
import math
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError

from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.executors.slurm.client import ask, outside_any_job
from fineweb_ablate.experiment.executor import Resources
from fineweb_ablate.inputs.network import offline_environment

SECONDS_TO_SAVE = 300
# What sbatch prints at the limits of an association or a QOS, and after its own retries at MaxJobCount.
LIMIT_REACHED = re.compile(r"\w*(MaxSubmitJob|GrpSubmitJobs)\w*|job queue full|Resource temporarily unavailable")


class TooManyJobs(UserError):
    """Slurm would take the job if fewer were queued."""


def sbatch(
    folder: Path, work: Sequence[Callable[[], None]], resources: Resources, nodes: int, after: Sequence[str]
) -> list[str]:
    """Submit an element for each piece of `work`, to start once the jobs `after` have succeeded. Returns their ids.

    The script holds only paths and resources. All of the user's names travel in submitit's pickles.
    """
    options = _options_for(resources, nodes)
    minutes = options.get("time")
    # Seconds before the time limit, and at most a quarter of a short job.
    warning = min(SECONDS_TO_SAVE, 15 * minutes) if isinstance(minutes, int) else SECONDS_TO_SAVE
    # With exec, the batch step is our own process. It gets the signal, and starts any srun itself.
    executor = submitit.SlurmExecutor(folder, max_pickle_size_gb=math.inf, python=f"exec {shlex.quote(sys.executable)}")
    # The user's folder may hold an eval.py or a training/ that is not ours.
    variables = {"PYTHONSAFEPATH": "1", **offline_environment()}
    executor.update_parameters(
        job_name=folder.name,
        dependency=f"afterok:{':'.join(after)}" if after else None,
        array_parallelism=len(work),
        # submitit has defaults of its own for these.
        time=None,
        wckey=None,
        stderr_to_stdout=True,
        use_srun=False,
        setup=[f"export {name}={value}" for name, value in variables.items()],
        additional_parameters={**options, "signal": f"B:USR2@{warning}"},
    )
    try:
        # submitit prints a refusal as well as raising it.
        with outside_any_job(), redirect_stderr(io.StringIO()):
            return [job.job_id for job in executor.submit_array(work)]
    except FailedJobError as error:
        if limit := LIMIT_REACHED.search(str(error)):
            raise TooManyJobs(f"Slurm takes no more jobs ({limit[0]})") from error
        advice = "executor.stages sets each job's partition, account and resources, and `doctor` checks them all."
        raise UserError(f"Slurm refuses the job: {error}\n{advice}") from error


def refusal_of(resources: Resources, nodes: int) -> str | None:
    """Why Slurm would refuse such a job, or never start it. Nothing is queued, and a full queue does not count."""
    options = _options_for(resources, nodes)
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    try:
        with outside_any_job():
            ask("sbatch", "--test-only", *flags, "--wrap=true")
    except StageFailed as error:
        return None if LIMIT_REACHED.search(str(error)) else " ".join(str(error).split())
    return None


def check_path(folder: Path) -> None:
    if re.search(r"[%\\\x00-\x1f]", str(folder)):
        raise UserError("Slurm cannot write logs to a workdir whose path has a %, a backslash or a control character.")


def _options_for(resources: Resources, nodes: int) -> dict[str, str | int]:
    """sbatch's options, by their long names. True stands for one that takes no value."""
    options = {
        "partition": resources.partition,
        "account": resources.account,
        "qos": resources.qos,
        "time": resources.hours and math.ceil(60 * resources.hours),
        "mem": resources.memory_gb and f"{math.ceil(1024 * resources.memory_gb)}M",
        "nodes": nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": resources.cpus,
        "gpus-per-node": resources.gpus,
        "requeue": True,
        "kill-on-invalid-dep": "yes",
        **{name.replace("_", "-"): value for name, value in resources.options.items()},
    }
    return {name: value for name, value in options.items() if value}
