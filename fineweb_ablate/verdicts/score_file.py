"""Another trainer's scores, from a CSV file as spreadsheets save it, or from a frame with the same cells.

    variant,seed,step,score,learning_rate
    base,1,1000,42.2,3e-4
    base,2,1000,failed,3e-4
    c4,1,1000,42.8,3e-4

`variant`, `seed` and scores are needed. The scores are in a column that is named for a metric with `is_score_column`,
or come task by task, as in task_tables.py. The columns of progress and settings in runs.py are optional.

A file with a column `scale` or `parameters` needs no `seed`: each variant then has one run at each scale.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fineweb_ablate.text import unknown
from fineweb_ablate.verdicts.errors import ScoresError
from fineweb_ablate.verdicts.runs import PROGRESS_COLUMNS, column_name
from fineweb_ablate.verdicts.score_rows import (
    Header,
    Rows,
    possible_headers,
    rows_of,
    rows_of_frame,
    score_column,
    table_of,
    text_of,
    why_no_header,
    with_index_as_columns,
)
from fineweb_ablate.verdicts.task_tables import long_table, wide_table, with_task_columns


def read_score_file(
    path: Path, column: str | None = None, tasks: Sequence[str] = (), with_tasks: bool = False
) -> pd.DataFrame:
    """A row for each run or checkpoint, with a column `score` in which higher is better. A failed run has NaN.

    `column` names the one column that decides, and `tasks` those whose mean does. The frame's `attrs` have:

        column     the one that the score came from
        metric     that column's metric
        unread     the columns that were left out
        averaged   the tasks whose mean the score is, if it was worked out here
        tasks      each task's metric. Its scores are in the frame, under `task_column` of its title

    A long table whose rows name their task also has `has_rows_of_tasks`. Beside a column that decides, other
    columns are read as tasks only `with_tasks`.
    """
    column = column_name(column) if column else None
    with text_of(path) as text:
        headers = list(possible_headers(text, column))
        if not headers:
            raise ScoresError(why_no_header(text, ["variant", "seed"]))
        line, header = next((found for found in headers if found[1].column in found[1].columns), headers[0])
        rows = list(rows_of(text, header.separator, after_line=line))
        frame = _scores_in_any_shape(header, rows, column, tasks, with_tasks)
        if frame is None:
            raise _no_scores(header)
        return frame


def read_score_frame(frame: pd.DataFrame, column: str | None = None, tasks: Sequence[str] = ()) -> pd.DataFrame:
    """The same for a frame, whose cells are read as a file's would be."""
    frame = with_index_as_columns(frame)
    column = column_name(column) if column else None
    columns = [column_name(title) for title in frame.columns]
    rows = rows_of_frame(frame)
    header = Header("the frame", separator=",", columns=columns, column=column or score_column(columns) or "score")
    scores = None
    if {"variant", "seed"} <= set(columns):
        try:
            scores = _scores_in_any_shape(header, rows, column, tasks, with_tasks=False)
        except ScoresError as error:
            raise ScoresError(f"scores: {error}") from error
    if scores is None:
        missing = {"variant", "seed", header.column} - set(columns)
        raise ScoresError(f"scores lacks the columns {sorted(missing)}. It has {columns}.")

    # Unlike a file, a frame can name variants with numbers, or tell "A" from "a" by giving both the same seeds.
    names = frame.iloc[:, columns.index("variant")].astype(object).set_axis([place for place, _ in rows])[scores.index]
    runs = scores[[column for column in ("variant", "seed", *PROGRESS_COLUMNS) if column in scores]]
    if runs.duplicated().any() or not all(isinstance(name, str) for name in names):
        scores["variant"] = names
    return scores


def _scores_in_any_shape(
    header: Header, rows: Rows, column: str | None, tasks: Sequence[str], with_tasks: bool
) -> pd.DataFrame | None:
    """None if nothing in the table is known to be a score."""
    from_long_table = long_table(header, rows, column, tasks)
    if from_long_table is not None:
        return from_long_table
    if column and tasks:
        raise ScoresError("score_column names one column that decides, and score_tasks several. Give only one of them.")
    if header.column in header.columns and not tasks:
        frame = table_of(header, rows)
        frame.attrs |= {"averaged": [], "tasks": {}}
        return with_task_columns(frame, header, rows) if with_tasks else frame
    if column:
        raise ScoresError(f"score_column: {unknown('column', column, header.columns)}")
    return wide_table(header, rows, tasks)


def _no_scores(header: Header) -> ScoresError:
    problem = f"{header.place} has no column score."
    if others := [title for title in header.columns if title and title not in header.run_columns]:
        problem += f" To judge another column, name it with score_column=. The others are {', '.join(others)!r:.200}."
    return ScoresError(problem)
