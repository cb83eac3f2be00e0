"""The tables and the JSON of what rules count besides the documents that they drop."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from fineweb_ablate.report.table import Column, Table, text_columns
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.results.funnel import Funnel
from fineweb_ablate.results.rule_figures import Band, Passes


def figure_tables(
    funnels: Mapping[str, Funnel], passes: Mapping[str, Sequence[Passes]] | None = None
) -> dict[str, Table]:
    """Those that have rows. Without `passes`, the bands are shown as the data alone gives them."""
    tables = {
        "shares": _shares(funnels),
        "missing_values": _missing_values(funnels),
        "bands": _passes(passes) if passes else bands_table({name: funnel.bands for name, funnel in funnels.items()}),
    }
    return {name: table for name, table in tables.items() if table.rows}


def figures_json(findings: Findings) -> dict[str, Any]:
    """Each has the rows of the variants that have any."""
    funnels = findings.funnels
    by_key: dict[str, Mapping[str, Sequence[Any]]] = {
        "shares": {name: funnel.shares for name, funnel in funnels.items()},
        "missing_values": {name: funnel.missing_values for name, funnel in funnels.items()},
        "passes": findings.passes,
    }
    return {
        key: {name: list(map(asdict, rows)) for name, rows in by_variant.items() if rows}
        for key, by_variant in by_key.items()
    }


def _shares(funnels: Mapping[str, Funnel]) -> Table:
    columns = [*text_columns("variant", "rule", "keeps"), Column("threshold", ".6g")]
    columns += [Column("ties kept", ".0%"), Column("tokens kept", ".1%")]
    rows = [
        [name, row.rule, f"{row.side} {100 * row.share:.4g}%", row.threshold, row.ties_kept, row.share_kept]
        for name, funnel in funnels.items()
        for row in funnel.shares
    ]
    return Table(columns, rows)


def _missing_values(funnels: Mapping[str, Funnel]) -> Table:
    columns = [*text_columns("variant", "rule", "column"), Column("documents", ","), Column("no value", ",")]
    rows = [
        [name, row.rule, row.column, row.documents, row.missing, row.dropped, row.example]
        for name, funnel in funnels.items()
        for row in funnel.missing_values
        if row.missing
    ]
    return Table([*columns, Column("dropped", ","), Column("such as")], rows)


def bands_table(by_variant: Mapping[str, Sequence[Band]]) -> Table:
    rows = [_band_row(name, band) for name, bands in by_variant.items() for band in bands]
    return Table(_band_columns(), rows)


def _passes(by_variant: Mapping[str, Sequence[Passes]]) -> Table:
    rows = [
        [*_band_row(name if band.recipe == name else f"{name}: {band.recipe}", band), band.passes]
        for name, bands in by_variant.items()
        for band in bands
    ]
    return Table([*_band_columns(), Column("passes", ".3g")], rows)


def _band_columns() -> list[Column]:
    counts = [Column(title, ",") for title in ("copies", "documents", "tokens")]
    return [*text_columns("variant", "band"), *counts, Column("share sampled", ".1%")]


def _band_row(variant: str, band: Band) -> list[Any]:
    return [variant, band.band, band.copies, band.documents, band.tokens, band.share_sampled]
