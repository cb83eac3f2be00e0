"""Times what a user waits for before any work: the commands that only answer, and a new worker's imports.

python perf/start_up.py WORKDIR

WORKDIR holds a finished experiment, such as the demo. Each figure is CPU time: the median and range of three runs.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from measure import ABLATE, measure

RUNS = 3
# What a worker has loaded by the time that it starts on its first task of that kind.
WORKER_MODULES = {
    "a worker that trains": "fineweb_ablate.stages.train, fineweb_ablate.stages.rank, training.loop",
    "a worker that scores": "fineweb_ablate.stages.evaluate, eval.loading, eval.score",
}
WORKER_PROGRAM = (
    "import gc; from fineweb_ablate.executors import worker; "
    "gc.set_threshold(worker.ALLOCATIONS_BETWEEN_COLLECTIONS); import {}; gc.freeze()"
)


def cpu_seconds(command: Sequence[object]) -> str:
    # The first run compiles Python's modules, and makes the report that the others find.
    measure(command)
    times = [measure(command).cpu_seconds for _ in range(RUNS)]
    return f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path, help="the workdir of a finished experiment")
    workdir = f"workdir={parser.parse_args().workdir}"
    commands: dict[str, Sequence[object]] = {
        "--help": [ABLATE, "--help"],
        "status": [ABLATE, "status", workdir],
        "report, with nothing changed": [ABLATE, "report", workdir],
    }
    for name, modules in WORKER_MODULES.items():
        commands[f"imports of {name}"] = [sys.executable, "-c", WORKER_PROGRAM.format(modules)]
    # The floor for both workers.
    commands["import torch"] = [sys.executable, "-c", WORKER_PROGRAM.format("torch")]
    for name, command in commands.items():
        print(f"{name}: {cpu_seconds(command)}", flush=True)


if __name__ == "__main__":
    main()
