"""A table as Markdown, LaTeX and CSV. Text stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from typing import Any

from fineweb_ablate.report.tables import Table
from fineweb_ablate.text import printable

# An underscore within a word is no emphasis. The colon and the dot would start a link.
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\w*[/:])|(?<=www)\.", re.IGNORECASE)
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the end of a row, these would be its options.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
FORMULA_STARTS = tuple("=+-@\N{FULLWIDTH EQUALS SIGN}\N{FULLWIDTH PLUS SIGN}\N{FULLWIDTH COMMERCIAL AT}")


def markdown_text(text: str) -> str:
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", _one_line(text))


def markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |\n"

    rule = "".join("|--:" if column.format else "|---" for column in table.columns)
    return "".join([line(table.titles), f"{rule}|\n", *map(line, table.cells)])


def latex(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return " & ".join(_one_line(cell).translate(LATEX_ESCAPES) for cell in cells) + r" \\"

    # A number's sign is a minus, not a hyphen.
    rows = (re.sub(r"(?<=& )-(?=\d)", "$-$", line(row)) for row in table.cells)
    alignment = "".join("r" if column.format else "l" for column in table.columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", line(table.titles), r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def comma_separated(table: Table) -> str:
    """Numbers are not rounded. Quotes keep text whole where a spreadsheet splits at semicolons too."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = _one_line(printable(value))
        return f"'{text}" if text.startswith(FORMULA_STARTS) else text

    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(cell, row) for row in (table.titles, *table.rows))
    return file.getvalue()


def _one_line(text: str) -> str:
    return " ".join(text.split())


FORMATS: dict[str, Callable[[Table], str]] = {"md": markdown, "tex": latex, "csv": comma_separated}
