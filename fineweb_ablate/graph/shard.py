"""One input file on its way through a recipe."""

from dataclasses import dataclass, field
from typing import NamedTuple

from data_pipeline.select import Bounds
from fineweb_ablate.stages.data import SELECT
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.tasks import Task


class Check(NamedTuple):
    """`name` stays out of the key: a mask records only the position of the check that dropped a document.

    `texts` are what the step read.
    """

    name: str
    table: Task
    column: str
    bounds: Bounds
    texts: Task
    file: str = ROWS

    @property
    def is_edit(self) -> bool:
        return self.column == "characters"


class Segment(NamedTuple):
    """The checks from one pool to the next. Their tables and the mask have a row for each of `documents`."""

    documents: Task
    checks: list[Check]
    mask: Task
    texts: Task


@dataclass
class Shard:
    name: str
    extract: Task
    documents: Task
    texts: Task
    # Those since the last segment was closed.
    checks: list[Check] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    edit_columns: dict[str, Task] = field(default_factory=dict)

    @property
    def final_mask(self) -> Task:
        return self.segments[-1].mask

    def check(self, name: str, table: Task, column: str, bounds: Bounds, file: str = ROWS) -> None:
        self.checks.append(Check(name, table, column, bounds, self.texts, file))

    def rewrite(self, name: str, edit: Task) -> None:
        self.check(name, edit, "characters", Bounds(above=0))
        self.texts = edit

    def mask(self, label: str, *more: tuple[Task, str, Bounds]) -> Task:
        """By the open checks, and then by each further table's column."""
        checks = [*self.checks, *(Check("", *own, self.texts) for own in more)]
        return Task(
            SELECT,
            label,
            inputs={"documents": self.documents, "tables": [check.table for check in checks]},
            settings={"checks": [(check.file, check.column, check.bounds) for check in checks]},
        )

    def close_segment(self, label: str) -> None:
        self.segments.append(Segment(self.documents, self.checks, self.mask(label), self.texts))
        self.checks = []
