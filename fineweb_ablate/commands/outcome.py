"""What a command has to say."""

from typing import Any, NamedTuple

from rich.console import RenderableType


class Outcome(NamedTuple):
    json: dict[str, Any]
    display: list[RenderableType]
    notes: list[str]
