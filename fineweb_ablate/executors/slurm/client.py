"""Slurm's commands. Accounting is never asked, since many sites have none."""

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


def largest_array() -> int:
    site_settings = ask("scontrol", "show", "config")
    limit = re.findall(r"^MaxArraySize\s*=\s*(\d+)", site_settings, re.MULTILINE)[0]
    return max(1, int(limit))


def has_gpus(partition: str | None) -> bool:
    """Whether that partition has any. None stands for the whole cluster."""
    command = ["sinfo", "--noheader", "--format=%G"]
    if partition:
        command.append(f"--partition={partition}")
    return "gpu" in ask(*command)


@contextmanager
def outside_any_job() -> Iterator[None]:
    """A job inherits the environment that submits it, and must not take the submitter's job for its own."""
    names = [name for name in os.environ if name.startswith(JOB_VARIABLES) and name not in KEPT_VARIABLES]
    hidden = {name: os.environ.pop(name) for name in names} if "SLURM_JOB_ID" in os.environ else {}
    try:
        yield
    finally:
        os.environ.update(hidden)
