"""Another trainer's scores, from a CSV file as spreadsheets save it.

    variant,seed,step,score,learning_rate
    base,1,1000,42.2,3e-4
    base,2,1000,failed,3e-4
    c4,1,1000,42.8,3e-4

`variant`, `seed` and a score are needed. The score's column is named for a metric that has `is_score_column`. The
columns of progress and settings in runs.py are optional, and others are not read. Title lines, empty rows, other
separators, decimal commas and per cent signs are fine. A cell that could be read in two ways is an error.
"""

import csv
import io
import math
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import pandas as pd

from fineweb_ablate.verdicts.errors import ScoresError
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.verdicts.runs import PROGRESS_COLUMNS, SETTING_COLUMNS, column_name

MOST_BYTES = 10**7
HEADER_WITHIN_LINES = 50
SEPARATORS = ",;\t|"
# How people name metrics in which lower is better, in a column `metric`.
LOWER_IS_BETTER = re.compile("loss|perplexity|ppl|bits.per|bpb", re.IGNORECASE)
# What stands in for the score of a run that failed.
NO_SCORE = {"", "-", "na", "n/a", "#n/a", "nan", "inf", "-inf", "null", "none", "failed", "diverged"}
TOTALS = {"total", "grand total", "average"}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")

# One column's cells, by the number of their line.
Cells = dict[int, str]


class Header(NamedTuple):
    line: int
    separator: str
    columns: list[str]


def name_key(name: str) -> str:
    """A key that is equal for two spellings of one variant, such as "Base" and "base"."""
    return normalize("NFKC", name).casefold()


def read_score_file(path: Path) -> pd.DataFrame:
    """The file's rows, with a column `score` in which higher is better, and a run that failed has NaN.

    The frame's `attrs` have `metric`, the column that the score came from, and `unread`, the columns left out.
    """
    try:
        return _read(path.expanduser())
    except UnicodeError as error:
        raise ScoresError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (OSError, ValueError, csv.Error) as error:
        raise ScoresError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _score_column(columns: list[str]) -> str | None:
    return next((name for name, metric in METRICS.items() if metric.is_score_column and name in columns), None)


def _read(path: Path) -> pd.DataFrame:
    size = path.stat().st_size
    if size > MOST_BYTES:
        raise ScoresError(f"it has {size:,} bytes, and the limit is {MOST_BYTES:,}.")
    text = path.read_text("utf-8-sig")
    header, metric = _find_header(text)
    used = [name for name in ("variant", "seed", metric, *PROGRESS_COLUMNS, *SETTING_COLUMNS) if name in header.columns]
    cells = _cells_by_column(text, header, used)
    if METRICS[metric].sign > 0:
        for named in cells.get("metric", {}).values():
            if LOWER_IS_BETTER.search(named):
                raise ScoresError(
                    f"a higher score is taken as better, but the metric is {named}. Name that column val_loss."
                )

    score_cells = cells.pop(metric)
    scores = _scores(score_cells, header.separator)
    thousands_mark = _thousands_mark(score_cells, header.separator)
    first_spellings: dict[str, str] = {}
    frame = pd.DataFrame(cells)
    frame["variant"] = [first_spellings.setdefault(name_key(name), name) for name in cells["variant"].values()]
    frame["seed"] = [
        _count(cell, line, "seed", thousands_mark) if cell[0].isdigit() else cell
        for line, cell in cells["seed"].items()
    ]
    frame["score"] = [METRICS[metric].sign * score for score in scores]
    for column in PROGRESS_COLUMNS:
        if column in cells:
            frame[column] = [
                _count(cell, line, column, thousands_mark) if cell else math.nan for line, cell in cells[column].items()
            ]
    frame.attrs = {"metric": metric, "unread": [name for name in header.columns if name and name not in used]}
    return frame


def _find_header(text: str) -> tuple[Header, str]:
    """The first line that has the titles that are needed, under any separator, and its column of scores."""
    for number, line in enumerate(text.split("\n")[:HEADER_WITHIN_LINES], 1):
        for separator in SEPARATORS:
            titles = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            columns = [column_name(title) for title in titles]
            metric = _score_column(columns)
            if metric and "variant" in columns and "seed" in columns:
                return Header(line=number, separator=separator, columns=columns), metric
    first_line = text.strip().partition("\n")[0]
    raise ScoresError(f"no line has the column titles variant, seed and score. The first is {first_line!r:.120}.")


def _cells_by_column(text: str, header: Header, used: list[str]) -> dict[str, Cells]:
    for column in used:
        if header.columns.count(column) > 1:
            raise ScoresError(f"line {header.line} has the column {column} twice.")
    cells: dict[str, Cells] = {column: {} for column in used}
    for line, row in _rows(text, header):
        # Files that were joined end to end repeat their header.
        if [column_name(cell) for cell in row] == header.columns:
            continue
        titled = list(zip_longest(header.columns, row, fillvalue=""))
        # The first column needs no title: pandas writes its index there.
        if any(cell and not title for title, cell in titled[1:]):
            raise ScoresError(f"line {line} has a cell with no column title. Does a number hold an unquoted comma?")
        by_title = dict(titled)
        if not by_title["variant"] or not by_title["seed"] or name_key(by_title["variant"]) in TOTALS:
            raise ScoresError(f"line {line} is not a run with a variant and a seed. Remove any totals and units.")
        for column in used:
            cells[column][line] = by_title[column]
    if not cells["variant"]:
        raise ScoresError("it has a header and no runs.")
    return cells


def _rows(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row under the header that is not empty or a comment, with the number of its last line."""
    lines = io.StringIO(text).readlines()[header.line :]
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.line
    try:
        for row in reader:
            line = header.line + reader.line_num
            cells = [cell.strip() for cell in row]
            is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
            if any(cells) and not is_comment:
                yield line, cells
    except csv.Error as error:
        raise ScoresError(f"line {line + 1} has a quote that does not close with its cell ({error}).") from error


def _scores(cells: Cells, separator: str) -> list[float]:
    """Each cell's number, or NaN for a run that failed."""
    plain = {line: cell.lower().replace("\N{MINUS SIGN}", "-") for line, cell in cells.items()}
    given = {line: cell for line, cell in plain.items() if cell not in NO_SCORE}
    if all(cell.endswith("%") for cell in given.values()):
        given = {line: cell.removesuffix("%").strip() for line, cell in given.items()}
    for line, cell in given.items():
        if not NUMBER.fullmatch(cell):
            hint = "Give every score in per cent, or none." if "%" in cell else "Leave a failed run's empty."
            raise ScoresError(f"line {line} has the score {cells[line]!r:.60}, which is not a plain number. {hint}")
    with_commas = {line: cell for line, cell in given.items() if "," in cell}
    if with_commas:
        has_points = any("." in cell for cell in given.values())
        may_be_thousands = separator != ";" and all(map(THOUSANDS.fullmatch, with_commas.values()))
        if has_points or may_be_thousands:
            line = next(iter(with_commas))
            raise ScoresError(
                f"line {line} has the score {cells[line]!r}, whose comma may or may not be a decimal mark."
            )
    return [float(given.get(line, "nan").replace(",", ".")) for line in cells]


def _thousands_mark(score_cells: Cells, separator: str) -> str:
    """The mark that groups a count's digits: of "." and ",", the one that is not the scores' decimal mark."""
    if any("," in cell for cell in score_cells.values()):
        return "."
    if any("." in cell for cell in score_cells.values()):
        return ","
    # Spreadsheets separate with semicolons where the decimal mark is a comma.
    return "." if separator == ";" else ","


def _count(cell: str, line: int, column: str, thousands_mark: str) -> float:
    """A seed, a step or a number of tokens, which may be written as 2,097,152 or 2.8e10."""
    digits = re.sub(r"[\s_']", "", cell.lower())
    if THOUSANDS.fullmatch(digits):
        digits = digits.replace(thousands_mark, "")
    if digits.isdecimal():
        return int(digits)
    if not NUMBER.fullmatch(digits):
        raise ScoresError(f"line {line} has {cell!r:.60} for {column}, which is not a plain number.")
    number = float(digits.replace(",", "."))
    return int(number) if number.is_integer() else number
