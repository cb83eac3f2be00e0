"""A report's tables, which the terminal, the page, the exports and the dashboard all show."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from eval.benchmarks import score_in
from fineweb_ablate.experiment.definition import short_key
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.report.ladder_tables import ladder_tables
from fineweb_ablate.report.rule_figures import figure_tables
from fineweb_ablate.report.table import GAIN, Column, Table, mean_and_deviation, text_columns, with_deviation
from fineweb_ablate.report.task_gains import gains_in_files_tasks, task_gains
from fineweb_ablate.report.variants import steps_table, variants_table
from fineweb_ablate.results.findings import Findings, Overlap, RunResult
from fineweb_ablate.results.forecast import FORECAST_FORMAT
from fineweb_ablate.results.funnel import Funnel, tokens_kept_title

# What every task reports. The tables of accuracy and of bits per byte have these.
USUAL_METRICS = ("n", "acc", "acc_norm", "bits_per_byte")

Verdicts = Mapping[str, Mapping[str, Any]]
# Reads one number of a run.
Reader = Callable[[RunResult], float]


def all_tables(findings: Findings) -> dict[str, Table]:
    """A report's tables by name, without the empty ones."""
    # In a ladder, the smallest scale has every variant, and the largest has the runs that most tables show.
    smallest, largest = findings.at_each_scale[0], findings.at_each_scale[-1]
    tables = {
        "verdicts": verdicts(findings.verdicts),
        **ladder_tables(findings),
        "variants": variants_table(smallest),
        "steps": steps_table(smallest),
        "noise": noise(findings.verdicts),
        "missing": missing(findings.missing),
        "scores": scores(findings),
        "design": design(findings),
        "sweep": sweep(findings),
        "tasks_accuracy": tasks(findings, "aggregate"),
        "tasks_bits_per_byte": tasks(findings, "bits_per_byte"),
        "tasks_other": other_metrics(findings),
        "task_gains_accuracy": task_gains(largest, "aggregate"),
        "task_gains_bits_per_byte": task_gains(largest, "bits_per_byte"),
        "task_gains": gains_in_files_tasks(largest),
        "overlap": overlap(findings.overlap),
        "funnel": funnel(findings.funnels),
        **figure_tables(findings.funnels, findings.passes),
        "removed": Table(text_columns("variant", "step", "url", "text"), findings.removed),
        "paper": beside_the_paper(findings),
    }
    return {name: table for name, table in tables.items() if table.rows and len(table.columns) > 1}


def verdicts(by_variant: Verdicts) -> Table:
    columns = {
        "against": Column("against"),
        "verdict": Column("verdict"),
        "scale": Column("at scale"),
        "trend": Column("trend"),
        "paper_rule": Column("paper's rule"),
        "delta": Column("gain", GAIN),
        "low": Column("low", GAIN),
        "high": Column("high", GAIN, completes="interval"),
        "forecast": Column("forecast", FORECAST_FORMAT),
        "tokens_removed": Column("tokens removed", ".1%"),
    }
    return _fields_of_verdicts(by_variant, columns)


def noise(by_variant: Verdicts) -> Table:
    if all(verdict["paired"] for verdict in by_variant.values()):
        runs = {"seeds": Column("paired seeds", "d")}
    else:
        runs = {"seeds": Column("its runs", "d"), "reference_seeds": Column("runs compared with", "d")}
    columns = {
        **runs,
        "correlation": Column("correlation", ".2f"),
        "look": Column("look", "d"),
        "item_error": Column("standard error over items", ".4f"),
    }
    return _fields_of_verdicts(by_variant, columns)


def _fields_of_verdicts(by_variant: Verdicts, columns: Mapping[str, Column]) -> Table:
    """`columns` has one for each key of a verdict. A key that no verdict has a value for is left out."""
    keys = [key for key in columns if any(verdict.get(key) is not None for verdict in by_variant.values())]
    rows = [[name, *map(verdict.get, keys)] for name, verdict in by_variant.items()]
    return Table([Column("variant"), *(columns[key] for key in keys)], rows)


def missing(reasons: Mapping[Run, str]) -> Table:
    rows = [(run.variant, str(run.seed), reason) for run, reason in reasons.items()]
    return Table(text_columns("variant", "seed", "reason"), rows)


def scores(findings: Findings) -> Table:
    readers: dict[str, Reader] = {}
    for metric in findings.last_metrics:
        if metric in findings.metrics:
            readers[findings.title_of(metric)] = partial(RunResult.score, metric=metric)
        if findings.checkpoints_averaged > 1:
            readers[f"last {findings.title_of(metric)}"] = partial(_last_score, metric=metric)
    for corpus in findings.runs[0].corpus_scores():
        readers[corpus] = partial(_corpus_score, corpus=corpus)
    means = _over_seeds(findings, findings.main_variants, readers, ".4f")
    rows = [[name, len(findings.runs_of(name)), *figures] for name, *figures in means.rows]
    return Table([Column("variant"), Column("seeds", "d"), *means.columns[1:]], rows)


def _last_score(run: RunResult, metric: str) -> float:
    return run.last[metric]


def _corpus_score(run: RunResult, corpus: str) -> float:
    return run.corpus_scores()[corpus]


def _over_seeds(findings: Findings, variants: Sequence[str], readers: Mapping[str, Reader], format: str) -> Table:
    """A row for each of these variants that has runs, with the mean and standard deviation of each reading."""
    rows = []
    for variant in variants:
        if runs := findings.runs_of(variant):
            figures = [mean_and_deviation(list(map(read, runs))) for read in readers.values()]
            rows.append([variant, *chain.from_iterable(figures)])
    columns = [column for title in readers for column in with_deviation(title, format)]
    return Table([Column("variant"), *columns], rows)


def design(findings: Findings) -> Table:
    """A row for each run of a factorial design, with a 1 under each candidate that it has."""
    factorial = findings.factorial
    if not factorial:
        return Table([], [])
    columns = [Column("variant"), Column("seed", "d"), Column(findings.title_of(findings.metric), ".4f")]
    columns += [Column(name, "d") for name in factorial.measured]
    rows = [
        [
            *result.run,
            result.score(findings.metric),
            *(int(name in factorial.combinations[result.run.variant]) for name in factorial.measured),
        ]
        for result in findings.runs
        if result.run.variant in factorial.runs
    ]
    return Table(columns, rows)


def sweep(findings: Findings) -> Table:
    """A row for each variant that a sweep made, with its value of each swept key, or a weight's share."""
    keys = dict.fromkeys(key for swept in findings.sweep.values() for key in swept.values)
    means = findings.mean_scores()
    columns = [
        *text_columns("variant", *map(short_key, keys)),
        Column(findings.title_of(findings.metric), ".4f"),
        Column(tokens_kept_title(findings.funnels.values()), ","),
        Column("verdict"),
    ]
    rows = [
        [
            swept.origin,
            *(swept.trained_values.get(key) for key in keys),
            means.get(name, {}).get(findings.metric),
            findings.funnels[name].tokens_kept if name in findings.funnels else None,
            findings.verdicts.get(name, {}).get("verdict"),
        ]
        for name, swept in findings.sweep.items()
    ]
    return Table(columns, rows)


def tasks(findings: Findings, metric: str) -> Table:
    """Each benchmark's score at the last checkpoint, as the paper's are."""
    first_run = findings.runs[0].last.get("tasks", {})
    names = [task for task, task_scores in first_run.items() if score_in(metric, task_scores) is not None]
    readers = {task: partial(RunResult.task_score, task=task, metric=metric) for task in names}
    return _over_seeds(findings, findings.variants, readers, ".4f")


def other_metrics(findings: Findings) -> Table:
    """What lm-eval's stock tasks report besides accuracy and bits per byte, where every run has it."""
    pairs = [
        (task, metric)
        for task, task_scores in findings.runs[0].last.get("tasks", {}).items()
        for metric in task_scores
        if metric not in USUAL_METRICS and all(metric in run.last["tasks"][task] for run in findings.runs)
    ]
    readers = {f"{task} {metric}": partial(RunResult.task_score, task=task, metric=metric) for task, metric in pairs}
    return _over_seeds(findings, findings.variants, readers, ".5g")


def overlap(by_variant: Mapping[str, Overlap]) -> Table:
    task_names = dict.fromkeys(task for shared in by_variant.values() for task in shared.items_found)
    columns = [Column("variant"), Column("documents", ","), Column("their tokens", ".3%")]
    columns += [Column(task, ".1%") for task in task_names]
    rows = [
        [name, shared.documents, shared.token_share, *shared.items_found.values()]
        for name, shared in by_variant.items()
    ]
    return Table(columns, rows)


def funnel(by_variant: Mapping[str, Funnel]) -> Table:
    """A column for each variant. Steps that drop nothing anywhere are left out."""
    funnels = list(by_variant.values())
    # The longest recipe gives the order of the rows.
    longest_first = sorted((counts.dropped for counts in funnels), key=len, reverse=True)
    reasons = dict.fromkeys(reason for dropped in longest_first for reason in dropped)

    rows: list[list[Any]] = [["documents in", *(counts.documents_in for counts in funnels)]]
    for reason in reasons:
        documents = [counts.dropped.get(reason) for counts in funnels]
        if any(documents):
            rows.append([f"dropped by {reason}", *documents])
    rows.append(["documents kept", *(counts.documents_kept for counts in funnels)])
    rows.append([tokens_kept_title(funnels), *(counts.tokens_kept for counts in funnels)])
    return Table([Column("count of"), *(Column(name, ",") for name in by_variant)], rows)


def beside_the_paper(findings: Findings) -> Table:
    """For one of the paper's ablations: its figures and ours, in per cent."""
    all_means = findings.mean_scores()
    rows = []
    for name, (published_score, published_removed) in (findings.published or {}).items():
        means, verdict = all_means.get(name, {}), findings.verdicts.get(name, {})
        rows.append(
            [
                name,
                published_score,
                _in_per_cent(means.get("last_aggregate")),
                _in_per_cent(means.get("aggregate")),
                published_removed,
                _in_per_cent(verdict.get("tokens_removed")),
                verdict.get("verdict"),
            ]
        )
    titles = ("published score", "our score, last", "our score, mean", "published removed", "our removed")
    return Table([Column("variant"), *(Column(title, ".2f") for title in titles), Column("our verdict")], rows)


def _in_per_cent(share: float | None) -> float | None:
    return None if share is None else 100 * share
