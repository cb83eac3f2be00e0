"""The runs of a factorial design, from a CSV file or a frame.

    with_c4,with_pii,seed,score
    0,0,1,42.2
    1,0,2,42.9
    0,1,3,42.1

A column `with_NAME` for each filter and a score are needed. `seed` is optional. All else is read and checked as in
score_file.py, with each combination of filters in the place of a variant.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fineweb_ablate.verdicts.errors import ScoresError
from fineweb_ablate.verdicts.plausibility import refuse_mixed_units
from fineweb_ablate.verdicts.runs import PROGRESS_COLUMNS, column_name, read_runs, run_score
from fineweb_ablate.verdicts.score_rows import (
    NO_SUMMARIES,
    Header,
    Rows,
    is_filler,
    possible_titles,
    rows_of,
    rows_of_frame,
    score_column,
    table_of,
    text_of,
    with_index_as_columns,
)

PREFIX = "with_"
STATES = {"0": False, "0.0": False, "false": False, "no": False, "1": True, "1.0": True, "true": True, "yes": True}
NEEDED = "a column with_NAME of 0 or 1 for each filter, and score, bits_per_byte or val_loss"


class DesignRuns(NamedTuple):
    filters: list[str]
    # A row for each run, and a column for each filter.
    design: np.ndarray
    # Higher is better.
    scores: np.ndarray
    # None if the table gives none.
    seeds: list[Any] | None
    # What to call each run in a message.
    labels: list[str]
    # Why any other runs were left out.
    left_out: list[str]
    # The titles of other columns that are on or off in each run, as a misspelt filter's is.
    like_filters: list[str]


def read_design_file(path: Path, allow_differences: Collection[str]) -> DesignRuns:
    with text_of(path) as text:
        for line, separator, titles in possible_titles(text):
            if _has_needed_titles(titles):
                return _read(titles, list(rows_of(text, separator, after_line=line)), separator, allow_differences)
        first_line = text.strip().partition("\n")[0]
        raise ScoresError(f"it needs {NEEDED}. Its first line is {first_line!r:.120}.")


def read_design_frame(frame: pd.DataFrame, allow_differences: Collection[str]) -> DesignRuns:
    frame = with_index_as_columns(frame)
    titles = [str(title).strip() for title in frame.columns]
    if not _has_needed_titles(titles):
        raise ScoresError(f"runs needs {NEEDED}. It has {titles}.")
    try:
        return _read(titles, rows_of_frame(frame), ",", allow_differences)
    except ScoresError as error:
        raise ScoresError(f"runs: {error}") from error


def _is_filter(title: str) -> bool:
    return column_name(title).startswith(PREFIX) and len(title) > len(PREFIX)


def _has_needed_titles(titles: Sequence[str]) -> bool:
    return any(map(_is_filter, titles)) and score_column([column_name(title) for title in titles]) is not None


def _read(titles: list[str], rows: Rows, separator: str, allow_differences: Collection[str]) -> DesignRuns:
    columns = [column_name(title) for title in titles]
    # By their positions. A filter's name keeps its letter case.
    filters = {position: title[len(PREFIX) :].strip() for position, title in enumerate(titles) if _is_filter(title)}
    for position in filters:
        if columns.count(columns[position]) > 1:
            raise ScoresError(f"it has the column {titles[position]} twice.")

    # The user's own `variant` is only a label, and pandas writes its index under no title.
    given = ["label" if column == "variant" else column for column in columns]
    header = ["variant", given[0] or "index", *given[1:]]
    has_seeds = "seed" in columns
    states_by_name: dict[str, list[bool]] = {}
    named_rows = []
    all_cells = []
    seen: Counter[tuple[str, ...]] = Counter()
    for place, row in rows:
        if is_filler(row, columns):
            continue
        cells = [cell for cell, _ in zip_longest(row, columns, fillvalue="")]
        all_cells.append(cells)
        states = [_state(cells[position], titles[position], place) for position in filters]
        name = " + ".join(titles[position] for position, is_on in zip(filters, states, strict=True) if is_on)
        name = name or "no filter"
        states_by_name[name] = states
        # Without seeds, a combination's rows at one checkpoint are its first run, its second, and so on.
        checkpoint = (name, *(cells[columns.index(column)] for column in PROGRESS_COLUMNS if column in columns))
        seen[checkpoint] += 1
        named_rows.append((place, [name, *cells] if has_seeds else [str(seen[checkpoint]), name, *cells]))
    header = header if has_seeds else ["seed", *header]
    table = table_of(Header("the header", separator, header, str(score_column(columns))), named_rows)

    # A combination's few runs are too few to tell its unit by, so units are checked over all runs together.
    runs = read_runs(table, [*allow_differences, "units"])
    scores = [run_score(checkpoints.values()) for checkpoints in runs.checkpoints.values()]
    if "units" not in allow_differences:
        refuse_mixed_units({("a run", number): [score] for number, score in enumerate(scores)})
    word = "seed" if has_seeds else "run"
    return DesignRuns(
        filters=list(filters.values()),
        design=np.array([states_by_name[name] for name, _ in runs.checkpoints]),
        scores=np.array(scores),
        seeds=[seed for _, seed in runs.checkpoints] if has_seeds else None,
        labels=[f"{word} {seed} of {name}" for name, seed in runs.checkpoints],
        left_out=[f"{word} {seed} of {name} has the scores of an earlier one" for name, seed in runs.copies],
        like_filters=[
            title for title, *cells in zip(titles, *all_cells, strict=False) if _is_like_a_filter(title, cells)
        ],
    )


def _is_like_a_filter(title: str, cells: Sequence[str]) -> bool:
    is_known = _is_filter(title) or column_name(title) in ("seed", *PROGRESS_COLUMNS)
    return not is_known and {STATES.get(cell.lower()) for cell in cells} == {True, False}


def _state(cell: str, title: str, place: str) -> bool:
    state = STATES.get(cell.lower().replace(",", "."))
    if state is None:
        raise ScoresError(f"{place} has {cell!r:.60} for {title}, which must be 0 or 1. {NO_SUMMARIES}")
    return state
