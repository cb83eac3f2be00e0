"""Tables for the terminal. All text is printed as it is, never as markup."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from eval.benchmarks import METRICS
from fineweb_ablate.funnel import Funnel
from fineweb_ablate.report import tables
from fineweb_ablate.results import Results

VERDICT_STYLES = {"keep": "bold green", "drop": "bold red", "too_costly": "bold yellow"}
WIDTH_IN_A_FILE = 200


def show(display: Iterable[RenderableType], notes: Iterable[str], file: TextIO) -> None:
    width = None if file.isatty() else WIDTH_IN_A_FILE
    console = Console(file=file, width=width, highlight=False, markup=False, emoji=False)
    for note in notes:
        console.print(f"Note: {note}", style="dim", soft_wrap=True)
    for part in display:
        console.print(part, soft_wrap=isinstance(part, str))


def funnels(by_variant: Mapping[str, Funnel]) -> Table:
    return _table(tables.funnel_rows(by_variant))


def records(rows: Sequence[Mapping[str, Any]]) -> Table:
    cells = [list(map(_cell, row.values())) for row in rows]
    return _table([list(rows[0]), *cells])


def task_scores(scores: Mapping[str, Any]) -> Table:
    rows = [{"task": task, **row} for task, row in scores["tasks"].items()]
    mean = dict(zip(METRICS, ("", scores["aggregate"], scores["bits_per_byte"]), strict=True))
    return records([*rows, {"task": "aggregate", "n": "", **mean}])


def results(outcome: Results) -> list[RenderableType]:
    parts: list[RenderableType] = [_table(tables.score_rows(outcome))]
    if outcome.verdicts:
        metric = tables.METRIC_NAMES[outcome.experiment.config.experiment.metric]
        parts += [
            f"Verdicts by {metric}. A positive gain is better.",
            _table(tables.verdict_rows(outcome), 3),
        ]
        parts += [f"{name}: {tables.explain(verdict)}" for name, verdict in outcome.verdicts.items()]
    return parts


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value < 1000 else f"{value:,.0f}"
    return tables.NOTHING if value is None else str(value)


def _table(rows: tables.Rows, text_columns: int = 1) -> Table:
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for index, title in enumerate(rows[0]):
        table.add_column(Text(title), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(cell, VERDICT_STYLES.get(cell, "")) for cell in row))
    return table
