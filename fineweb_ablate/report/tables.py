"""The tables that the terminal, the page, the exports and the dashboard all show."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from eval.benchmarks import score_in
from fineweb_ablate.experiment.definition import short_key
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.results.funnel import Funnel
from fineweb_ablate.text import printable
from fineweb_ablate.verdicts.metrics import METRICS

NOTHING = "-"
GAIN = "+.4f"


class Column(NamedTuple):
    """A column of numbers has their format, and one of text has none."""

    title: str
    format: str = ""


class Table(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]

    @property
    def titles(self) -> list[str]:
        return [printable(column.title) for column in self.columns]

    @property
    def cells(self) -> list[list[str]]:
        return [[_cell(*pair) for pair in zip(row, self.columns, strict=True)] for row in self.rows]


def _cell(value: Any, column: Column) -> str:
    return NOTHING if value is None else printable(format(value, column.format))


def all_tables(results: Findings) -> dict[str, Table]:
    """Those that have rows."""
    tables = {
        "verdicts": verdicts(results),
        "noise": noise(results),
        "missing": Table(_text("variant", "seed", "reason"), [(v, str(s), r) for (v, s), r in results.missing.items()]),
        "scores": scores(results),
        "sweep": sweep(results),
        "tasks_accuracy": tasks(results, "aggregate"),
        "tasks_bits_per_byte": tasks(results, "bits_per_byte"),
        "tasks_other": other_metrics(results),
        "overlap": overlap(results),
        "funnel": funnel(results.funnels),
        "removed": Table(_text("variant", "step", "url", "text"), results.removed),
        "paper": beside_the_paper(results),
    }
    return {name: table for name, table in tables.items() if table.rows and len(table.columns) > 1}


def verdicts(results: Findings) -> Table:
    columns = {
        "against": Column("against"),
        "verdict": Column("verdict"),
        "paper_rule": Column("paper's rule"),
        "delta": Column("gain", GAIN),
        "low": Column("low", GAIN),
        "high": Column("high", GAIN),
        "tokens_removed": Column("tokens removed", ".1%"),
    }
    return _by_variant(results, columns)


def noise(results: Findings) -> Table:
    columns = {
        "seeds": Column("paired seeds", "d"),
        "correlation": Column("correlation", ".2f"),
        "look": Column("look", "d"),
        "item_error": Column("standard error over items", ".4f"),
    }
    return _by_variant(results, columns)


def _by_variant(results: Findings, columns: Mapping[str, Column]) -> Table:
    known = [key for key in columns if any(row[key] is not None for row in results.verdicts.values())]
    rows = [[name, *(row[key] for key in known)] for name, row in results.verdicts.items()]
    return Table([Column("variant"), *(columns[key] for key in known)], rows)


def scores(results: Findings) -> Table:
    titles = {metric: METRICS[metric].title for metric in results.metrics}
    columns = {
        key: Column(title, ".4f")
        for metric, name in titles.items()
        for key, title in ((metric, name), (f"last_{metric}", f"last {name}"))
        if key == metric or len(results.runs[0].checkpoints) > 1
    }
    rows = [
        [name, len(results.runs_of(name)), *(means[key] for key in columns)]
        for name, means in results.mean_scores().items()
    ]
    return Table([Column("variant"), Column("seeds", "d"), *columns.values()], rows)


def sweep(results: Findings) -> Table:
    keys, means = dict.fromkeys(key for point in results.sweep.values() for key in point.values), results.mean_scores()
    rows = [
        [
            point.origin,
            *map(point.values.get, keys),
            means.get(name, {}).get(results.metric),
            results.funnels[name].tokens_kept if name in results.funnels else None,
            results.verdicts.get(name, {}).get("verdict"),
        ]
        for name, point in results.sweep.items()
    ]
    figures = Column(METRICS[results.metric].title, ".4f"), Column("tokens kept", ",")
    return Table([*_text("variant", *map(short_key, keys)), *figures, Column("verdict")], rows)


def tasks(results: Findings, metric: str) -> Table:
    """At the last checkpoint, as the paper's are."""
    names = [task for task, own in results.runs[0].last.get("tasks", {}).items() if score_in(metric, own) is not None]
    rows = [
        [variant, *(fmean(score_in(metric, run.last["tasks"][task]) for run in runs) for task in names)]  # type: ignore[misc]
        for variant in results.variants
        if (runs := results.runs_of(variant))
    ]
    return Table([Column("variant"), *(Column(task, ".4f") for task in names)], rows)


def other_metrics(results: Findings) -> Table:
    """What stock tasks report besides."""
    keys = [
        (task, metric)
        for task in results.runs[0].last.get("tasks", {})
        for metric in results.runs[0].last["tasks"][task]
        if metric not in ("n", "acc", "acc_norm", "bits_per_byte")
        and all(metric in run.last["tasks"][task] for run in results.runs)
    ]
    rows = [
        [variant, *(fmean(run.last["tasks"][task][metric] for run in runs) for task, metric in keys)]
        for variant in results.variants
        if (runs := results.runs_of(variant))
    ]
    return Table([Column("variant"), *(Column(" ".join(key), ".5g") for key in keys)], rows)


def overlap(results: Findings) -> Table:
    names = dict.fromkeys(task for own in results.overlap.values() for task in own.items_found)
    columns = [Column("documents", ","), Column("their tokens", ".3%"), *(Column(task, ".1%") for task in names)]
    rows = [[name, own.documents, own.token_share, *own.items_found.values()] for name, own in results.overlap.items()]
    return Table([Column("variant"), *columns], rows)


def funnel(funnels: Mapping[str, Funnel]) -> Table:
    """A column for each variant. Steps that drop nothing anywhere are left out."""
    longest_first = sorted(funnels.values(), key=lambda own: -len(own.dropped))
    reasons = dict.fromkeys(reason for own in longest_first for reason in own.dropped)
    counts: dict[str, list[int | None]] = {
        "documents in": [own.documents_in for own in funnels.values()],
        **{f"dropped by {reason}": [own.dropped.get(reason) for own in funnels.values()] for reason in reasons},
        "documents kept": [own.documents_kept for own in funnels.values()],
        "tokens kept": [own.tokens_kept for own in funnels.values()],
    }
    rows = [[title, *row] for title, row in counts.items() if any(row) or not title.startswith("dropped")]
    return Table([Column("count of"), *(Column(name, ",") for name in funnels)], rows)


def beside_the_paper(results: Findings) -> Table:
    """For one of the paper's ablations: its figures and ours, in per cent."""
    means, rows = results.mean_scores(), []
    for name, (published_score, published_removed) in (results.published or {}).items():
        ours, verdict = means.get(name, {}), results.verdicts.get(name, {})
        shares = ours.get("last_aggregate"), ours.get("aggregate"), verdict.get("tokens_removed")
        last, mean, removed = (None if share is None else 100 * share for share in shares)
        rows.append([name, published_score, last, mean, published_removed, removed, verdict.get("verdict")])
    titles = ("published score", "our score, last", "our score, mean", "published removed", "our removed")
    return Table([Column("variant"), *(Column(title, ".2f") for title in titles), Column("our verdict")], rows)


def _text(*titles: str) -> list[Column]:
    return list(map(Column, titles))
