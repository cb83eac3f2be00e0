"""The tables of an experiment at several scales, and that of the tasks which say nothing at a scale."""

from fineweb_ablate.report.table import GAIN, Column, Table, interval, mean_and_deviation, text_columns, with_deviation
from fineweb_ablate.results.findings import Findings, Ladder

FLOPS = ".2e"
SHARE = ".0%"
FACTOR = ".2f"
CHECK_COLUMNS = [
    *text_columns("task", "weakness"),
    Column("best accuracy", ".3f"),
    Column("chance", ".3f"),
    Column("signal to noise", ".1f"),
]


def ladder_tables(findings: Findings) -> dict[str, Table]:
    ladder = findings.ladder
    if not ladder:
        return {"task_checks": _without_empty_columns(Table(CHECK_COLUMNS, _check_rows(findings)))}
    checks = [[rung.name, *row] for rung in ladder.rungs for row in _check_rows(rung.findings)]
    tables = {
        "ladder_scales": _scales(ladder),
        "ladder_gains": gains(findings, list(findings.verdicts), with_compute=False),
        "ladder_worth": _worth(findings, ladder),
        "ladder_agreement": _agreement(ladder),
        "ladder_task_agreement": _task_agreement(ladder),
        "ladder_task_checks": Table([Column("scale"), *CHECK_COLUMNS], checks),
        "ladder_scores": _scores(ladder, findings.metric),
    }
    return {name: _without_empty_columns(table) for name, table in tables.items()}


def gains(findings: Findings, variants: list[str], with_compute: bool) -> Table:
    """A row for each of these variants and each scale that it reached."""
    assert findings.ladder
    compute = {rung.name: rung.compute for rung in findings.ladder.rungs if with_compute}
    columns = [
        *text_columns("variant", "scale"),
        Column("FLOPs a run", FLOPS),
        Column("finding"),
        Column("gain", GAIN),
        *interval(),
        Column("seeds", "d"),
    ]
    rows = [
        [variant, gain.scale, compute.get(gain.scale), gain.finding, gain.delta, gain.low, gain.high, gain.seeds]
        for variant in variants
        for gain in findings.ladder.gains[variant]
    ]
    return Table(columns, rows)


def _worth(findings: Findings, ladder: Ladder) -> Table:
    """Apart from the gains, since one table with both is wider than a paper's page."""
    factors = [Column(title, FACTOR) for title in ("worth", "from", "to")]
    rows = [
        [variant, gain.scale, gain.worth, gain.worth_low, gain.worth_high, gain.worth_in, gain.worth_read]
        for variant in findings.verdicts
        for gain in ladder.gains[variant]
        if gain.worth is not None
    ]
    return Table([*text_columns("variant", "scale"), *factors, *text_columns("times the", "read")], rows)


def _scales(ladder: Ladder) -> Table:
    columns = [Column("scale"), Column("parameters", ",.0f"), Column("tokens", ",.0f"), Column("FLOPs a run", FLOPS)]
    rows = [
        [rung.name, rung.parameters, rung.tokens, rung.compute, len(rung.findings.variants), len(rung.findings.runs)]
        for rung in ladder.rungs
    ]
    return Table([*columns, Column("variants", "d"), Column("runs", "d")], rows)


def _scores(ladder: Ladder, metric: str) -> Table:
    rows = [
        [rung.name, variant, *mean_and_deviation([run.score(metric) for run in runs])]
        for rung in ladder.rungs
        for variant in rung.findings.variants
        if (runs := rung.findings.runs_of(variant))
    ]
    title = ladder.rungs[0].findings.title_of(metric)
    return Table([*text_columns("scale", "variant"), *with_deviation(title, ".4f")], rows)


def _agreement_columns() -> list[Column]:
    return [Column("agreement", SHARE), Column("noise allows", SHARE), Column("variants", "d")]


def _agreement(ladder: Ladder) -> Table:
    rows = [[pair.small, pair.large, *pair.overall] for pair in ladder.transfer]
    return Table([*text_columns("small", "large"), *_agreement_columns()], rows)


def _task_agreement(ladder: Ladder) -> Table:
    checks = {rung.name: rung.findings.task_checks for rung in ladder.rungs}
    rows = [
        [pair.small, pair.large, task, *agreement, checks[pair.small][task].weakness, checks[pair.large][task].weakness]
        for pair in ladder.transfer
        for task, agreement in pair.tasks.items()
    ]
    return Table(
        [*text_columns("small", "large", "task"), *_agreement_columns(), *text_columns("at small", "at large")], rows
    )


def _check_rows(findings: Findings) -> list[list[object]]:
    """Only the tasks that could be checked."""
    return [
        list(check)
        for check in findings.task_checks.values()
        if findings.verdicts and (check.signal_to_noise is not None or None not in (check.accuracy, check.chance))
    ]


def _without_empty_columns(table: Table) -> Table:
    kept = [position for position in range(len(table.columns)) if any(row[position] is not None for row in table.rows)]
    return Table([table.columns[position] for position in kept], [[row[at] for at in kept] for row in table.rows])
