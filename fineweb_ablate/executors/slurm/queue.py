"""The jobs that were submitted from a workdir, and what has become of each.

Each sbatch call has a folder `workdir/slurm/SUBMISSION/JOB/` with its `job.json`, its script and its logs. Element N
of an array leaves `N.done` or `N.failed` there.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fineweb_ablate.executors.slurm.client import ask, reason_to_wait
from fineweb_ablate.store.files import read_versioned, write_whole

FORMAT_VERSION = 1
RECORD_FILE = "job.json"
# The suffixes of an element's marker.
DONE, FAILED = ".done", ".failed"
# squeue also lists jobs that are on their way out.
LIVE_STATES = ("PENDING", "RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "REQUEUE", "RESV")
LOG_LINES_SEARCHED = 50


@dataclass(frozen=True)
class JobRecord:
    """One sbatch call. It is written before the call, and its folder's name is the job's, so none is ever lost."""

    label: str
    experiment: str
    # The variant and seed, for a job that trains or scores.
    run: Sequence[Any] | None
    # For each element of the array, the keys of what it provides.
    keys: list[list[str]]
    # The names of the elements that it waits for.
    after: list[str] = field(default_factory=list)
    format: int = FORMAT_VERSION


@dataclass(eq=False)
class Element:
    """A job, or one element of an array. It has an `id` while Slurm has it queued or running."""

    folder: Path
    index: int
    record: JobRecord
    id: str | None = None
    state: str = ""
    reason: str = ""
    after: list["Element"] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return f"{self.folder.name}/{self.index}"

    @property
    def marker(self) -> Path:
        """The job writes a file of this name, with the suffix .done or .failed."""
        return self.folder / str(self.index)

    @property
    def keys(self) -> list[str]:
        return self.record.keys[self.index]

    def has_left(self, suffix: str) -> bool:
        """Whether it has left that marker by now."""
        return self.marker.with_suffix(suffix).exists()

    @cached_property
    def is_done(self) -> bool:
        return self.has_left(DONE)

    @cached_property
    def will_finish(self) -> bool:
        """Whether it is queued or running, and waits for nothing that has failed."""
        if not self.id or self.is_done:
            return False
        return all(awaited.is_done or awaited.will_finish for awaited in self.after)

    @property
    def log(self) -> Path | None:
        is_array = len(self.record.keys) > 1
        return next(self.folder.glob(f"*_{self.index}_0_log.out" if is_array else "*_log.out"), None)

    @property
    def cause(self) -> str:
        """Why it ended without finishing."""
        failure_file = self.marker.with_suffix(FAILED)
        if failure_file.exists() and (message := failure_file.read_text()):
            return message
        lines = self.log.read_text(errors="replace").strip().splitlines() if self.log else []
        from_slurm = [line for line in lines[-LOG_LINES_SEARCHED:] if line.startswith("slurmstepd")]
        last_words = (from_slurm or lines or ["with nothing"])[-1]
        return f"The job ended unfinished. Its log ends: {last_words}"


class Queue:
    """All of a workdir's jobs, in the order of submission.

    Call `ask_about` before reading what has become of any: until then, none seems to be queued.
    """

    def __init__(self, workdir: Path) -> None:
        self.folder = workdir / "slurm"
        self.elements: list[Element] = []
        # Submissions' folders sort by time, and their jobs' by order.
        for file in sorted(self.folder.glob(f"*/*/{RECORD_FILE}")):
            self.elements += _elements(file.parent, JobRecord(**read_versioned(file, FORMAT_VERSION)))
        self._by_name = {element.name: element for element in self.elements}
        for element in self.elements:
            element.after = [self._by_name[name] for name in element.record.after if name in self._by_name]
        self._has_asked = False

    def of(self, experiment_id: str) -> list[Element]:
        return [element for element in self.elements if element.record.experiment == experiment_id]

    def providing(self, keys: Set[str]) -> list[Element]:
        return [element for element in self.elements if not keys.isdisjoint(element.keys)]

    def ask_about(self, elements: Iterable[Element]) -> None:
        """Learn which jobs Slurm has queued or running. It is asked once, and only if one of these is unfinished."""
        # Not `is_done`, which would remember the answer while a job can still finish.
        if self._has_asked or all(element.has_left(DONE) for element in elements):
            return
        self._has_asked = True
        job_names = {element.folder.name for element in self.elements if not element.has_left(DONE)}
        listing = ask(
            "squeue", "--noheader", "--all", "--array", "--format=%j|%i|%T|%r", f"--name={','.join(job_names)}"
        )
        for line in listing.splitlines():
            job_name, job_id, state, reason = line.split("|", 3)
            index = job_id.partition("_")[2] or 0
            element = self._by_name.get(f"{job_name}/{index}")
            if element and state.startswith(LIVE_STATES):
                element.id = job_id
                element.state = state
                element.reason = reason_to_wait(reason)

    def keep_only_ended(self) -> None:
        """For when Slurm cannot be asked. A job that has left no marker may be running, and must not seem lost."""
        self.elements = [element for element in self.elements if element.has_left(DONE) or element.has_left(FAILED)]

    @cached_property
    def providers(self) -> dict[str, Element]:
        """For each key, the element that will provide it, or else the last that was to."""
        live_ones_last = sorted(self.elements, key=lambda element: element.will_finish)
        return {key: element for element in live_ones_last for key in element.keys}

    def pending(self, key: str) -> Element | None:
        """The element that is going to provide that key, if there is one."""
        element = self.providers.get(key)
        return element if element and element.will_finish else None

    def add(self, folder: Path, record: JobRecord, after: list[Element]) -> list[Element]:
        """Write the record of a job that is about to be submitted, and return its elements."""
        record = replace(record, after=[element.name for element in after])
        write_whole(folder / RECORD_FILE, json.dumps(asdict(record)).encode())
        elements = _elements(folder, record)
        for element in elements:
            element.after = after
            self.providers.update(dict.fromkeys(element.keys, element))
        return elements

    def forget(self, elements: Iterable[Element]) -> None:
        """Undo `add`, for a job that Slurm has refused or that was taken back."""
        for element in elements:
            for key in element.keys:
                del self.providers[key]


def job_ids(elements: Iterable[Element]) -> list[str]:
    """The elements' ids, with an array's own id in place of all of its elements."""
    distinct = list(dict.fromkeys(elements))
    counts = Counter(element.folder for element in distinct)
    ids = []
    for element in distinct:
        is_whole_array = counts[element.folder] == len(element.record.keys)
        ids.append(str(element.id).partition("_")[0] if is_whole_array else str(element.id))
    return list(dict.fromkeys(ids))


def _elements(folder: Path, record: JobRecord) -> list[Element]:
    return [Element(folder, index, record) for index in range(len(record.keys))]
