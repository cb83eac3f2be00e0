"""A variant's recipe, with every name resolved."""

from dataclasses import dataclass

from data_pipeline.select import Bounds
from fineweb_ablate.calls import Call
from fineweb_ablate.config.source import SourceConfig


@dataclass(frozen=True)
class Filter:
    """Keeps the documents whose `column` of the call's output is in bounds.

    With no call, the column comes from the latest edit that stores it.
    """

    name: str
    call: Call | None
    column: str
    bounds: Bounds


@dataclass(frozen=True)
class Edit:
    name: str
    call: Call


@dataclass(frozen=True)
class Dedup:
    name: str
    call: Call
    per_snapshot: bool
    keeps_removed: bool = False


Step = Filter | Edit | Dedup


@dataclass(frozen=True)
class Recipe:
    """The first `pool_size` steps are applied once, and later steps see only their survivors."""

    source: SourceConfig
    extractor: str
    steps: tuple[Step, ...]
    pool_size: int = 0
