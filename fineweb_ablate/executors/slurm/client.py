"""Slurm's commands. Accounting is never asked about a job, since many sites have none."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from fineweb_ablate.errors import StageFailed, UserError

# These choose the cluster. The rest of Slurm's variables describe the job that has them.
KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
JOB_VARIABLES = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "MASTER_ADDR", "MASTER_PORT", "CUDA_VISIBLE_DEVICES")

# What `ask` raises on a machine without Slurm's commands, and when one of them fails.
CANNOT_ASK = (UserError, StageFailed)


def ask(*command: str) -> str:
    """Run one of Slurm's commands, and return what it prints."""
    # A user's own defaults, such as SQUEUE_STATES, could hide jobs.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))
    }
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
    except FileNotFoundError as error:
        raise UserError(f"This needs Slurm, and there is no command {command[0]} here.") from error
    if process.returncode:
        raise StageFailed(f"{command[0]} failed: {process.stderr.strip()}")
    return process.stdout


def site_settings() -> dict[str, str]:
    """The cluster's configuration, by the names that slurm.conf has."""
    return dict(re.findall(r"^(\w+) *= *(.*)$", ask("scontrol", "show", "config"), re.MULTILINE))


def largest_array() -> int:
    site = site_settings()
    # MaxArraySize bounds the indices. A site may allow fewer elements than that.
    lower_limits = re.findall(r"max_array_tasks=(\d+)", site.get("SchedulerParameters", ""))
    return max(1, min(map(int, [site["MaxArraySize"], *lower_limits])))


def has_gpus(partition: str | None) -> bool:
    """Whether that partition has any. None stands for the whole cluster."""
    return "gpu" in _of_nodes("%G", partition)


def largest_memory_gb(partition: str | None) -> float | None:
    """That of the partition's largest node. None at a site that has not told Slurm its nodes' memory."""
    megabytes = max(map(int, re.findall(r"\d+", _of_nodes("%m", partition))), default=0)
    return megabytes / 1024 if megabytes > 1 else None


def _of_nodes(field: str, partition: str | None) -> str:
    command = ["sinfo", "--noheader", "--exact", f"--format={field}"]
    if partition:
        command.append(f"--partition={partition}")
    return ask(*command)


@contextmanager
def outside_any_job() -> Iterator[None]:
    """A job inherits the environment that submits it, and must not take the submitter's job for its own."""
    names = [name for name in os.environ if name.startswith(JOB_VARIABLES) and name not in KEPT_VARIABLES]
    hidden = {name: os.environ.pop(name) for name in names} if "SLURM_JOB_ID" in os.environ else {}
    try:
        yield
    finally:
        os.environ.update(hidden)


def reason_to_wait(reason: str) -> str:
    """Why squeue says that a job waits. Empty for its "None", which stands until the scheduler has looked."""
    return "" if reason == "None" else reason
