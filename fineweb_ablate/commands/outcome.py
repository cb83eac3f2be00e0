"""What a command has to say."""

from typing import TYPE_CHECKING, Any, NamedTuple

from rich.console import RenderableType

if TYPE_CHECKING:
    from fineweb_ablate.results.catalog import StoredExperiment


class Outcome(NamedTuple):
    # For scripts.
    json: dict[str, Any]
    # For people: tables and lines of text.
    display: list[RenderableType]
    notes: list[str]
    # For the Python API: the experiment that the command has reported on, or submitted.
    experiment: "StoredExperiment | None" = None
    # For a command that checks something: whether that has failed, which makes the exit status 1.
    has_failed: bool = False
