"""Tables for the terminal. All text is printed as it is, never as markup or control codes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

import rich.table
from rich import box
from rich.console import Console, RenderableType
from rich.text import Text

from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.report.words import explain
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.text import printable
from fineweb_ablate.verdicts.metrics import METRICS

VERDICT_STYLES = {"keep": "bold green", "drop": "bold red", "too_costly": "bold yellow"}
WIDTH_IN_A_FILE = 200


def show(display: Iterable[RenderableType], notes: Iterable[str], file: TextIO) -> None:
    width = None if file.isatty() else WIDTH_IN_A_FILE
    console = Console(file=file, width=width, highlight=False, markup=False, emoji=False)
    for note in notes:
        console.print(printable(f"Note: {note}"), style="dim", soft_wrap=True)
    for part in display:
        console.print(printable(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def records(rows: Sequence[Mapping[str, Any]]) -> RenderableType:
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = [Column(key, _format([row.get(key) for row in rows])) for key in keys]
    return render(Table(columns, [[row.get(key) for key in keys] for row in rows]))


def model_scores(scores: Mapping[str, Any]) -> list[RenderableType]:
    means = [
        f"{METRICS[key].title} {value:.4f}" for key, value in scores.items() if key in METRICS and value is not None
    ]
    return [records([{"task": task, **row} for task, row in scores["tasks"].items()]), f"Overall: {', '.join(means)}"]


def results(outcome: Findings, tables: Mapping[str, Table]) -> list[RenderableType]:
    parts = [render(tables[name]) for name in ("scores", "sweep", "paper", "missing") if name in tables]
    if any(own.documents for own in outcome.overlap.values()):
        parts += ["Documents that share 13 words with a scored item, and the items:", render(tables["overlap"])]
    if outcome.verdicts:
        parts += [
            f"Verdicts by {METRICS[outcome.metric].title}, with 95% intervals. A positive gain is better.",
            render(tables["verdicts"]),
            *(f"{name}: {explain(verdict)}" for name, verdict in outcome.verdicts.items()),
        ]
    return parts


def render(table: Table) -> RenderableType:
    rendered = rich.table.Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for title, column in zip(table.titles, table.columns, strict=True):
        rendered.add_column(Text(title), justify="right" if column.format else "left", overflow="fold")
    for row in table.cells:
        styles = (
            VERDICT_STYLES.get(cell, "") if "verdict" in title else ""
            for cell, title in zip(row, table.titles, strict=True)
        )
        rendered.add_row(*map(Text, row, styles))
    return rendered


def _format(values: Sequence[Any]) -> str:
    if floats := [value for value in values if isinstance(value, float)]:
        return ".4f" if max(floats) < 1000 else ",.0f"
    return "d" if all(isinstance(value, int | None) for value in values) else ""
