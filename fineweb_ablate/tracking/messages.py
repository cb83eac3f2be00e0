"""What a command and its publisher tell each other.

They share a temporary folder with two JSON files. The command writes `Orders`, and the publisher writes `Status`.
"""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from fineweb_ablate.experiment.settings import TrackerConfig

# The x-axis of every chart.
AXIS = "tokens"


class Message(BaseModel):
    """A file named after its class. It is replaced whole, so neither process ever waits for the other."""

    @classmethod
    def file_in(cls, folder: Path) -> Path:
        return folder / cls.__name__

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json(cls.file_in(folder).read_bytes())

    def write(self, folder: Path) -> None:
        file = self.file_in(folder)
        partial_file = file.with_suffix(".partial")
        partial_file.write_text(self.model_dump_json(), "utf-8")
        partial_file.replace(file)


class Identity(BaseModel):
    """The arguments of `wandb.init` that say which run it is."""

    id: str
    name: str
    group: str
    job_type: str
    config: dict[str, Any]


class TrackedRun(BaseModel):
    """A training run to copy."""

    identity: Identity
    # Its folder in the store, which exists once training is done.
    entry: Path
    # Where its log grows until then.
    unfinished_log: Path
    # How many steps it has when it is done.
    steps: int
    # A row for each checkpoint that is scored.
    scores: list[dict[str, float]]
    # Whether this command trains it. Otherwise another may be training it, and following it too.
    is_ours: bool
    # Whether its last attempt failed.
    has_failed: bool


class Summary(BaseModel):
    """The report's tables, which become a wandb run of their own."""

    identity: Identity
    # Each table's column titles and rows.
    tables: dict[str, tuple[list[str], list[list[Any]]]]


class Orders(Message):
    """What the publisher is to send."""

    settings: TrackerConfig
    workdir: Path
    # When the command began, so that a log from an earlier attempt is not taken for a live one.
    started: float
    # Whether to send again what wandb has had before.
    resend: bool = False
    runs: list[TrackedRun] = []
    summary: Summary | None = None


class Status(Message):
    """How the publisher has fared. It is written after each run, which also shows that the publisher is not stuck."""

    # If so, the publisher starts again and writes offline runs.
    is_unreachable: bool = False
    notes: list[str] = []
    # What could not be sent. `dashboard` fails on any.
    problems: list[str] = []
