"""What a command costs, with all the processes that it starts. Linux only."""

import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

ABLATE = Path(sys.executable).with_name("fineweb-ablate")
PR_SET_CHILD_SUBREAPER = 36


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    # Never below the caller's own peak, which Linux passes on to a child.
    largest_process_mb: float
    # What it wrote to standard output.
    output: str


def measure(command: Sequence[object]) -> Cost:
    """Run the command to its end. If it fails, so does the benchmark."""
    # Orphans now come to us, so a helper that nobody waited for is counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "PYTHONSAFEPATH": "1"}
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        usages = []
        started = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=environment)
        with suppress(ChildProcessError):
            while True:
                child, status, usage = os.wait4(-1, 0)
                usages.append(usage)
                if child == process.pid:
                    process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{errors.read()[-3000:]}")
        cpu_seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
        largest = max(usage.ru_maxrss for usage in usages) / 1024
        wall_seconds = time.monotonic() - started
        return Cost(
            cpu_seconds=cpu_seconds, wall_seconds=wall_seconds, largest_process_mb=largest, output=output.read()
        )
