"""Marks the verdicts that rest on tasks at chance or too noisy, and withholds the paper's rule where it does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from eval.benchmarks import HELD_OUT, score_in, task_weights
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.catalog import Catalog
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.verdicts.chance import benchmark_of
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.verdicts.weak_tasks import Accuracies, TaskCheck, check_task, tasks_it_rests_on

# For each task, each run's score.
TaskScores = Mapping[str, Mapping[Run, float]]
# No benchmark's accuracy in per cent is lower. A column with lower values that are no fractions holds something else.
LEAST_PER_CENT = 5


def with_checks_of_stored_tasks(findings: Findings, catalog: Catalog) -> Findings:
    """Tasks are checked in accuracy if that decides, and otherwise in bits per byte."""
    metric, runs = METRICS[findings.metric], findings.runs
    measure = "aggregate" if findings.metric == "aggregate" else "bits_per_byte"
    task_scores = _scores_by_task(runs, measure, findings.checkpoints_averaged)
    accuracies = {
        task: Accuracies(scores, items=runs[0].last["tasks"][task]["n"])
        for task, scores in _scores_by_task(runs, "aggregate", checkpoints=1).items()
    }
    checks = {task: check_task(task, scores, accuracies.get(task)) for task, scores in task_scores.items()}

    equal_shares = task_weights(catalog.counted_tasks)
    under_verdicts = []
    if metric.scored_on == "tasks":
        shares = metric.task_shares(catalog.counted_tasks, catalog.judging.weights) if metric.task_shares else None
        under_verdicts = tasks_it_rests_on(findings.run_scores(), shares or equal_shares, checks)
    under_papers_rule = under_verdicts
    # The paper's rule compares accuracy at the last checkpoint, whatever decides.
    if all(run.last.get("aggregate") is not None for run in runs):
        in_accuracy = {task: check_task(task, scores.runs, scores) for task, scores in accuracies.items()}
        mean_accuracy = {run.run: run.last["aggregate"] for run in runs}
        under_papers_rule = tasks_it_rests_on(mean_accuracy, equal_shares, in_accuracy)
    return _marked(findings, task_scores, checks, under_verdicts, withholds_papers_rule=bool(under_papers_rule))


def with_checks_of_columns(findings: Findings, task_scores: TaskScores, shares: Mapping[str, float]) -> Findings:
    """For a file, whose further columns are its tasks. `shares` is empty if it is not known what the score rests on."""
    checks = {}
    for task, scores in task_scores.items():
        is_a_loss = METRICS[findings.task_metrics.get(task, findings.metric)].sign < 0
        checks[task] = check_task(task, scores, None if is_a_loss else _as_accuracies(task, scores))
    weak = tasks_it_rests_on(findings.run_scores(), shares, checks)
    return _marked(findings, task_scores, checks, weak, withholds_papers_rule=bool(weak))


def _marked(
    findings: Findings,
    task_scores: TaskScores,
    checks: Mapping[str, TaskCheck],
    under_verdicts: Sequence[str],
    withholds_papers_rule: bool,
) -> Findings:
    verdicts = {}
    for variant, verdict in findings.verdicts.items():
        is_measured = verdict["delta"] is not None and verdict["verdict"] != "no_change"
        verdicts[variant] = verdict | {"weak_tasks": list(under_verdicts) if is_measured else []}
        if withholds_papers_rule:
            verdicts[variant]["paper_rule"] = None
    notes = [*findings.notes, *(_notes(checks, withholds_papers_rule) if verdicts else [])]
    return replace(findings, verdicts=verdicts, task_scores=task_scores, task_checks=checks, notes=notes)


def _notes(checks: Mapping[str, TaskCheck], withholds_papers_rule: bool) -> list[str]:
    sentences = []
    if at_chance := [task for task, check in checks.items() if check.weakness == "at chance"]:
        sentences.append(f"Accuracy cannot be told from chance on: {', '.join(at_chance)}.")
    if too_noisy := [task for task, check in checks.items() if check.weakness == "too noisy"]:
        sentences.append(f"Seeds move these tasks more than the variants do: {', '.join(too_noisy)}.")
    if withholds_papers_rule:
        sentences.append("The paper's rule would rest on tasks at chance or too noisy, and is not shown.")
    return [" ".join(sentences)] if sentences else []


def _scores_by_task(runs: Sequence[RunResult], measure: str, checkpoints: int) -> dict[str, dict[Run, float]]:
    """The mean over each run's last checkpoints, for the tasks that have the measure in all of them."""
    by_task = {}
    for task in runs[0].last["tasks"]:
        values = {
            run.run: [
                score_in(measure, scores["tasks"].get(task, {}))
                for scores in list(run.checkpoints.values())[-checkpoints:]
            ]
            for run in runs
        }
        if task != HELD_OUT and not any(None in its_values for its_values in values.values()):
            by_task[task] = {run: fmean(its_values) for run, its_values in values.items()}  # type: ignore[arg-type]
    return by_task


def _as_accuracies(column: str, scores: Mapping[Run, float]) -> Accuracies | None:
    """A file does not say how many items it scored, so the whole split is assumed."""
    benchmark = benchmark_of(column)
    lowest, highest = min(scores.values()), max(scores.values())
    if benchmark and lowest >= 0 and highest <= 1:
        return Accuracies(scores, benchmark.items)
    if benchmark and lowest >= LEAST_PER_CENT and highest <= 100:
        return Accuracies({run: score / 100 for run, score in scores.items()}, benchmark.items)
    return None
