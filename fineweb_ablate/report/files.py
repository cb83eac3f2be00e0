"""The report's files: one HTML page that opens offline, and each table in three formats."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python

from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.report import plots
from fineweb_ablate.report.formats import FORMATS
from fineweb_ablate.report.pages import TEMPLATES, file_stem
from fineweb_ablate.report.tables import Table
from fineweb_ablate.report.words import explain
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.text import printable
from fineweb_ablate.verdicts.metrics import METRICS


def write_report(
    results: Findings,
    tables: Mapping[str, Table],
    notes: Sequence[str],
    departures: Sequence[str],
    experiment: Experiment,
) -> tuple[Path, dict[str, dict[str, str]]]:
    """Returns the page, and each table's file by format."""
    config = results.config
    # A narrowed report gets its own files, and leaves the whole experiment's alone.
    variant = config.only_variant if experiment.narrowed_to else None
    parts = [results.name, variant, None if config.seed is None else f"seed{config.seed}", experiment.sweep_id]
    stem = file_stem(*parts)
    folder = config.store.parent / "reports" / f"{stem}-tables"
    folder.mkdir(parents=True, exist_ok=True)
    # A table that has no rows now, such as that of missing runs, must not stay behind.
    for file in folder.iterdir():
        if file.suffix[1:] in FORMATS and file.stem not in tables:
            file.unlink(missing_ok=True)
    files = {
        name: {suffix: str(_write(folder / f"{name}.{suffix}", export(table))) for suffix, export in FORMATS.items()}
        for name, table in tables.items()
    }
    return _write(folder.with_name(f"{stem}.html"), _page(results, tables, notes, departures)), files


def _page(results: Findings, tables: Mapping[str, Table], notes: Sequence[str], departures: Sequence[str]) -> str:
    settings = to_jsonable_python(results.config, include={"scores", "experiment"} if results.config.scores else None)
    html = TEMPLATES.get_template("report/page.html.j2").render(
        results=results,
        scale=None if results.config.scores else results.config.scale,
        metric=METRICS[results.metric].title,
        notes=notes,
        departures=departures,
        explain=explain,
        tables=tables,
        gain_figures=plots.gain_figures(results),
        sweep_figures=plots.sweep_figures(results),
        curve_figures=plots.curve_figures(results),
        settings=yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True),
    )
    return printable(html)


def _write(path: Path, text: str) -> Path:
    return write_whole(path, text.encode())
