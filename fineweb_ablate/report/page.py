"""The report: one HTML file that opens offline."""

import os
import re
from pathlib import Path

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic_core import to_jsonable_python

from fineweb_ablate.report import plots, tables
from fineweb_ablate.results import Results


def write_page(results: Results, notes: list[str]) -> Path:
    experiment, config = results.experiment, results.experiment.config
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    html = environment.get_template("page.html.j2").render(
        name=experiment.name,
        config=config,
        metric=tables.METRIC_NAMES[config.experiment.metric],
        notes=notes,
        results=results,
        explain=tables.explain,
        verdicts=tables.verdict_rows(results),
        scores=tables.score_rows(results),
        funnels=tables.funnel_rows(results.funnels),
        figures=plots.figures(results),
        settings=yaml.safe_dump(to_jsonable_python(config), sort_keys=False, default_flow_style=None),
    )
    # A narrowed report gets its own file, and leaves the whole experiment's alone.
    variant = config.only_variant if config.experiment.name else None
    parts = [experiment.name, variant, None if config.seed is None else f"seed{config.seed}", experiment.job]
    path = config.store.parent / "reports" / (re.sub(r"[^\w.-]", "_", "-".join(filter(None, parts))) + ".html")
    path.parent.mkdir(exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(html, "utf-8")
    return partial.replace(path)
