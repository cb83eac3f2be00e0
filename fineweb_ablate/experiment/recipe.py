"""A variant's recipe, with every name resolved."""

from dataclasses import dataclass, field

from data_pipeline.columns import Reduction
from data_pipeline.masks import Bounds
from fineweb_ablate.experiment.calls import Call
from fineweb_ablate.experiment.columns import InputColumn
from fineweb_ablate.experiment.labels import LabelFilter
from fineweb_ablate.experiment.rewrite import Rewrite
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.experiment.variant import VariantConfig

# The bounds that remove documents at the low end of a signal's range, and those that do at the high end.
SIDES = (frozenset({"min", "above", "top"}), frozenset({"max", "below", "bottom"}))


@dataclass(frozen=True)
class Filter:
    """Keeps the documents whose signal is in bounds."""

    name: str
    # Computes the signal. None if it is `input_column`, or comes from the latest edit that stores that column.
    call: Call | None
    # The signal's column in the call's output.
    column: str
    bounds: Bounds
    input_column: InputColumn | None = None
    # How a list in that column becomes one number.
    reduction: Reduction | None = None

    @property
    def signal(self) -> tuple[object, ...]:
        """Equal for filters on the same numbers."""
        return self.call, self.column, self.input_column, self.reduction

    @property
    def reads_an_edit(self) -> bool:
        return not (self.call or self.input_column)


@dataclass(frozen=True)
class Edit:
    """Rewrites each document's text, and drops a document that it empties."""

    name: str
    call: Call


@dataclass(frozen=True)
class Dedup:
    """Keeps the first of each set of duplicates."""

    name: str
    # Computes the keys that duplicates share.
    call: Call
    # Whether duplicates are sought within each snapshot, or across all.
    per_snapshot: bool
    # Turns the step around: it keeps just the duplicates.
    keeps_removed: bool = False


@dataclass(frozen=True)
class DomainFilter:
    """Keeps or drops all of a domain's documents, by the share of its survivors so far that pass another filter."""

    name: str
    passing: Filter
    # On that share.
    bounds: Bounds

    @property
    def call(self) -> Call | None:
        return self.passing.call


@dataclass(frozen=True)
class Decontaminate:
    """Drops the documents that share text with benchmarks."""

    name: str
    # Empty for those that the experiment scores.
    benchmarks: tuple[str, ...]
    # How many words in a row make a match.
    ngram: int
    # On a document's number of matches.
    bounds: Bounds
    call: None = None


@dataclass(frozen=True)
class Rehydrate:
    """Repeats documents that had many duplicates.

    With `copies` of ((2, 2), (5, 3)), one from a cluster of 2 to 4 is sampled twice, and one from a larger cluster
    three times.
    """

    name: str
    # The name of the step that found the clusters.
    dedup: str
    copies: tuple[tuple[int, int], ...]
    call: None = None


@dataclass(frozen=True)
class Upsample:
    """Repeats documents by the band of a signal that they lie in. One that lies in none is sampled once."""

    name: str
    # The filter whose signal is cut into bands. Its own bounds do not count.
    by: Filter
    # Each band's bounds, and how often its documents are sampled. Each lies within the one before, and overrides it.
    bands: tuple[tuple[Bounds, int], ...]

    @property
    def call(self) -> Call | None:
        return self.by.call


@dataclass(frozen=True)
class RandomLike:
    """Keeps a random sample that has as many of the tokens as another step would keep in its place."""

    name: str
    like: "Step"
    # Draws the sample.
    seed: int

    @property
    def call(self) -> Call | None:
        return self.like.call


# The steps that say how often a document is sampled, and drop none.
Repeat = Rehydrate | Upsample
Step = Filter | Edit | Rewrite | Dedup | DomainFilter | LabelFilter | Decontaminate | Rehydrate | Upsample | RandomLike


def inner_step(step: Step) -> Step:
    """The step whose signal or label this one reads, which is itself unless it refers to another rule."""
    match step:
        case DomainFilter():
            return step.passing
        case Upsample():
            return step.by
        case RandomLike():
            return inner_step(step.like)
    return step


def columns_of(step: Step) -> list[InputColumn]:
    """The columns that the step reads, itself or through a user's function."""
    inner = inner_step(step)
    if isinstance(inner, Filter | LabelFilter) and inner.input_column:
        return [inner.input_column]
    return list(dict.fromkeys(inner.call.columns.values())) if inner.call else []


def reads_url(step: Step) -> bool:
    """Whether what it does to a document may depend on the document's URL."""
    if isinstance(step, RandomLike):
        return reads_url(step.like)
    return isinstance(step, DomainFilter) or bool(step.call and step.call.may_read_url)


def needs_earlier_output(step: Step) -> bool:
    """Whether it reads what an earlier step stored beside the documents, which a pool does not keep."""
    inner = inner_step(step)
    return isinstance(inner, Rehydrate) or (isinstance(inner, Filter) and inner.reads_an_edit)


@dataclass(frozen=True)
class Recipe:
    """How a variant's documents are made: a source, an extractor, and steps in order."""

    source: SourceConfig
    extractor: str
    steps: tuple[Step, ...]
    # Where the survivors are gathered, in steps from the start. Later steps see no other documents.
    pools: tuple[int, ...] = ()
    # How many of its first steps are applied during extraction. All of those are filters.
    sieved: int = 0
    # Those of its steps that the key `rule` names.
    focus: tuple[str, ...] = ()
    # The definitions that it was made from, oldest first.
    lineage: tuple[VariantConfig, ...] = field(default=(), repr=False, compare=False)
