"""Progress on standard error, by what the stages say that they do. Each activity leaves a line when it ends:

    Extracting text: 8 of 8 in 41 s
    Measuring documents: 24 of 24 in 17 s

Those under way have a live bar in a terminal, and a line now and then in a log.
"""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fineweb_ablate.console import SECONDS_BETWEEN_LOG_LINES
from fineweb_ablate.store.tasks import Assignment
from fineweb_ablate.text import printable

RUNNING_TASKS_SHOWN = 8

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


class Progress:
    """Shows how many of each activity's tasks are done, and what the running ones report."""

    def __init__(self, assignments: Sequence[Assignment]) -> None:
        self.totals = Counter(map(_activity_of, assignments))
        self.done: Counter[str] = Counter()
        # The activities under way, each with the time at which its first task started.
        self.started: dict[str, float] = {}
        self.last_logged = time.monotonic()
        self.live = Live(console=console, transient=True, auto_refresh=False)

    def __enter__(self) -> "Progress":
        if console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.live.stop()
        # A failure or an interruption has left these unfinished.
        for activity in self.started:
            console.print(self._line(activity))

    def note_start(self, assignment: Assignment) -> None:
        self.started.setdefault(_activity_of(assignment), time.monotonic())

    def note_success(self, assignment: Assignment) -> None:
        activity = _activity_of(assignment)
        self.done[activity] += 1
        if self.done[activity] == self.totals[activity]:
            console.print(self._line(activity))
            del self.started[activity]

    def show(self, running: Sequence[Assignment]) -> None:
        reports = []
        for assignment in running[:RUNNING_TASKS_SHOWN]:
            with suppress(FileNotFoundError):
                reports.append(printable(f"  {assignment.label}: {assignment.entry.progress_file.read_text()}"))
        if console.is_terminal:
            bars = Table.grid(padding=(0, 1))
            for activity in self.started:
                bar = ProgressBar(self.totals[activity], self.done[activity], width=30)
                bars.add_row(bar, Text(self._line(activity)))
            self.live.update(Group(bars, *map(Text, reports)), refresh=True)
        elif running and time.monotonic() - self.last_logged > SECONDS_BETWEEN_LOG_LINES:
            self.last_logged = time.monotonic()
            # One that only waits for its next task's inputs has nothing new to say.
            busy = dict.fromkeys(map(_activity_of, running))
            console.print("\n".join([*map(self._line, busy), *reports]))

    def _line(self, activity: str) -> str:
        seconds = time.monotonic() - self.started[activity]
        return f"{activity}: {self.done[activity]:,} of {self.totals[activity]:,} in {seconds:,.0f} s"


def _activity_of(assignment: Assignment) -> str:
    return assignment.stage.activity or assignment.stage.name
