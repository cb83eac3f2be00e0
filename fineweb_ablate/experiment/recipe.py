"""A variant's recipe, with every name resolved."""

from dataclasses import dataclass, field

from data_pipeline.select import Bounds
from fineweb_ablate.experiment.calls import Call
from fineweb_ablate.experiment.settings import VariantConfig
from fineweb_ablate.experiment.source import SourceConfig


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


@dataclass(frozen=True)
class DomainFilter:
    """Bounds the share of a domain's documents, among the survivors so far, that pass another filter."""

    name: str
    passing: Filter
    bounds: Bounds

    @property
    def call(self) -> Call | None:
        return self.passing.call


@dataclass(frozen=True)
class Decontaminate:
    """Bounds the runs of `ngram` words that a document shares with the benchmarks. With none, they are eval's."""

    name: str
    benchmarks: tuple[str, ...]
    ngram: int
    bounds: Bounds
    call: None = None


@dataclass(frozen=True)
class Rehydrate:
    """`copies` has how often a document is sampled, from each size of its cluster in the step `dedup` on."""

    name: str
    dedup: str
    copies: tuple[tuple[int, int], ...]
    call: None = None


Step = Filter | Edit | Dedup | DomainFilter | Decontaminate | Rehydrate


@dataclass(frozen=True)
class Recipe:
    """After as many steps as each of `pools`, later steps see only the survivors.

    `focus` has those of its steps that the key `rule` names, and `lineage` the definitions that it was made from.
    """

    source: SourceConfig
    extractor: str
    steps: tuple[Step, ...]
    pools: tuple[int, ...] = ()
    focus: tuple[str, ...] = ()
    lineage: tuple[VariantConfig, ...] = field(default=(), repr=False, compare=False)
