"""Reads a table of runs from text as spreadsheets save it: its header, its rows, and the numbers in its cells.

Title lines, empty rows, other separators, decimal commas and per cent signs are fine. A cell that could be read in two
ways is an error.
"""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fineweb_ablate.text import name_key
from fineweb_ablate.verdicts.errors import ScoresError
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.verdicts.runs import PROGRESS_COLUMNS, SETTING_COLUMNS, column_name

MOST_BYTES = 10**7
HEADER_WITHIN_LINES = 50
SEPARATORS = ",;\t|"
# How people name metrics in which lower is better, in a column `metric`.
LOWER_IS_BETTER = re.compile("loss|perplexity|ppl|bits.per|bpb", re.IGNORECASE)
# Further words that say so in the title of the deciding column.
LOWER_IN_A_TITLE = re.compile(r"(?<![a-z])(nll|bpc|ce|xent|entropy|err|error)(?![a-z])")
# What stands in for the score of a run that failed.
NO_SCORE = {"", "-", "na", "n/a", "#n/a", "nan", "inf", "-inf", "null", "none", "failed", "diverged"}
TOTALS = {"total", "grand total", "average", "avg", "mean"}
NO_SUMMARIES = "Remove any totals, means and units."
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
SIZE_COLUMNS = ("parameters", "params", "model_size")
# Only a file with several scales has these checked. Earlier releases did not read them.
SCHEDULE_COLUMNS = ("total_steps", "warmup_steps", "schedule")
# The seed of a run whose file gives it none.
NO_SEED = 0

# One column's cells, by their place, such as "line 3".
Cells = dict[str, str]
# Each row's place and its cells.
Rows = list[tuple[str, list[str]]]


class Header(NamedTuple):
    place: str
    separator: str
    columns: list[str]
    # The column that has the scores.
    column: str

    @property
    def has_scales(self) -> bool:
        return any(column in self.columns for column in ("scale", *SIZE_COLUMNS))

    @property
    def run_columns(self) -> list[str]:
        """The columns that say which run or checkpoint a row is, and how that was trained."""
        names = ["variant", "seed", *PROGRESS_COLUMNS, *SETTING_COLUMNS]
        if self.has_scales:
            names += ["run", *SCHEDULE_COLUMNS]
        return [name for name in names if name in self.columns]


def metric_of(title: str) -> str:
    """The metric of that name, or else the one that the title suggests."""
    if title in METRICS and METRICS[title].is_score_column:
        return title
    if re.search("bits.per.byte|bpb", title):
        return "bits_per_byte"
    is_a_loss = LOWER_IS_BETTER.search(title) or LOWER_IN_A_TITLE.search(title)
    return "val_loss" if is_a_loss else "score"


def score_column(columns: list[str]) -> str | None:
    return next((name for name, metric in METRICS.items() if metric.is_score_column and name in columns), None)


@contextmanager
def text_of(path: Path) -> Iterator[str]:
    """The file's text. An error while it is read, here or by the caller, names the file."""
    try:
        size = path.expanduser().stat().st_size
        if size > MOST_BYTES:
            raise ScoresError(f"it has {size:,} bytes, and the limit is {MOST_BYTES:,}.")
        yield path.expanduser().read_text("utf-8-sig")
    except UnicodeError as error:
        raise ScoresError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (OSError, ValueError, csv.Error) as error:
        raise ScoresError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def possible_titles(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each of the first lines under each separator: the line's number, the separator, and the cells."""
    for number, line in enumerate(text.split("\n")[:HEADER_WITHIN_LINES], 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            yield number, separator, [cell.strip() for cell in cells]


def possible_headers(text: str, column: str | None = None) -> Iterator[tuple[int, Header]]:
    """Each of those that has the titles which name a run, and its line's number."""
    for number, separator, titles in possible_titles(text):
        columns = [column_name(title) for title in titles]
        header = Header(f"line {number}", separator, columns, column=column or score_column(columns) or "score")
        if "variant" in columns and ("seed" in columns or header.has_scales):
            yield number, header


def why_no_header(text: str, needed: Sequence[str]) -> str:
    """Which of the needed titles are missing from the line that has the most of them."""

    def missing_from(titles: list[str]) -> list[str]:
        columns = [column_name(title) for title in titles]
        return [title for title in needed if title not in columns]

    number, _, titles = min(possible_titles(text), key=lambda found: len(missing_from(found[2])))
    missing = missing_from(titles)
    if len(missing) == len(needed):
        first_line = text.strip().partition("\n")[0]
        listed = f"{', '.join(needed[:-1])} and {needed[-1]}"
        return f"no line has the column titles {listed}. The first is {first_line!r:.120}."
    return (
        f"line {number} has no column {' or '.join(missing)}. Its titles are {', '.join(filter(None, titles))!r:.200}."
    )


def table_of(header: Header, rows: Iterable[tuple[str, list[str]]]) -> pd.DataFrame:
    """The runs in rows of text, with the header's column as `score`. Each row comes with its place, for messages."""
    metric = metric_of(header.column)
    if header.column in header.run_columns:
        raise ScoresError(f"the column {header.column} describes a run, and cannot be its score.")
    used = [header.column, *header.run_columns]
    cells = cells_by_column(header, rows, used)
    score_cells = cells.pop(header.column)
    scores = scores_in(score_cells, header.separator)
    # Losses that are all negative have been turned round already.
    if METRICS[metric].sign > 0 and any(score > 0 for score in scores):
        for named in cells.get("metric", {}).values():
            if LOWER_IS_BETTER.search(named):
                raise ScoresError(
                    f"a higher score is taken as better, but the metric is {named}. Name that column val_loss."
                )

    frame = runs_in(cells, header, score_cells.values())
    frame["score"] = [METRICS[metric].sign * score for score in scores]
    unread = [name for name in header.columns if name and name not in used]
    frame.attrs = {"column": header.column, "metric": metric, "unread": unread}
    return frame


def runs_in(cells: dict[str, Cells], header: Header, score_cells: Iterable[str]) -> pd.DataFrame:
    """A frame of the cells that describe runs, with one spelling of each variant, and seeds and steps as numbers.

    `score_cells` show which mark is the table's decimal mark.
    """
    cells, places = dict(cells), list(cells["variant"])
    if not {"scale", "seed", "run", "step"} & cells.keys() and "tokens" in cells:
        # With nothing to say that rows are one run's checkpoints, each is a run of its own length.
        cells["run"] = cells["tokens"]
    given_seeds = cells.get("seed", {})
    cells["seed"] = {place: given_seeds.get(place) or str(NO_SEED) for place in places}

    thousands_mark = _thousands_mark("".join(score_cells), header.separator)
    first_spellings: dict[str, str] = {}
    frame = pd.DataFrame(cells)
    frame["variant"] = [first_spellings.setdefault(name_key(name), name) for name in cells["variant"].values()]
    frame["seed"] = [
        _count(cell, place, "seed", thousands_mark) if re.match(r"-?\d", cell) else cell
        for place, cell in cells["seed"].items()
    ]
    for column in PROGRESS_COLUMNS:
        if column in cells:
            frame[column] = [
                _count(cell, place, column, thousands_mark) if cell else math.nan
                for place, cell in cells[column].items()
            ]
    if header.has_scales:
        frame["lacks_seed"] = [not given_seeds.get(place) for place in places]
    return frame


def cells_by_column(header: Header, rows: Iterable[tuple[str, list[str]]], used: list[str]) -> dict[str, Cells]:
    for column in used:
        if header.columns.count(column) > 1:
            raise ScoresError(f"{header.place} has the column {column} twice.")
    cells: dict[str, Cells] = {column: {} for column in used}
    for place, row in rows:
        if is_filler(row, header.columns):
            continue
        titled = list(zip_longest(header.columns, row, fillvalue=""))
        # The first column needs no title: pandas writes its index there.
        if any(cell and not title for title, cell in titled[1:]):
            raise ScoresError(f"{place} has a cell with no column title. Does a number hold an unquoted comma?")
        by_title = dict(titled)
        # A row of means has no seed, and no run's name either.
        is_a_run = by_title.get("seed", True) or (header.has_scales and by_title.get("run"))
        if not by_title["variant"] or not is_a_run or name_key(by_title["variant"]) in TOTALS:
            raise ScoresError(f"{place} is not a run with a variant and a seed. {NO_SUMMARIES}")
        for column in used:
            cells[column][place] = by_title[column]
    if not cells["variant"]:
        raise ScoresError("it has a header and no runs.")
    return cells


def is_filler(row: list[str], columns: list[str]) -> bool:
    """Whether the row is empty, a comment, or the header again, as in files that were joined end to end."""
    if not any(row):
        return True
    is_comment = row[0].startswith("#") and not any(row[1:])
    return is_comment or [column_name(cell) for cell in row] == columns


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    has_named_index = any(name is not None and name not in frame.columns for name in frame.index.names)
    return frame.reset_index(allow_duplicates=True) if has_named_index else frame


def rows_of_frame(frame: pd.DataFrame) -> Rows:
    """Its cells as a file would have them."""
    cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return [(f"row {position}", [str(cell).strip() for cell in row]) for position, row in enumerate(cells)]


def rows_of(text: str, separator: str, after_line: int) -> Iterator[tuple[str, list[str]]]:
    """Each row's last line, and its cells."""
    lines = io.StringIO(text).readlines()[after_line:]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = after_line
    try:
        for row in reader:
            line = after_line + reader.line_num
            yield f"line {line}", [cell.strip() for cell in row]
    except csv.Error as error:
        raise ScoresError(f"line {line + 1} has a quote that does not close with its cell ({error}).") from error


def scores_in(cells: Cells, separator: str) -> list[float]:
    """Each cell's number, or NaN for a run that failed."""
    plain = {place: cell.lower().replace("\N{MINUS SIGN}", "-") for place, cell in cells.items()}
    given = {place: cell for place, cell in plain.items() if cell not in NO_SCORE}
    if all(cell.endswith("%") for cell in given.values()):
        given = {place: cell.removesuffix("%").strip() for place, cell in given.items()}
    for place, cell in given.items():
        if not NUMBER.fullmatch(cell):
            hint = "Give every score in per cent, or none." if "%" in cell else "Leave a failed run's empty."
            raise ScoresError(f"{place} has the score {cells[place]!r:.60}, which is not a plain number. {hint}")
    with_commas = {place: cell for place, cell in given.items() if "," in cell}
    if with_commas:
        has_points = any("." in cell for cell in given.values())
        may_be_thousands = separator != ";" and all(map(THOUSANDS.fullmatch, with_commas.values()))
        if has_points or may_be_thousands:
            place = next(iter(with_commas))
            raise ScoresError(f"{place} has the score {cells[place]!r}, whose comma may or may not be a decimal mark.")
    return [float(given.get(place, "nan").replace(",", ".")) for place in cells]


def _thousands_mark(scores: str, separator: str) -> str:
    """The mark that groups a count's digits: of "." and ",", the one that is not the scores' decimal mark."""
    if "," in scores:
        return "."
    if "." in scores:
        return ","
    # Spreadsheets separate with semicolons where the decimal mark is a comma.
    return "." if separator == ";" else ","


def _count(cell: str, place: str, column: str, thousands_mark: str) -> float:
    """A seed, a step or a number of tokens, which may be written as 2,097,152 or 2.8e10."""
    digits = re.sub(r"[\s_']", "", cell.lower())
    if THOUSANDS.fullmatch(digits):
        digits = digits.replace(thousands_mark, "")
    if digits.isdecimal():
        return int(digits)
    if not NUMBER.fullmatch(digits):
        raise ScoresError(f"{place} has {cell!r:.60} for {column}, which is not a plain number. {NO_SUMMARIES}")
    number = float(digits.replace(",", "."))
    return int(number) if number.is_integer() else number
