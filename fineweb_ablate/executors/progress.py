"""Progress on standard error: a live bar in a terminal, a line now and then in a log."""

import time
from collections.abc import Sequence
from contextlib import suppress

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fineweb_ablate.console import SECONDS_BETWEEN_LOG_LINES, console
from fineweb_ablate.store.tasks import Assignment
from fineweb_ablate.text import printable

RUNNING_TASKS_SHOWN = 8


class Progress:
    """Shows how many of a set of tasks are done, and what the running ones report."""

    def __init__(self, assignments: Sequence[Assignment]) -> None:
        self.total = len(assignments)
        self.done = 0
        self.title = ", ".join(dict.fromkeys(assignment.stage.name for assignment in assignments))
        self.started = time.monotonic()
        self.last_logged = self.started
        self.live = Live(console=console, transient=True, auto_refresh=False)

    def __enter__(self) -> "Progress":
        if console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.live.stop()
        console.print(self._headline())

    def advance(self) -> None:
        self.done += 1

    def show(self, running: Sequence[Assignment]) -> None:
        lines = []
        for assignment in running[:RUNNING_TASKS_SHOWN]:
            with suppress(FileNotFoundError):
                lines.append(printable(f"  {assignment.label}: {assignment.entry.progress_file.read_text()}"))
        if console.is_terminal:
            bar = Table.grid(padding=(0, 1))
            bar.add_row(ProgressBar(self.total, self.done, width=30), Text(self._headline()))
            self.live.update(Group(bar, *map(Text, lines)), refresh=True)
        elif time.monotonic() - self.last_logged > SECONDS_BETWEEN_LOG_LINES:
            self.last_logged = time.monotonic()
            console.print("\n".join([self._headline(), *lines]))

    def _headline(self) -> str:
        return f"{self.title}: {self.done} of {self.total} in {time.monotonic() - self.started:.0f} s"
