"""An experiment's scores and verdicts: what a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from eval.benchmarks import CORPUS_PREFIX, named_corpora, score_in
from fineweb_ablate.experiment.definition import SweptVariant
from fineweb_ablate.experiment.factorial import Factorial
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.catalog import Catalog, Training
from fineweb_ablate.results.funnel import Funnel
from fineweb_ablate.results.rule_figures import Passes
from fineweb_ablate.verdicts.metrics import METRICS, WEIGHTED_METRIC

if TYPE_CHECKING:
    from fineweb_ablate.verdicts.transfer import Agreement
    from fineweb_ablate.verdicts.weak_tasks import TaskCheck


@dataclass(frozen=True)
class RunResult:
    run: Run
    # Equal for the same run in any experiment.
    key: str
    # For each checkpoint's place on the findings' axis, its metrics, and under "tasks" each task's.
    checkpoints: Mapping[float, Mapping[str, Any]]
    # The training loss at each step.
    losses: Sequence[float] = ()
    # How many of the last checkpoints make its score.
    checkpoints_averaged: int = 3

    @property
    def averaged(self) -> list[Mapping[str, Any]]:
        """The scores of the checkpoints that make its score."""
        return list(self.checkpoints.values())[-self.checkpoints_averaged :]

    def score(self, metric: str) -> float:
        """The mean of the last checkpoints, which is what verdicts compare."""
        return fmean(scores[metric] for scores in self.averaged)

    def has_score(self, metric: str) -> bool:
        return all(scores.get(metric) is not None for scores in self.averaged)

    def corpus_scores(self) -> dict[str, float]:
        """The run's score on each named held-out corpus, under a key such as "held_out:code"."""
        by_checkpoint = [named_corpora(scores.get("tasks", {})) for scores in self.averaged]
        return {CORPUS_PREFIX + name: fmean(scores[name] for scores in by_checkpoint) for name in by_checkpoint[-1]}

    def task_score(self, task: str, metric: str) -> Any:
        """At the last checkpoint. None if the task lacks that metric."""
        return score_in(metric, self.last["tasks"][task])

    @property
    def last(self) -> Mapping[str, Any]:
        return self.checkpoints[max(self.checkpoints)]


class Removed(NamedTuple):
    """The start of a document that a variant drops."""

    variant: str
    step: str
    url: str | None
    text: str


class Overlap(NamedTuple):
    """A recipe's documents that share a run of words with a scored item."""

    documents: int
    token_share: float
    # For each task, the share of its items that those documents touch.
    items_found: dict[str, float]


class Rung(NamedTuple):
    """One scale of a ladder."""

    name: str
    # Of one run. A file of scores may not give them.
    parameters: float | None
    tokens: float | None
    findings: "Findings"

    @property
    def compute(self) -> float | None:
        """A run's training FLOPs, by the usual 6 N D."""
        return 6.0 * self.parameters * self.tokens if self.parameters and self.tokens else None


class GainAtScale(NamedTuple):
    scale: str
    # What the interval shows: better, worse, unclear or no_change.
    finding: str
    delta: float
    low: float | None
    high: float | None
    seeds: int
    # The gain and its interval's ends as a factor on the reference's "compute" or "tokens", where they can be read.
    worth: float | None = None
    worth_low: float | None = None
    worth_high: float | None = None
    worth_in: str | None = None
    # Along the reference's curve: "upwards", or "downwards", which understates it.
    worth_read: str | None = None


class Transfer(NamedTuple):
    """How far two scales agree on the order of the variants, in the deciding metric and in each task."""

    small: str
    large: str
    overall: "Agreement"
    tasks: Mapping[str, "Agreement"]


class Ladder(NamedTuple):
    # The names of all its scales, and those of them that have runs. The smallest comes first.
    scales: list[str]
    rungs: list[Rung]
    # Each variant's, at the scales where it has one.
    gains: Mapping[str, Sequence[GainAtScale]]
    transfer: list[Transfer]


@dataclass(frozen=True, kw_only=True)
class Findings:
    name: str
    variants: list[str]
    # The metric that decides.
    metric: str
    runs: list[RunResult]
    # Why each absent run is so.
    missing: Mapping[Run, str]
    verdicts: Mapping[str, dict[str, Any]]
    # What tells a run's checkpoints apart. Empty if there is one score a run.
    axis: str = "tokens"
    # None for another trainer's scores.
    training: Training | None = None
    catalog: Catalog | None = field(default=None, repr=False)
    # For a file of scores, the catalog of the experiment whose data its variants stand for.
    joined: Catalog | None = field(default=None, repr=False)
    # What the funnels' tokens are counted with, if that is known.
    tokenizer: str | None = None
    funnels: Mapping[str, Funnel] = field(default_factory=dict)
    # For each variant that reads an upsampled recipe, how often a run reads each band.
    passes: Mapping[str, Sequence[Passes]] = field(default_factory=dict)
    removed: Sequence[Removed] = ()
    overlap: Mapping[str, Overlap] = field(default_factory=dict)
    sweep: Mapping[str, SweptVariant] = field(default_factory=dict)
    factorial: Factorial | None = None
    notes: Sequence[str] = ()
    # For each task, the share of its items that the search for overlap could not find. None if that is not known.
    items_too_short: Mapping[str, float] | None = field(default_factory=dict)
    # For one of the paper's ablations: each variant's published score and share removed, and how this set-up differs.
    published: Mapping[str, tuple[float | None, float | None]] | None = None
    departures: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    # For each task: each run's score, and whether the task is at chance or too noisy.
    task_scores: Mapping[str, Mapping[Run, float]] = field(default_factory=dict)
    task_checks: Mapping[str, "TaskCheck"] = field(default_factory=dict)
    # For a file of scores: each task's metric, and the tasks whose mean was worked out to be the score.
    task_metrics: Mapping[str, str] = field(default_factory=dict)
    averaged_tasks: Sequence[str] = ()
    # For an experiment at several scales. `runs`, `missing` and `training` are then those of the largest that has runs.
    ladder: Ladder | None = None

    @property
    def at_each_scale(self) -> list["Findings"]:
        """The findings at each scale by itself, the smallest first."""
        return [rung.findings for rung in self.ladder.rungs] if self.ladder else [self]

    @property
    def metrics(self) -> list[str]:
        """All for which the runs have a score, whether they decide or not."""
        return [metric for metric in self.last_metrics if self.runs[0].has_score(metric)]

    @property
    def last_metrics(self) -> list[str]:
        """All that their last checkpoint has. With eval.choices=last, no other has an accuracy."""
        # Weights are only another view of the same scores, so they are shown only where they decide.
        shown = [metric for metric in METRICS if metric != WEIGHTED_METRIC or metric == self.metric]
        return [metric for metric in shown if self.runs[0].last.get(metric) is not None]

    @property
    def checkpoints_averaged(self) -> int:
        """How many checkpoints make a run's score."""
        return len(self.runs[0].averaged)

    @property
    def main_variants(self) -> list[str]:
        """The variants, without the many combinations of a factorial design."""
        left_out = self.factorial.only_in_design if self.factorial else set()
        return [variant for variant in self.variants if variant not in left_out]

    def is_effect(self, variant: str) -> bool:
        """Whether its verdict is a factorial design's, and so rests on the runs of combinations."""
        return bool(self.factorial and variant in self.factorial.candidates)

    def controlled_by(self, variant: str) -> list[str]:
        """The variants that are judged against this one, if it is a control: all that it adds is random removal."""
        catalog = self.catalog or self.joined
        reference = self.verdicts[variant]["against"]
        if not catalog or not {variant, reference} <= catalog.recipes.keys():
            return []
        recipe = catalog.recipes[variant]
        other_steps = [step for step in recipe.step_names if step not in recipe.random_steps]
        if not recipe.random_steps or other_steps != catalog.recipes[reference].step_names:
            return []
        return [name for name, verdict in self.verdicts.items() if verdict["against"] == variant]

    def title_of(self, metric: str) -> str:
        """The metric's name in reports. A column such as bpc is judged as val_loss, but keeps its own name."""
        column = self.settings.get("score_column")
        if metric == "val_loss" and column and column not in METRICS:
            return str(column)
        return METRICS[metric].title

    def run_scores(self) -> dict[Run, float]:
        """Each run's score in the deciding metric, turned so that higher is better."""
        return {result.run: METRICS[self.metric].sign * result.score(self.metric) for result in self.runs}

    def runs_of(self, variant: str) -> list[RunResult]:
        return [result for result in self.runs if result.run.variant == variant]

    def mean_scores(self) -> dict[str, dict[str, float]]:
        """Each variant's mean over its seeds, by the run's score and by the last checkpoint alone."""
        means = {}
        for variant in self.variants:
            if runs := self.runs_of(variant):
                means[variant] = {metric: fmean(run.score(metric) for run in runs) for metric in self.metrics}
                for corpus in runs[0].corpus_scores():
                    means[variant][corpus] = fmean(run.corpus_scores()[corpus] for run in runs)
                for metric in self.last_metrics:
                    means[variant][f"last_{metric}"] = fmean(run.last[metric] for run in runs)
        return means
