"""The report's files: one HTML page that opens offline, and each table and figure as files of their own."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from fineweb_ablate.report import ladder_words, plots
from fineweb_ablate.report.figures import Plot
from fineweb_ablate.report.formats import FORMATS, comma_separated, latex_text
from fineweb_ablate.report.ladder_plots import ladder_figures
from fineweb_ablate.report.methods import methods
from fineweb_ablate.report.pages import TEMPLATES, file_stem
from fineweb_ablate.report.table import Table
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.store.user_files import write_texts
from fineweb_ablate.text import printable

# The tables that reports wrote before their files had receipts. One that has no rows now must not stay behind.
UNRECEIPTED_TABLES = (
    *("verdicts", "noise", "missing", "scores", "sweep", "tasks_accuracy", "tasks_bits_per_byte", "tasks_other"),
    *("overlap", "funnel", "removed", "paper"),
)
UNRECEIPTED_FORMATS = ("md", "tex", "csv")


class ReportFiles(NamedTuple):
    page: Path
    # Each table's and each figure's files, by format.
    tables: dict[str, dict[str, str]]
    figures: dict[str, dict[str, str]]
    # The methods paragraph's files, by format.
    methods: dict[str, str]


def write_report(findings: Findings, tables: Mapping[str, Table], stem: str, store: Path) -> ReportFiles:
    figures = {
        "gain_figures": plots.gain_figures(findings),
        "sweep_figures": plots.sweep_figures(findings),
        "curve_figures": plots.curve_figures(findings),
        "ladder_figures": ladder_figures(findings),
    }
    paragraph = " ".join([methods(findings.at_each_scale[-1]), *map(printable, ladder_words.on_method(findings))])
    page = TEMPLATES.get_template("report/page.html.j2").render(
        findings=findings,
        training=findings.training,
        metric=findings.title_of(findings.metric),
        notes=findings.notes,
        departures=findings.departures,
        ladder_words=ladder_words,
        tables=tables,
        methods=paragraph,
        settings=yaml.safe_dump(dict(findings.settings), sort_keys=False, default_flow_style=None, allow_unicode=True),
        **figures,
    )
    all_plots = [plot for of_a_kind in figures.values() for plot in of_a_kind.values()]
    return write_files(page, tables, all_plots, stem, store, paragraph)


def write_files(
    page: str, tables: Mapping[str, Table], figures: Iterable[Plot], stem: str, store: Path, paragraph: str
) -> ReportFiles:
    """Write STEM.html, STEM-tables/, STEM-figures/ and STEM-methods.* into the reports, in place of the last such."""
    # The content of each table's and each figure's files, by format.
    table_files = {
        name: {suffix: as_text(table) for suffix, as_text in FORMATS.items()} for name, table in tables.items()
    }
    figure_files: dict[str, Mapping[str, str | bytes]] = {}
    for plot in figures:
        name = file_stem(plot.name)
        # Two swept keys can have one short name.
        while name in figure_files:
            name += "_"
        figure_files[name] = {"pdf": plot.pdf, "svg": plot.svg, "csv": comma_separated(plot.data)}

    folders: dict[str, Mapping[str, Mapping[str, str | bytes]]] = {"tables": table_files, "figures": figure_files}
    contents: dict[str, str | bytes] = {f"{stem}.html": printable(page)}
    paragraphs = {"txt": paragraph, "tex": latex_text(paragraph)}
    contents |= {f"{stem}-methods.{suffix}": f"{text}\n" for suffix, text in paragraphs.items()}
    for folder, files in folders.items():
        for name, formats in files.items():
            contents |= {f"{stem}-{folder}/{name}.{suffix}": content for suffix, content in formats.items()}
    unreceipted = [f"{stem}-tables/{name}.{suffix}" for name in UNRECEIPTED_TABLES for suffix in UNRECEIPTED_FORMATS]
    written = write_texts(store.parent / "reports", contents, store, marker=f".{stem}.json", unreceipted=unreceipted)

    def paths(folder: str) -> dict[str, dict[str, str]]:
        return {
            name: {suffix: str(written[f"{stem}-{folder}/{name}.{suffix}"]) for suffix in formats}
            for name, formats in folders[folder].items()
        }

    return ReportFiles(
        page=written[f"{stem}.html"],
        tables=paths("tables"),
        figures=paths("figures"),
        methods={suffix: str(written[f"{stem}-methods.{suffix}"]) for suffix in paragraphs},
    )
