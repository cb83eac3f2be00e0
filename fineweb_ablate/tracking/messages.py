"""What a command and its publisher tell each other, through two files."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from fineweb_ablate.experiment.settings import TrackerConfig

AXIS = "tokens"


class Message(BaseModel):
    """It is replaced whole, so neither process ever waits for the other."""

    def write(self, folder: Path) -> None:
        (partial := folder / f"{type(self).__name__}.partial").write_text(self.model_dump_json(), "utf-8")
        partial.replace(folder / type(self).__name__)

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / cls.__name__).read_bytes())


class Identity(BaseModel):
    id: str
    name: str
    group: str
    job_type: str
    config: dict[str, Any]


class TrackedRun(BaseModel):
    """`entry` exists once training is done. Until then the log grows at `unfinished_log`."""

    identity: Identity
    entry: Path
    unfinished_log: Path
    steps: int
    scores: list[dict[str, float]]
    # Another command may be training it, and following it too.
    is_ours: bool
    has_failed: bool


class Summary(BaseModel):
    identity: Identity
    tables: dict[str, tuple[list[str], list[list[Any]]]]


class Orders(Message):
    settings: TrackerConfig
    workdir: Path
    started: float
    resend: bool = False
    runs: list[TrackedRun] = []
    summary: Summary | None = None


class Status(Message):
    is_unreachable: bool = False
    notes: list[str] = []
    problems: list[str] = []
