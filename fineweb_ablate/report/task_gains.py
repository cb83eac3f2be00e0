"""Each task by itself: its chance level, and each variant's score, gain and interval on it."""

from collections.abc import Mapping
from functools import partial

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.report.table import GAIN, Column, Table, interval, mean_and_deviation, with_deviation
from fineweb_ablate.results.comparisons import Comparisons, Gain
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.verdicts.chance import chance_level
from fineweb_ablate.verdicts.metrics import METRICS

NO_GAIN = Gain(None, None, None)


def task_gains(findings: Findings, metric: str) -> Table:
    """A row for each task and variant, at the last checkpoint. `metric` is aggregate or bits_per_byte."""
    comparisons = Comparisons(findings)
    shows_chance = metric == "aggregate"
    rows = []
    for task in findings.runs[0].last.get("tasks", {}):
        score = partial(RunResult.task_score, task=task, metric=metric)
        if any(score(run) is None for run in findings.runs):
            continue
        gains = comparisons.gains(score, METRICS[metric].sign)
        chance = [chance_level(task)] if shows_chance else []
        for variant in findings.main_variants:
            scores = list(map(score, findings.runs_of(variant)))
            if scores or variant in gains:
                spread = mean_and_deviation(scores) if scores else (None, None)
                rows.append([task, *chance, variant, *spread, *gains.get(variant, NO_GAIN)])
    columns = [
        Column("task"),
        *([Column("chance", ".4f")] if shows_chance else []),
        Column("variant"),
        *with_deviation(findings.title_of(metric), ".4f"),
        Column("gain", GAIN),
        *interval(),
    ]
    return Table(columns, rows)


def gains_in_files_tasks(findings: Findings) -> Table:
    """The same for the tasks of a file of scores. As a run's score is, each is a mean over the last checkpoints."""
    comparisons = Comparisons(findings)
    rows = []
    for task, metric in findings.task_metrics.items():
        scores = findings.task_scores.get(task, {})
        if any(result.run not in scores for result in findings.runs):
            continue
        gains = comparisons.gains(partial(_score_in_file, scores=scores), METRICS[metric].sign)
        for variant in findings.variants:
            if of_variant := [scores[result.run] for result in findings.runs_of(variant)]:
                rows.append([task, variant, *mean_and_deviation(of_variant), *gains.get(variant, NO_GAIN)])
    columns = [Column("task"), Column("variant"), *with_deviation("score", ".4f"), Column("gain", GAIN), *interval()]
    return Table(columns, rows)


def _score_in_file(result: RunResult, scores: Mapping[Run, float]) -> float:
    return scores[result.run]
