"""The share of CPU time that checksums take, for `variant=fineweb` on a folder of WARC files, and for a short run.

Every process of a command times its own checks, as CPU time, which includes reading the files from the page cache.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from measure import ABLATE, measure

TIMES_VARIABLE = "CHECKSUM_TIMES"
SHORT_RUN = [
    "seed=1",
    "scale.train.steps=20",
    "scale.train.warmup_steps=2",
    "scale.train.checkpoint_every=5",
    "eval.data=packaged",
    "eval.limit=20",
    "executor.device=cpu",
]

_thread = threading.local()


def time_checks() -> None:
    """Makes this process append the CPU time of each piece of checking to a file."""
    from fineweb_ablate.store import entries, marks

    entries.Entry.check = _timed(entries.Entry.check)
    entries.file_checksum = _timed(entries.file_checksum)
    entries.manifest_checksum = _timed(entries.manifest_checksum)
    marks.marked_files = _timed(marks.marked_files)


def _timed(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def timed(*arguments: Any, **options: Any) -> Any:
        if getattr(_thread, "is_timing", False):
            return function(*arguments, **options)
        _thread.is_timing = True
        started = time.thread_time()
        try:
            return function(*arguments, **options)
        finally:
            seconds = time.thread_time() - started
            _thread.is_timing = False
            with Path(os.environ[TIMES_VARIABLE]).open("a") as times:
                times.write(f"{seconds}\n")

    return timed


def main(pages: Path) -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        # Python imports this in the command and in each of its workers.
        (folder / "sitecustomize.py").write_text("import checksum_cost\nchecksum_cost.time_checks()\n")
        import_path = [name, str(Path(__file__).parent.absolute()), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, import_path))
        common = ["variant=fineweb", "source=warc", f"source.path={pages}", f"workdir={folder / 'workdir'}"]
        commands = {
            "data": ["data", *common],
            "training and scoring": ["eval", *common, *SHORT_RUN],
        }
        print("| Work | CPU seconds | Of them in checksums | Share |\n|---|--:|--:|--:|")
        for title, command in commands.items():
            times = folder / f"{title}.txt"
            os.environ[TIMES_VARIABLE] = str(times)
            total = measure([ABLATE, *command, "executor.workers=1"]).cpu_seconds
            checking = sum(map(float, times.read_text().split()))
            print(f"| {title} | {total:.1f} | {checking:.2f} | {checking / total:.2%} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
