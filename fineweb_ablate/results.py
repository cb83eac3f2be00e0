"""An experiment's scores and verdicts, as far as the store holds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment import Experiment
from fineweb_ablate.funnel import Funnel, read_funnel
from fineweb_ablate.stages.graph import Graph, Run
from fineweb_ablate.stages.train import read_log
from fineweb_ablate.verdicts import decide
from training.config import LOG

CHECKPOINTS_AVERAGED = 3
SIGNS = {"bits_per_byte": -1, "aggregate": 1}


@dataclass(frozen=True)
class RunResult:
    """`scores` maps each checkpoint's step to its evaluation. `losses` has one value for each step."""

    run: Run
    scores: Mapping[int, Mapping[str, Any]]
    losses: list[float]

    def score(self, metric: str) -> float:
        return fmean(scores[metric] for scores in list(self.scores.values())[-CHECKPOINTS_AVERAGED:])

    def last(self, metric: str) -> float:
        return self.scores[max(self.scores)][metric]


@dataclass(frozen=True)
class Results:
    experiment: Experiment
    funnels: Mapping[str, Funnel]
    runs: list[RunResult]
    missing: list[Run]
    verdicts: Mapping[str, Mapping[str, Any]]

    def runs_of(self, variant: str) -> list[RunResult]:
        return [result for result in self.runs if result.run.variant == variant]

    def mean_scores(self) -> dict[str, dict[str, float]]:
        """Each variant's mean over its seeds, by the run's score and by the last checkpoint alone."""
        return {
            variant: {metric: fmean(run.score(metric) for run in runs) for metric in SIGNS}
            | {f"last_{metric}": fmean(run.last(metric) for run in runs) for metric in SIGNS}
            for variant in self.experiment.variants
            if (runs := self.runs_of(variant))
        }


def collect(graph: Graph) -> Results:
    """Reads every variant even when one is selected, so that narrowing does not change an interval."""
    experiment = graph.experiment
    selected = experiment.selected_variants
    stored = [name for name in experiment.recipes if graph.is_stored(*graph.variant(name).funnel_tasks)]
    funnels = {name: read_funnel(graph, name) for name in stored}
    runs = {run: _read_run(graph, run) for run in graph.runs(experiment.variants)}
    finished = [result for result in runs.values() if result]
    if not finished:
        raise UserError(
            f"{graph.store} holds no scored run of {experiment.name} with these settings. "
            "Give `report` the overrides that `run` had, or use `run`."
        )
    verdicts = {name: row for name, row in _judge(graph, finished).items() if name in selected}
    return Results(experiment, funnels, finished, [run for run, result in runs.items() if not result], verdicts)


def _read_run(graph: Graph, run: Run) -> RunResult | None:
    if not graph.is_stored(graph.stream(run), graph.tokenizer, *graph.items.values()):
        return None
    evals = graph.evals(run)
    if not graph.is_stored(*evals.values()):
        return None
    trained = graph.entry(graph.train(run)).path
    losses = [step["loss"] for step in read_log(trained)] if (trained / LOG).exists() else []
    return RunResult(run, {step: graph.entry(task).counts for step, task in evals.items()}, losses)


def _judge(graph: Graph, runs: list[RunResult]) -> dict[str, dict[str, Any]]:
    import pandas as pd

    settings, references = graph.config.experiment, graph.experiment.references
    if not references:
        return {}
    # A mixture has no supply of its own to compare.
    unmixed = (pair for pair in references.items() if graph.experiment.mixtures.keys().isdisjoint(pair))
    removed = {name: _tokens_removed(graph, name, reference) for name, reference in unmixed}
    limit, sign = settings.max_tokens_removed, SIGNS[settings.metric]
    if limit is not None and any(removed.get(result.run.variant, 0) is None for result in runs):
        raise UserError("experiment.max_tokens_removed needs token counts that the store lacks. Run `data` first.")
    scores = [(*result.run, sign * result.score(settings.metric)) for result in runs]
    frame = decide(
        pd.DataFrame(scores, columns=["variant", "seed", "score"]),
        str(settings.baseline),
        against=references,
        min_gain=settings.min_gain,
        too_costly=[name for name, share in removed.items() if limit is not None and (share or 0) > limit],
        unchanged=[name for name, reference in references.items() if _same_data(graph, name, reference)],
    )
    rows = frame.astype(object).where(frame.notna(), None).set_index("variant").to_dict("index")
    return {name: rows[name] | {"tokens_removed": removed.get(name)} for name in references}


def _tokens_removed(graph: Graph, variant: str, reference: str) -> float | None:
    supplies = [graph.variant(name).supply for name in (variant, reference)]
    if not graph.is_stored(*supplies):
        return None
    ours, theirs = (graph.entry(supply).counts["tokens"] for supply in supplies)
    return 1 - ours / theirs if theirs else None


def _same_data(graph: Graph, variant: str, reference: str) -> bool:
    """Whether both have the same token stream, for every seed that is stored for both."""
    pairs = zip(*(map(graph.stream, graph.runs([name])) for name in (variant, reference)), strict=True)
    stored = [{graph.entry(task).counts["fingerprint"] for task in pair} for pair in pairs if graph.is_stored(*pair)]
    return {len(fingerprints) for fingerprints in stored} == {1}
