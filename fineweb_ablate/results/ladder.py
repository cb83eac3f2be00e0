"""The findings of one experiment at several scales, from the findings at each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from fineweb_ablate.results import notes
from fineweb_ablate.results.catalog import Catalog, RunEntries, StoredExperiment
from fineweb_ablate.results.findings import Findings, GainAtScale, Ladder, Rung, Transfer
from fineweb_ablate.results.stored import collect
from fineweb_ablate.verdicts.spread import Spread, spread_of
from fineweb_ablate.verdicts.trend import Gain, guess_at_trend, trend_of, verdict_of_ladder
from fineweb_ablate.verdicts.worth import Point, worth_of


def findings_of(experiment: StoredExperiment) -> Findings:
    """Judge a stored experiment, be it a ladder or at one scale."""
    catalog = experiment.catalog
    if not catalog.scales:
        return collect(experiment)
    rungs = [
        _stored_rung(name, stored)
        for position, (name, stored) in enumerate(stored_rungs(experiment).items())
        if position == 0 or stored.catalog.scored_runs(stored.store)
    ]
    findings = join_rungs(rungs, catalog.scales, reads_worth=not catalog.keyed_settings["anneal"]["enabled"])
    if len(rungs) < len(catalog.scales):
        left = ", ".join(catalog.scales[len(rungs) :])
        note = f"No variant was left in doubt, so nothing ran at: {left}. experiment.climb=all runs them all the same."
        if not catalog.ends_ladder:
            note = f"The ladder has no runs yet at: {left}. `run` goes on from here."
        findings = replace(findings, notes=[note, *findings.notes])
    chosen = experiment.narrowed_to or findings.variants
    return replace(findings, verdicts={name: row for name, row in findings.verdicts.items() if name in chosen})


def stored_rungs(experiment: StoredExperiment) -> dict[str, StoredExperiment]:
    """A stored ladder's rungs, by their scales' names. Each is judged as the ladder now is, and not narrowed."""
    top = experiment.catalog
    first, *higher = (replace(rung, judging=top.judging) for rung in top.rungs)
    # That a run is stored with other settings explains nothing above the first scale: all of them are.
    catalogs = [first, *(replace(rung, runs=[_unexplained(entries) for entries in rung.runs]) for rung in higher)]
    whole = replace(experiment, narrowed_to=(), typed_variant=None)
    return {name: replace(whole, catalog=catalog) for name, catalog in zip(top.scales, catalogs, strict=False)}


def join_rungs(rungs: Sequence[Rung], scales: Sequence[str], reads_worth: bool = True) -> Findings:
    """The findings at the last of these rungs, with each variant's verdict from the last that it reached.

    `scales` names all of the ladder's, of which the largest may have no runs yet.
    """
    spreads = [spread_of(rung.findings.run_scores()) for rung in rungs]
    variants = list(dict.fromkeys(variant for rung in rungs for variant in rung.findings.variants))
    gains: dict[str, list[GainAtScale]] = {}
    verdicts = {}
    for variant in variants:
        rows = {
            position: rung.findings.verdicts[variant]
            for position, rung in enumerate(rungs)
            if variant in rung.findings.verdicts
        }
        measured = {position: row for position, row in rows.items() if row["delta"] is not None}
        if not rows:
            continue
        gains[variant] = [_gain(row, position, rungs, spreads, reads_worth) for position, row in measured.items()]
        last = max(measured or rows)
        verdicts[variant] = _verdict(rows[last], rungs[last].name, gains[variant], largest_scale=scales[-1])

    first, top = rungs[0].findings, rungs[-1].findings
    return replace(
        top,
        variants=variants,
        verdicts=verdicts,
        # The smallest scale has every variant's data.
        tokenizer=first.tokenizer,
        funnels=first.funnels,
        removed=first.removed,
        overlap=first.overlap,
        sweep=first.sweep,
        notes=_notes(rungs),
        ladder=Ladder(scales=list(scales), rungs=list(rungs), gains=gains, transfer=_transfer(rungs, spreads)),
    )


def _unexplained(entries: RunEntries) -> RunEntries:
    return replace(entries, stored_otherwise=None)


def _stored_rung(name: str, stored: StoredExperiment) -> Rung:
    training = stored.catalog.training
    tokens = training.tokens + _base_steps(stored.catalog) * training.tokens_per_step
    return Rung(name=name, parameters=training.parameters, tokens=tokens, findings=collect(stored))


def _base_steps(catalog: Catalog) -> int:
    """An annealed model has read its base model's tokens too."""
    base = catalog.settings["anneal"]["base"]
    return base["steps"] if base else 0


def _verdict(row: Mapping[str, Any], scale: str, gains: Sequence[GainAtScale], largest_scale: str) -> dict[str, Any]:
    # Runs that are the same at one scale say nothing of how a difference develops.
    steps = [
        Gain(gain.delta, None if gain.high is None else gain.high - gain.delta)
        for gain in gains
        if gain.finding != "no_change"
    ]
    return {
        **row,
        "verdict": verdict_of_ladder(row["verdict"], is_at_largest_scale=scale == largest_scale),
        "scale": scale,
        "trend": trend_of(steps),
        "trend_guess": guess_at_trend(steps),
    }


def _gain(
    row: Mapping[str, Any], position: int, rungs: Sequence[Rung], spreads: Sequence[Spread], reads_worth: bool
) -> GainAtScale:
    gain = GainAtScale(
        scale=rungs[position].name,
        finding=_finding(row),
        delta=row["delta"],
        low=row["low"],
        high=row["high"],
        seeds=row["seeds"],
    )
    if not reads_worth or row["weak_tasks"] or gain.finding == "no_change":
        return gain
    # Runs of one model at several lengths are the better curve, where there are such.
    on_curve = [index for index, rung in enumerate(rungs) if rung.compute and row["against"] in spreads[index].means]
    of_its_size = [index for index in on_curve if rungs[index].parameters == rungs[position].parameters]
    is_in_tokens = len(of_its_size) > 1
    on_curve = of_its_size if is_in_tokens else on_curve
    if position not in on_curve:
        return gain
    curve = [_point(rungs[index], spreads[index], row["against"]) for index in on_curve]
    worth = worth_of(gain.delta, curve, on_curve.index(position), gain.low, gain.high)
    if worth is None:
        return gain
    return gain._replace(
        worth=worth.factor,
        worth_low=worth.low,
        worth_high=worth.high,
        worth_in="tokens" if is_in_tokens else "compute",
        worth_read="downwards" if worth.is_read_downwards else "upwards",
    )


def _finding(row: Mapping[str, Any]) -> str:
    if row["verdict"] == "no_change":
        return "no_change"
    if row["low"] is not None and row["low"] > 0:
        return "better"
    return "worse" if row["high"] is not None and row["high"] < 0 else "unclear"


def _point(rung: Rung, spread: Spread, variant: str) -> Point:
    """Nothing is paired across scales, so the error is that of the variant's own runs, if it has several."""
    scores = {run: score for run, score in rung.findings.run_scores().items() if run.variant == variant}
    variance = spread_of(scores).run_variance or spread.run_variance or 0
    return Point(float(rung.compute or 0), spread.means[variant], math.sqrt(variance / len(scores)))


def _transfer(rungs: Sequence[Rung], spreads: Sequence[Spread]) -> list[Transfer]:
    # That module loads SciPy, which most commands do without.
    from fineweb_ablate.verdicts.transfer import agreement_of

    by_task = [{task: spread_of(scores) for task, scores in rung.findings.task_scores.items()} for rung in rungs]
    transfer = []
    for small, large in combinations(range(len(rungs)), 2):
        if overall := agreement_of(spreads[small], spreads[large]):
            tasks = {
                task: agreement
                for task in by_task[small]
                if task in by_task[large] and (agreement := agreement_of(by_task[small][task], by_task[large][task]))
            }
            transfer.append(Transfer(small=rungs[small].name, large=rungs[large].name, overall=overall, tasks=tasks))
    return transfer


def _notes(rungs: Sequence[Rung]) -> list[str]:
    """Each note once. One that is not about all scales names those that it is about."""
    scales_by_note: dict[str, list[str]] = {}
    for rung in rungs:
        for note in dict.fromkeys(rung.findings.notes):
            if rung is rungs[-1] or not note.startswith(notes.SCREEN):
                scales_by_note.setdefault(note, []).append(rung.name)
    return [
        note if len(scales) == len(rungs) else f"At {', '.join(scales)}: {note}"
        for note, scales in scales_by_note.items()
    ]
