"""The jobs that were submitted from a workdir, and what has become of each."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fineweb_ablate.executors.slurm.client import ask
from fineweb_ablate.store.files import read_versioned, write_whole

FORMAT_VERSION = 1
RECORD_FILE = "job.json"
# squeue also lists jobs that are on their way out.
LIVE_STATES = ("PENDING", "RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "REQUEUE", "RESV")


@dataclass(frozen=True)
class Record:
    """One sbatch call. It is written before the call, and its folder's name is the job's, so none is ever lost.

    `keys` has what each element of the array provides, and `after` the elements that it waits for.
    """

    label: str
    experiment: str
    run: Sequence[Any] | None
    keys: list[list[str]]
    after: list[str]
    format: int = FORMAT_VERSION


@dataclass(eq=False)
class Element:
    """A job, or one element of an array. It has an `id` while Slurm has it queued or running."""

    folder: Path
    index: int
    record: Record
    id: str | None = None
    state: str = ""
    reason: str = ""
    after: list["Element"] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return f"{self.folder.name}/{self.index}"

    @property
    def marker(self) -> Path:
        """The job writes .done or .failed after this."""
        return self.folder / str(self.index)

    @cached_property
    def is_done(self) -> bool:
        return self.marker.with_suffix(".done").exists()

    @cached_property
    def will_finish(self) -> bool:
        """Whether it is queued or running, and waits for nothing that has failed."""
        return bool(self.id) and not self.is_done and all(other.is_done or other.will_finish for other in self.after)

    @property
    def log(self) -> Path | None:
        pattern = f"*_{self.index}_0_log.out" if len(self.record.keys) > 1 else "*_log.out"
        return next(self.folder.glob(pattern), None)

    @property
    def cause(self) -> str:
        """Why it ended without finishing."""
        if (failed := self.marker.with_suffix(".failed")).exists() and (text := failed.read_text()):
            return text
        lines = self.log.read_text(errors="replace").strip().splitlines() if self.log else []
        from_slurm = [line for line in lines[-50:] if line.startswith("slurmstepd")]
        return f"The job ended unfinished. Its log ends: {(from_slurm or lines or ['with nothing'])[-1]}"


class Queue:
    def __init__(self, workdir: Path) -> None:
        self.folder = workdir / "slurm"
        # Submissions' folders sort by time, and their jobs' by order.
        files = sorted(self.folder.glob(f"*/*/{RECORD_FILE}"))
        self.elements = [
            e for file in files for e in _elements(file.parent, Record(**read_versioned(file, FORMAT_VERSION)))
        ]
        by_name = {element.name: element for element in self.elements}
        for element in self.elements:
            element.after = [by_name[name] for name in element.record.after if name in by_name]
        if names := {e.folder.name for e in self.elements if not e.marker.with_suffix(".done").exists()}:
            listed = ask(
                "squeue", "--noheader", "--all", "--array", "--format=%j|%i|%T|%r", f"--name={','.join(names)}"
            )
            for name, id_, state, reason in (line.split("|", 3) for line in listed.splitlines()):
                if state.startswith(LIVE_STATES) and (live := by_name.get(f"{name}/{id_.partition('_')[2] or 0}")):
                    live.id, live.state, live.reason = id_, state, reason
        # For each key, the element that will provide it, or else the last that was to.
        self.providers = {
            key: element
            for element in sorted(self.elements, key=lambda element: element.will_finish)
            for key in element.record.keys[element.index]
        }

    def pending(self, key: str) -> Element | None:
        element = self.providers.get(key)
        return element if element and element.will_finish else None

    def of(self, experiment: str) -> list[Element]:
        return [element for element in self.elements if element.record.experiment == experiment]

    def add(self, folder: Path, record: Record, after: list[Element]) -> list[Element]:
        write_whole(folder / RECORD_FILE, json.dumps(asdict(record)).encode())
        elements = _elements(folder, record)
        for element in elements:
            element.after = after
            self.providers |= dict.fromkeys(record.keys[element.index], element)
        return elements


def _elements(folder: Path, record: Record) -> list[Element]:
    return [Element(folder, index, record) for index in range(len(record.keys))]


def job_ids(elements: Iterable[Element]) -> list[str]:
    """With an array's own id in place of all of its elements."""
    distinct = list(dict.fromkeys(elements))
    counts = Counter(element.folder for element in distinct)
    ids = (str(e.id).partition("_")[0] if counts[e.folder] == len(e.record.keys) else str(e.id) for e in distinct)
    return list(dict.fromkeys(ids))
