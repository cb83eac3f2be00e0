"""The report's files: one HTML page that opens offline, and each table in three formats."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from fineweb_ablate.report import plots
from fineweb_ablate.report.formats import FORMATS
from fineweb_ablate.report.pages import TEMPLATES
from fineweb_ablate.report.tables import Table
from fineweb_ablate.report.words import explain
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.store.user_files import write_texts
from fineweb_ablate.text import printable
from fineweb_ablate.verdicts.metrics import METRICS

# The tables that reports wrote before their files had receipts. One that has no rows now must not stay behind.
UNRECEIPTED_TABLES = (
    *("verdicts", "noise", "missing", "scores", "sweep", "tasks_accuracy", "tasks_bits_per_byte", "tasks_other"),
    *("overlap", "funnel", "removed", "paper"),
)


class ReportFiles(NamedTuple):
    page: Path
    # Each table's file, by format.
    tables: dict[str, dict[str, str]]


def write_report(findings: Findings, tables: Mapping[str, Table], stem: str, store: Path) -> ReportFiles:
    """Write `STEM.html` and the folder `STEM-tables` into the workdir's reports, in place of the last such."""

    def table_file(name: str, suffix: str) -> str:
        return f"{stem}-tables/{name}.{suffix}"

    texts = {f"{stem}.html": _page(findings, tables)}
    for name, table in tables.items():
        texts |= {table_file(name, suffix): as_text(table) for suffix, as_text in FORMATS.items()}
    written = write_texts(
        store.parent / "reports",
        texts,
        store,
        marker=f".{stem}.json",
        unreceipted=[table_file(name, suffix) for name in UNRECEIPTED_TABLES for suffix in FORMATS],
    )
    table_files = {name: {suffix: str(written[table_file(name, suffix)]) for suffix in FORMATS} for name in tables}
    return ReportFiles(written[f"{stem}.html"], table_files)


def _page(findings: Findings, tables: Mapping[str, Table]) -> str:
    html = TEMPLATES.get_template("report/page.html.j2").render(
        findings=findings,
        training=findings.training,
        metric=METRICS[findings.metric].title,
        notes=findings.notes,
        departures=findings.departures,
        explain=explain,
        tables=tables,
        gain_figures=plots.gain_figures(findings),
        sweep_figures=plots.sweep_figures(findings),
        curve_figures=plots.curve_figures(findings),
        settings=yaml.safe_dump(dict(findings.settings), sort_keys=False, default_flow_style=None, allow_unicode=True),
    )
    return printable(html)
