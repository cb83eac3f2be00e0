"""Slurm's commands. Accounting is never asked, since many sites have none."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from fineweb_ablate.errors import StageFailed, UserError

# These choose the cluster. The rest of Slurm's variables describe the job that has them.
KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
JOB_VARIABLES = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "MASTER_ADDR", "MASTER_PORT", "CUDA_VISIBLE_DEVICES")


def ask(*command: str) -> str:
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
    return max(1, int(re.findall(r"^MaxArraySize\s*=\s*(\d+)", ask("scontrol", "show", "config"), re.MULTILINE)[0]))


@cache
def has_gpus(partition: str | None) -> bool:
    return "gpu" in ask("sinfo", "--noheader", "--format=%G", *([f"--partition={partition}"] if partition else []))


@contextmanager
def outside_any_job() -> Iterator[None]:
    """A job inherits the environment that submits it, and must not take the submitter's job for its own."""
    names = [name for name in os.environ if name.startswith(JOB_VARIABLES) and name not in KEPT_VARIABLES]
    hidden = {name: os.environ.pop(name) for name in names} if "SLURM_JOB_ID" in os.environ else {}
    try:
        yield
    finally:
        os.environ.update(hidden)
