"""What a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from fineweb_ablate.experiment.definition import SweptVariant
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.results.funnel import Funnel
from fineweb_ablate.verdicts.metrics import METRICS


@dataclass(frozen=True)
class RunResult:
    """`checkpoints` maps a point on the results' axis to its scores. `key` is equal for the same run anywhere."""

    run: Run
    key: str
    checkpoints: Mapping[float, Mapping[str, Any]]
    losses: Sequence[float] = ()

    def score(self, metric: str) -> float:
        from fineweb_ablate.verdicts.runs import run_score

        return run_score([scores[metric] for scores in self.checkpoints.values()])

    @property
    def last(self) -> Mapping[str, Any]:
        return self.checkpoints[max(self.checkpoints)]


class Removed(NamedTuple):
    variant: str
    step: str
    url: str | None
    text: str


class Overlap(NamedTuple):
    """A recipe's documents that share a run of words with a scored item, and for each task the share of such items."""

    documents: int
    token_share: float
    items_found: dict[str, float]


@dataclass(frozen=True)
class Findings:
    """`metric` decides, and `missing` says why each absent run is so."""

    config: Config
    name: str
    variants: list[str]
    metric: str
    runs: list[RunResult]
    missing: Mapping[Run, str]
    verdicts: Mapping[str, dict[str, Any]]
    axis: str = "tokens"
    funnels: Mapping[str, Funnel] = field(default_factory=dict)
    removed: Sequence[Removed] = ()
    notes: Sequence[str] = ()
    sweep: Mapping[str, SweptVariant] = field(default_factory=dict)
    overlap: Mapping[str, Overlap] = field(default_factory=dict)

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in METRICS if self.runs[0].last.get(metric) is not None]

    def runs_of(self, variant: str) -> list[RunResult]:
        return [result for result in self.runs if result.run.variant == variant]

    def mean_scores(self) -> dict[str, dict[str, float]]:
        """Each variant's mean over its seeds, by the run's score and by the last checkpoint alone."""
        return {
            variant: {metric: fmean(run.score(metric) for run in runs) for metric in self.metrics}
            | {f"last_{metric}": fmean(run.last[metric] for run in runs) for metric in self.metrics}
            for variant in self.variants
            if (runs := self.runs_of(variant))
        }
