"""Tables for the terminal. All text is printed as it is, never as markup or control codes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from rich.console import Console, RenderableType

from fineweb_ablate.report import ladder_words, words
from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.report.terminal_table import TerminalTable
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.text import printable
from fineweb_ablate.verdicts.metrics import METRICS

# For tables with sentences or paths. Those of figures are narrower.
WIDTH_IN_A_FILE = 200


def show(display: Iterable[RenderableType], notes: Iterable[str], file: TextIO) -> None:
    """Print a command's notes, and then its answer."""
    width = None if file.isatty() else WIDTH_IN_A_FILE
    console = Console(file=file, width=width, highlight=False, markup=False, emoji=False)
    for note in notes:
        console.print(printable(f"Note: {note}"), style="dim", soft_wrap=True)
    for part in display:
        if isinstance(part, str):
            console.print(printable(part), soft_wrap=True)
        else:
            console.print(part)


def records(rows: Sequence[Mapping[str, Any]]) -> RenderableType:
    """A table with a column for each key that any row has."""
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = [Column(key, _format_for([row.get(key) for row in rows])) for key in keys]
    return render(Table(columns, [[row.get(key) for key in keys] for row in rows]))


def model_scores(scores: Mapping[str, Any]) -> list[RenderableType]:
    """One checkpoint's scores: on each benchmark, and overall."""
    by_task = records([{"task": task, **task_scores} for task, task_scores in scores["tasks"].items()])
    means = [
        f"{METRICS[key].title} {value:.4f}" for key, value in scores.items() if key in METRICS and value is not None
    ]
    return [by_task, f"Overall: {', '.join(means)}"]


def results(findings: Findings, tables: Mapping[str, Table]) -> list[RenderableType]:
    """The part of a report that the terminal shows. It ends with the verdicts."""
    parts: list[RenderableType] = []
    of_scores = (
        ("ladder_scales", "ladder_gains", "ladder_worth", "ladder_agreement") if findings.ladder else ("scores",)
    )
    for name in (*of_scores, "sweep", "paper"):
        if name in tables:
            parts.append(render(tables[name]))
            if name == "sweep":
                parts.append(words.on_sweep(findings))
            elif name == "paper":
                parts.append(words.ON_THE_PAPER)
            elif name == "ladder_agreement":
                parts.append(ladder_words.ON_AGREEMENT)
    parts += [render(tables[name]) for name in ("shares", "bands") if name in tables]
    parts += [f"Left out, {run}: {reason}" for run, reason in findings.missing.items()]
    if any(overlap.documents for overlap in findings.overlap.values()):
        title = "Documents that share 13 words with a scored item, or hold a shorter one, and the items:"
        parts += [title, render(tables["overlap"]), words.ON_OVERLAP_SHARES]
    if findings.verdicts:
        parts.append(
            f"Verdicts by {findings.title_of(findings.metric)}, with 95% intervals. A positive gain is better."
        )
        parts.append(render(tables["verdicts"]))
        if any(verdict["tokens_removed"] is not None for verdict in findings.verdicts.values()):
            parts.append(f"{words.ON_TOKENS_REMOVED} {words.on_tokenizer(findings.tokenizer)}")
        parts += [f"{name}: {words.explain(name, findings)}" for name in findings.verdicts]
    return parts


def render(table: Table, wraps: bool = False) -> TerminalTable:
    table = table.joined()
    return TerminalTable(table.titles, [bool(column.format) for column in table.columns], table.cells, wraps)


def _format_for(values: Sequence[Any]) -> str:
    floats = [value for value in values if isinstance(value, float)]
    if floats:
        return ".4f" if max(floats) < 1000 else ",.0f"
    return "d" if all(isinstance(value, int | None) for value in values) else ""
