"""Tables of scores with a column for each task (wide), or with a row for each (long).

    variant,seed,piqa,arc_easy          variant,seed,task,metric,value
    base,1,0.71,0.55                    base,1,piqa,acc,0.71
    base,2,0.72,0.54                    base,1,arc_easy,acc,0.55

Both become a row for each run or checkpoint, whose score is the plain mean over the tasks. A row that lacks one of them
has no score, since a mean over other tasks could not be compared with the rest.
"""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

import pandas as pd

from fineweb_ablate.text import name_key, some_of, unknown
from fineweb_ablate.verdicts.chance import benchmark_of
from fineweb_ablate.verdicts.errors import ScoresError
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.verdicts.runs import column_name
from fineweb_ablate.verdicts.score_rows import (
    NO_SCORE,
    NUMBER,
    Cells,
    Header,
    Rows,
    cells_by_column,
    metric_of,
    runs_in,
    score_column,
    scores_in,
)
from fineweb_ablate.verdicts.weights import OVERALL

# In a long table, the first of these that it has says what a row's number is a score on.
TASK_COLUMNS = ("task", "benchmark", "metric")
# A long table's numbers may be in one of these, besides the columns that decide in any table.
VALUE_COLUMNS = ("value", "result", "accuracy", "acc", "acc_norm")
# A column of numbers is taken for a task's scores unless its title is like this.
NOT_A_TASK = re.compile(
    r"^(w|with|n|num)_|(^|_)(seeds?|steps?|tokens|epochs?|flops|compute|time|hours|seconds|id|index|rate|size|layers"
    r"|width|heads|gpus|std|sd|stderr|error)($|_)"
)
# These are about the training or its data, and enter no mean unless the user names them.
ABOUT_A_RUN = re.compile(
    r"(?<![a-z])(run|train|training|grad|mfu|tflops|throughput|speed|runtime|duration|memory|dropout|decay|warmup"
    r"|batch|threshold|ratio|share|fraction|removed|kept|retention|documents|stderr|timestamp|date|year|job)(?![a-z])"
)
# Nor do these, which are means already. `core` and `extended` are DCLM's.
SUMMARY = re.compile(r"(?<![a-z])(agg|aggregate|average|avg|mean|overall|total|macro|micro|core|extended)(?![a-z])")


class Task(NamedTuple):
    # As the table has them, for each row of the runs' frame.
    scores: pd.Series
    metric: str


def task_column(task: str) -> str:
    return f"task {task}"


def with_task_columns(frame: pd.DataFrame, header: Header, rows: Rows) -> pd.DataFrame:
    """For a table that has its own score: adds each further column that holds scores."""
    titles = [title for title in frame.attrs["unread"] if header.columns.count(title) == 1]
    titles = [title for title in titles if not NOT_A_TASK.search(title)]
    cells = cells_by_column(header, rows, ["variant", *titles])
    tasks = {}
    for title in titles:
        # Any other column holds text.
        with suppress(ScoresError):
            tasks[title] = _task_in_column(title, cells[title], header)
    return _with_tasks(frame, tasks)


def wide_table(header: Header, rows: Rows, patterns: Sequence[str]) -> pd.DataFrame | None:
    """Scores by the mean of the columns that `patterns` name, or of all that hold a task's. None if too few do."""
    others = [title for title in dict.fromkeys(header.columns) if title and title not in header.run_columns]
    titles = _matching(patterns, others) if patterns else [title for title in others if _may_be_a_task(title)]
    cells = cells_by_column(header, rows, [*header.run_columns, *titles])
    if not patterns:
        # A column of numbers with a slip in it must be refused, and not be passed over as text.
        titles = [title for title in titles if _holds_mostly_numbers(cells[title])]
    tasks = {title: _task_in_column(title, cells[title], header) for title in titles}
    score_cells = (cell for title in titles for cell in cells[title].values())
    runs = runs_in({column: cells[column] for column in header.run_columns}, header, score_cells)
    if not patterns:
        tasks = {title: task for title, task in tasks.items() if not _is_a_setting(title, task, runs)}
        if len(tasks) < 2 and not any(map(benchmark_of, tasks)):
            return None
    runs.attrs["unread"] = [title for title in others if title not in tasks]
    return _scored_by_mean(runs, tasks, is_chosen=bool(patterns))


def long_table(header: Header, rows: Rows, column: str | None, patterns: Sequence[str]) -> pd.DataFrame | None:
    """Scores from a row for each task. None if the table is not of that shape.

    `column` may name the column of numbers, one of several metrics, or the one task that decides.
    """
    naming = [title for title in TASK_COLUMNS if title in header.columns]
    value_column = _value_column(header, column) if naming else None
    if not value_column:
        return None
    run_columns = [title for title in header.run_columns if title not in naming]
    cells = cells_by_column(header, rows, [*run_columns, *naming, value_column])
    # Beside a column that decides, a task that is the same throughout a run is one of its settings.
    if value_column == header.column and not (patterns or _varies_within_a_run(naming, run_columns, cells)):
        return None

    choice = None if column == value_column else column
    scored = _tasks_and_metrics(cells, naming)
    if choice in set(scored["metric"]):
        scored, choice = scored[scored["metric"] == choice], None
    if patterns:
        scored = scored[scored["task"].isin(_matching(patterns, list(scored["task"].unique())))]
    _refuse_several_metrics(scored)
    value_cells = {place: cells[value_column][place] for place in scored.index}
    scored = scored.assign(value=scores_in(value_cells, header.separator))
    runs = runs_in({title: cells[title] for title in run_columns}, header, value_cells.values())
    runs, tasks = _pivoted(runs, scored, value_column)

    used = [*run_columns, *naming, value_column]
    runs.attrs["unread"] = [title for title in header.columns if title and title not in used]
    runs.attrs["has_rows_of_tasks"] = naming[0] != "metric"
    if choice and (patterns or choice not in tasks):
        known = {*tasks, *map(column_name, cells.get("metric", {}).values())}
        problem = "it cannot name a task beside score_tasks." if choice in tasks else unknown("score", choice, known)
        raise ScoresError(f"score_column: {problem}")
    if patterns:
        return _scored_by_mean(runs, tasks, is_chosen=True)
    if deciding := choice or score_column(list(tasks)) or (OVERALL if OVERALL in tasks else None):
        runs = _scored(runs, tasks[deciding], column=deciding, averaged=[])
        return _with_tasks(runs, {title: task for title, task in tasks.items() if title != deciding})
    # A column of metrics may hold all that a trainer logs.
    is_a_log = naming[0] == "metric"
    left_out = [title for title in tasks if SUMMARY.search(title) or (is_a_log and not _may_be_a_task(title))]
    if len(left_out) == len(tasks):
        raise ScoresError(f"none of these looks like a task: {some_of(left_out)}. Name one with score_column=.")
    runs.attrs["unread"] += left_out
    return _scored_by_mean(runs, {title: tasks[title] for title in tasks if title not in left_out}, is_chosen=False)


def _task_in_column(title: str, cells: Cells, header: Header) -> Task:
    try:
        scores = scores_in(cells, header.separator)
    except ScoresError as error:
        raise ScoresError(f"under {title}, {error}") from error
    return Task(pd.Series(scores, index=list(cells), dtype=float), metric_of(title))


def _may_be_a_task(title: str) -> bool:
    return not (NOT_A_TASK.search(title) or ABOUT_A_RUN.search(title) or SUMMARY.search(title))


def _holds_mostly_numbers(cells: Cells) -> bool:
    given = [cell for cell in map(str.lower, cells.values()) if cell not in NO_SCORE]
    return 2 * sum(bool(NUMBER.fullmatch(cell.removesuffix("%").strip())) for cell in given) > len(given)


def _is_a_setting(title: str, task: Task, runs: pd.DataFrame) -> bool:
    """Whether a column describes the variants, as a filter's cut-off would: no seed or checkpoint moves it."""
    if benchmark_of(title):
        return False
    by_variant = task.scores.groupby(runs["variant"])
    if by_variant.count().max() > 1:
        return bool(by_variant.nunique().max() == 1)
    return task.scores.nunique() == 1


def _matching(patterns: Sequence[str], titles: Sequence[str]) -> list[str]:
    """The titles that any of the names or patterns fits, in the table's order."""
    matched = set()
    for pattern in map(column_name, patterns):
        fitting = {title for title in titles if title == pattern or fnmatchcase(title, pattern)}
        if not fitting:
            raise ScoresError(f"score_tasks: {unknown('task', pattern, titles)}")
        matched |= fitting
    return [title for title in titles if title in matched]


def _value_column(header: Header, column: str | None) -> str | None:
    """The column that would hold a long table's numbers."""
    if column in header.columns:
        return None if column in header.run_columns else column
    if deciding := score_column(header.columns):
        return deciding
    candidates = [title for title in VALUE_COLUMNS if title in header.columns]
    if len(candidates) > 1:
        raise ScoresError(f"it has the columns {' and '.join(candidates)}. Choose one with score_column=.")
    return candidates[0] if candidates else None


def _varies_within_a_run(columns: Sequence[str], run_columns: Sequence[str], cells: Mapping[str, Cells]) -> bool:
    first_seen: dict[tuple[str, ...], list[str]] = {}
    for place in cells["variant"]:
        run = tuple(name_key(cells[title][place]) for title in run_columns)
        names = [column_name(cells[column][place]) for column in columns]
        if first_seen.setdefault(run, names) != names:
            return True
    return False


def _tasks_and_metrics(cells: Mapping[str, Cells], naming: Sequence[str]) -> pd.DataFrame:
    """The `task` and `metric` of each row that holds a score, by its place."""
    names = pd.DataFrame({"task": cells[naming[0]], "metric": cells["metric"] if "metric" in naming[1:] else ""})
    names = names.map(column_name)
    for place in names.index[names["task"] == ""]:
        raise ScoresError(f"{place} names no {naming[0]}.")
    # lm-eval's results have a standard error beside each score.
    return names[~names["metric"].str.contains("stderr")]


def _refuse_several_metrics(scored: pd.DataFrame) -> None:
    if scored.empty:
        raise ScoresError("it has standard errors, and no scores.")
    if scored.groupby("task")["metric"].nunique().max() > 1:
        metrics = list(scored["metric"].unique())
        raise ScoresError(
            f"its tasks have several metrics: {some_of(metrics)}. Choose one, as with score_column={metrics[0]}."
        )


def _pivoted(runs: pd.DataFrame, scored: pd.DataFrame, value_column: str) -> tuple[pd.DataFrame, dict[str, Task]]:
    """The first row of each run or checkpoint, and each task's scores for those rows."""
    places = runs.index.to_series()
    first_place = places.groupby([runs[column] for column in runs], sort=False, dropna=False).transform("first")
    scored = scored.assign(row=first_place)
    for place in scored.index[scored.duplicated(["row", "task"])]:
        raise ScoresError(
            f"{place} gives {runs.at[place, 'variant']!r} with seed {runs.at[place, 'seed']} a second score on "
            f"{scored.at[place, 'task']}. Checkpoints need a column step or tokens to tell them apart."
        )
    runs = runs[places == first_place].copy()
    tasks = {}
    for title, its_rows in scored.groupby("task", sort=False):
        scores = its_rows.set_index("row")["value"].reindex(runs.index)
        suggested = map(metric_of, [value_column, its_rows["metric"].iloc[0], str(title)])
        metric = next((metric for metric in suggested if metric != "score"), "score")
        is_turned_round = value_column == "score" and not (scores > 0).any()
        tasks[str(title)] = Task(scores, "score" if is_turned_round else metric)
    return runs, tasks


def _scored_by_mean(runs: pd.DataFrame, tasks: Mapping[str, Task], is_chosen: bool) -> pd.DataFrame:
    """`is_chosen` says whether the user has named these tasks."""
    titles_by_metric: dict[str, list[str]] = {}
    for title, task in tasks.items():
        titles_by_metric.setdefault(task.metric, []).append(title)
    if len(titles_by_metric) > 1:
        kinds = "; ".join(f"{METRICS[name].title} in {some_of(titles, 3)}" for name, titles in titles_by_metric.items())
        raise ScoresError(
            f"its tasks have unlike scores, which make no mean: {kinds}. Choose those of one kind with "
            "score_tasks=[A,B], where * stands for any text, or choose one and name it with score_column=."
        )
    (metric,) = titles_by_metric
    if metric == "score":
        _refuse_unlike_units(tasks, is_chosen)
    # Unlike a plain sum, fsum does not depend on the order of the tasks. So both shapes give the very same scores.
    rows = zip(*(task.scores for task in tasks.values()), strict=True)
    mean = pd.Series([math.fsum(row) / len(tasks) for row in rows], index=runs.index, dtype=float)
    return _with_tasks(_scored(runs, Task(mean, metric), column=metric, averaged=list(tasks)), tasks)


def _refuse_unlike_units(tasks: Mapping[str, Task], is_chosen: bool) -> None:
    """A task in per cent would outweigh all those in fractions, and a count would outweigh both."""
    largest = {title: task.scores.abs().max() for title, task in tasks.items()}
    # A hard task may stay below one per cent. One of multiple choice cannot.
    fractions = [title for title in tasks if 0 < largest[title] <= 1 and (benchmark_of(title) or not is_chosen)]
    above_one = [title for title in tasks if largest[title] > 1]
    if fractions and above_one:
        raise ScoresError(
            f"{fractions[0]} has scores of up to {largest[fractions[0]]:g}, and {above_one[0]} of up to "
            f"{largest[above_one[0]]:g}. Give all tasks in one unit, or name those to average with score_tasks=[A,B]."
        )
    for title in [] if is_chosen else tasks:
        if largest[title] > 100:
            raise ScoresError(
                f"{title} goes up to {largest[title]:g}, so it may be no task. "
                "Name those to average with score_tasks=[A,B]."
            )


def _scored(runs: pd.DataFrame, deciding: Task, column: str, averaged: list[str]) -> pd.DataFrame:
    frame = runs.assign(score=METRICS[deciding.metric].sign * deciding.scores)
    frame.attrs = runs.attrs | {"column": column, "metric": deciding.metric, "averaged": averaged}
    return frame


def _with_tasks(frame: pd.DataFrame, tasks: Mapping[str, Task]) -> pd.DataFrame:
    columns = pd.DataFrame({task_column(title): task.scores for title, task in tasks.items()}, index=frame.index)
    joined = frame.join(columns)
    joined.attrs = frame.attrs | {"tasks": {title: task.metric for title, task in tasks.items()}}
    return joined
