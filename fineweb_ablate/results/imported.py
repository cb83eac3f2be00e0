"""Findings from another trainer's file of scores, at one scale or at several."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.outside import match_variants, usual_baseline
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results import notes
from fineweb_ablate.results.catalog import Catalog
from fineweb_ablate.results.cataloguing import judging_of
from fineweb_ablate.results.evidence import FROM_ANOTHER_TRAINER, Trial, record_trial
from fineweb_ablate.results.findings import Findings, Rung, RunResult
from fineweb_ablate.results.joined import MATCHED_BY_NAME, Joined, notes_on_join
from fineweb_ablate.results.judge import judge
from fineweb_ablate.results.ladder import join_rungs
from fineweb_ablate.results.removed import sample_removed
from fineweb_ablate.results.task_checks import TaskScores, with_checks_of_columns
from fineweb_ablate.results.token_costs import TokenCosts, token_costs
from fineweb_ablate.results.tokenizer import tokenizer_of_catalog
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.reader import Store
from fineweb_ablate.text import name_key, some_of
from fineweb_ablate.verdicts.chance import benchmark_of
from fineweb_ablate.verdicts.decide import known_name
from fineweb_ablate.verdicts.errors import ScoresError, UnlikeRuns
from fineweb_ablate.verdicts.file_scales import FileScale, alike_runs, in_order_of_size, only_scale, scales_of
from fineweb_ablate.verdicts.interval import resolution_of
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.verdicts.plausibility import refuse_mixed_units
from fineweb_ablate.verdicts.runs import (
    CHECKPOINTS_AVERAGED,
    PROGRESS_COLUMNS,
    SETTING_COLUMNS,
    column_name,
    likely_gaps,
    read_runs,
)
from fineweb_ablate.verdicts.score_file import read_score_file
from fineweb_ablate.verdicts.score_rows import SCHEDULE_COLUMNS, SIZE_COLUMNS
from fineweb_ablate.verdicts.task_tables import task_column

SETTINGS_SHOWN = {"scores", "score_column", "score_tasks", "skip_unlike", "experiment"}


class References(NamedTuple):
    baseline: str
    # For each other variant, what it is compared with.
    against: dict[str, str]

    def among(self, variants: Sequence[str]) -> dict[str, str]:
        return {name: reference for name, reference in self.against.items() if name in variants}


def import_findings(file: Path, experiment: Experiment, joined: Joined | None = None) -> Findings:
    """Judge the file's runs. The experiment gives the settings for that, and any `against`.

    With `joined`, the file's variants stand for the experiment's stored data. The verdicts then count the tokens
    removed, and are kept as evidence on those documents.
    """
    config, settings = experiment.config, experiment.config.experiment
    if settings.max_tokens_removed is not None and not joined:
        raise UserError(
            "experiment.max_tokens_removed needs token counts, which a file of scores lacks. To take them from the "
            "store, give experiment=NAME with the overrides that `export` or `data` had."
        )
    frame = read_score_file(file, config.score_column, config.score_tasks, with_tasks=True)
    if joined:
        frame["variant"] = frame["variant"].map(_variants_of_experiment(file, frame, joined.catalog))
    # Whoever allows runs to differ in their size wants them compared as one set.
    is_one_set = bool({"scale", *SIZE_COLUMNS} & set(map(column_name, settings.allow_differences)))
    scales = [] if is_one_set else scales_of(frame)
    references = _references(frame, scales, experiment)
    compared = _scales_with_a_comparison(scales, references)

    if len(compared) > 1:
        findings = _at_each_scale(file, scales, references, experiment, joined)
    else:
        findings = _at_one_scale(file, frame, references, experiment, joined)
    all_notes = [
        *_notes_on_file(file, frame, findings, references, experiment),
        *notes_on_join(experiment, joined, findings.variants),
        *findings.notes,
    ]
    if joined:
        _record_evidence(file, frame, findings, joined.catalog, config.store)
        findings = _with_funnels(findings, joined, Store(config.store))
        all_notes += notes.on_data(experiment, findings.funnels)
    return replace(findings, notes=all_notes)


def _variants_of_experiment(file: Path, frame: pd.DataFrame, catalog: Catalog) -> dict[str, str]:
    variants = match_variants(frame["variant"], catalog.variants, catalog.name, where=file.name)
    if catalog.factorial and catalog.factorial.only_in_design & set(variants.values()):
        raise UserError(
            f"{file.name} has the runs of a factorial design, which are not compared one with another. "
            "Judge them with fineweb_ablate.effects(FILE), from a column with_NAME for each candidate."
        )
    return variants


def _with_funnels(findings: Findings, joined: Joined, store: Store) -> Findings:
    """The findings with what became of their variants' documents."""
    references = {variant: verdict["against"] for variant, verdict in findings.verdicts.items()}
    baseline = next((variant for variant in findings.variants if variant not in references), None)
    catalog = replace(joined.catalog, references=references, judging=replace(joined.catalog.judging, baseline=baseline))
    funnels = joined.funnels_of(findings.variants)
    built = [name for name in findings.variants if name in funnels]
    with_data = replace(
        findings,
        joined=catalog,
        tokenizer=tokenizer_of_catalog(catalog),
        funnels=funnels,
        removed=[document for name in built for document in sample_removed(name, catalog, store)],
        sweep={name: swept for name, swept in catalog.sweep.items() if name in findings.variants},
    )
    if not findings.ladder:
        return with_data
    # A report takes the variants' definitions from the smallest scale.
    first, *larger = findings.ladder.rungs
    first = first._replace(findings=replace(first.findings, joined=catalog, funnels=funnels))
    return replace(with_data, ladder=findings.ladder._replace(rungs=[first, *larger]))


def _record_evidence(file: Path, frame: pd.DataFrame, findings: Findings, catalog: Catalog, store: Path) -> None:
    if findings.ladder:
        rungs = findings.ladder.rungs
    else:
        scale = only_scale(frame)
        rungs = [Rung(name=scale.name, parameters=scale.parameters, tokens=scale.tokens, findings=findings)]
    for rung in rungs:
        facts = {
            "metric": frame.attrs["column"],
            "parameters": rung.parameters and round(rung.parameters),
            "tokens": rung.tokens and round(rung.tokens),
            "tasks": ", ".join(frame.attrs["averaged"]) or None,
            **FROM_ANOTHER_TRAINER,
        }
        # Two files may hold the scores of two models, and say nothing of either.
        record_trial(rung.findings, Trial([file.name, rung.name, facts], facts), catalog, store)


def _references(frame: pd.DataFrame, scales: Sequence[FileScale], experiment: Experiment) -> References:
    variants = list(dict.fromkeys(frame["variant"]))
    as_the_file_spells = partial(known_name, known=variants, where="In the file of scores")
    if typed := experiment.config.experiment.baseline:
        baseline = as_the_file_spells(typed, kind="baseline")
    else:
        scale_counts = Counter(variant for scale in scales for variant in scale.variants)
        baseline = usual_baseline(variants) or max(variants, key=lambda variant: scale_counts[variant])
    named = {name_key(name): reference for name, reference in experiment.references.items()}
    against = {
        variant: as_the_file_spells(named[name_key(variant)], kind="`against` variant")
        if name_key(variant) in named
        else baseline
        for variant in variants
        if variant != baseline
    }
    return References(baseline, against)


def _scales_with_a_comparison(scales: Sequence[FileScale], references: References) -> list[FileScale]:
    return [scale for scale in scales if set(references.among(scale.variants).values()) & set(scale.variants)]


def _at_each_scale(
    file: Path, scales: Sequence[FileScale], references: References, experiment: Experiment, joined: Joined | None
) -> Findings:
    allowed = list(map(column_name, experiment.config.experiment.allow_differences))
    own_notes = []
    if experiment.config.skip_unlike:
        alike = [alike_runs(scale.rows, references.baseline, allowed) for scale in scales]
        lost = [
            f"{variant} at {scale.name}"
            for scale, (rows, _) in zip(scales, alike, strict=True)
            for variant in scale.variants
            if variant not in set(rows["variant"])
        ]
        scales = [scale._replace(rows=rows) for scale, (rows, _) in zip(scales, alike, strict=True)]
        if counts := [f"{count:,} at {scale.name}" for scale, (_, count) in zip(scales, alike, strict=True) if count]:
            own_notes.append(f"Runs that have other settings, or repeat a seed, are left out: {some_of(counts)}.")
        if lost:
            own_notes.append(f"That leaves no run with the settings and last checkpoints of the rest: {some_of(lost)}.")
    compared, is_order_known = in_order_of_size(_scales_with_a_comparison(scales, references))
    if not compared:
        raise UserError(f"{file}: at no scale has another variant run with the settings of {references.baseline}.")
    names = [scale.name for scale in compared]
    if left_out := [scale.name for scale in scales if scale.name not in names]:
        own_notes.append(f"Scales with no comparison with {references.baseline} are left out: {some_of(left_out)}.")
    if not is_order_known:
        own_notes.append(f"The file gives no sizes, so its scales are taken to grow in its order: {some_of(names)}.")

    if "units" not in allowed:
        refuse_mixed_units({(scale.name, "median"): [scale.rows["score"].median()] for scale in compared})

    rungs = []
    for scale in compared:
        try:
            findings = _at_one_scale(file, scale.rows, references, experiment, joined, is_rung=True)
        except ScoresError as error:
            hint = " Or skip_unlike=true leaves out the unlike runs." if isinstance(error, UnlikeRuns) else ""
            raise ScoresError(f"At the scale {scale.name}: {error}{hint}") from error
        rungs.append(Rung(name=scale.name, parameters=scale.parameters, tokens=scale.tokens, findings=findings))
    findings = join_rungs(rungs, names)
    return replace(findings, notes=[*own_notes, *findings.notes])


def _at_one_scale(
    file: Path,
    frame: pd.DataFrame,
    references: References,
    experiment: Experiment,
    joined: Joined | None,
    is_rung: bool = False,
) -> Findings:
    setting_columns = (*SETTING_COLUMNS, *SCHEDULE_COLUMNS) if is_rung else SETTING_COLUMNS
    judging, metric = judging_of(experiment), frame.attrs["metric"]
    axis = next((column for column in PROGRESS_COLUMNS if column in frame), "")
    runs, missing = _runs_and_gaps(frame, axis, judging.allow_differences, setting_columns)
    if not runs:
        raise ScoresError(f"{file}: every run lacks a score. {' '.join(_notes_on_gaps_in_tasks(frame, axis))}".strip())
    variants = list(dict.fromkeys(frame["variant"]))
    costs = TokenCosts(removed={}, too_costly=[])
    if joined:
        store, judged = Store(experiment.config.store), {result.run.variant for result in runs}
        costs = token_costs(references.among(variants), joined.catalog, store, judging.max_tokens_removed, judged)
    verdicts = judge(
        runs=runs,
        missing=missing,
        references=references.among(variants),
        judging=replace(judging, baseline=references.baseline, metric=metric),
        store=experiment.config.store,
        subjects={},
        too_costly=costs.too_costly,
    )
    for variant, verdict in verdicts.items():
        verdict["tokens_removed"] = costs.removed.get(variant)
    findings = Findings(
        name=f"{file.stem}-scores",
        variants=variants,
        metric=metric,
        runs=runs,
        missing=missing,
        verdicts=verdicts,
        axis=axis,
        settings=to_jsonable_python(experiment.config, include=SETTINGS_SHOWN),
        task_metrics=frame.attrs["tasks"],
        averaged_tasks=frame.attrs["averaged"],
    )
    origin = [MATCHED_BY_NAME] if joined else []
    findings = replace(findings, notes=[*origin, *notes.on_verdicts(findings), *_notes_on_gaps_in_tasks(frame, axis)])
    task_scores, shares = _tasks_and_shares(frame, axis, runs)
    if not (is_rung or shares or frame.attrs.get("has_rows_of_tasks")):
        # A column that the verdicts do not rest on may hold any number, unless its title is a benchmark's.
        task_scores = {task: scores for task, scores in task_scores.items() if benchmark_of(task)}
    return with_checks_of_columns(findings, task_scores, shares)


def _notes_on_gaps_in_tasks(frame: pd.DataFrame, axis: str) -> list[str]:
    rows = _averaged_rows(frame, axis)
    has_score = pd.DataFrame({task: rows[task_column(task)].notna() for task in frame.attrs["averaged"]})
    # A run that failed lacks them all, and is not the tasks' fault.
    with_gaps = [task for task in has_score if not has_score.loc[has_score.any(axis=1), task].all()]
    if not with_gaps:
        return []
    return [
        f"A run counts only with a score on every task, and some lack {some_of(with_gaps)}. "
        "score_tasks=[A,B] names the tasks to average."
    ]


def _notes_on_file(
    file: Path, frame: pd.DataFrame, findings: Findings, references: References, experiment: Experiment
) -> list[str]:
    settings = experiment.config.experiment
    better = "higher" if METRICS[findings.metric].sign > 0 else "lower"
    averaged = frame.attrs["averaged"]
    what = f"The column {frame.attrs['column']} of {file.name}"
    if averaged:
        what = f"The plain mean of {', '.join(averaged)} in {file.name}"
    file_notes = [
        f"{what} decides, and {better} is taken as better. Only what the file says of the runs is checked to be alike."
    ]
    if better == "higher" and frame.attrs["column"] != "score" and not benchmark_of(frame.attrs["column"]):
        file_notes.append("If lower is better in that column, put the word loss in its title.")
    tasks = {*averaged, *(task for at_scale in findings.at_each_scale for task in at_scale.task_scores)}
    if unread := [column for column in frame.attrs["unread"] if column not in tasks]:
        file_notes.append(f"Columns not read: {', '.join(unread)}.")
    if settings.allow_differences:
        file_notes.append(f"The runs may differ in {', '.join(settings.allow_differences)} as well as in data.")
    if not settings.baseline:
        file_notes.append(f"The baseline is taken to be {references.baseline}. Name another with baseline=NAME.")
    return file_notes


def _runs_and_gaps(
    frame: pd.DataFrame, axis: str, allow_differences: Sequence[str], setting_columns: Sequence[str]
) -> tuple[list[RunResult], dict[Run, str]]:
    """The runs that have a score, and why each other run that was planned has none."""
    averaged = _averaged_rows(frame, axis)
    failed = {Run(row.variant, row.seed) for row in averaged[averaged["score"].isna()].itertuples()}
    is_usable = [run not in failed for run in map(Run, frame["variant"], frame["seed"])]
    scores_by_run, copies = read_runs(frame[is_usable].dropna(subset="score"), allow_differences, setting_columns)

    metric = frame.attrs["metric"]
    runs = []
    for run, scores in scores_by_run.items():
        # The frame's scores are turned so that higher is better. The report shows them as the file has them.
        checkpoints = {place: {metric: METRICS[metric].sign * score} for place, score in scores.items()}
        runs.append(RunResult(Run(*run), key_of([run, scores]), checkpoints))
    listed = list(dict.fromkeys(zip(frame["variant"], frame["seed"], strict=True)))
    expected = [Run(*run) for run in [*listed, *likely_gaps(listed)]]
    reasons = dict.fromkeys(failed, "failed: the file lacks a score for it") | {
        Run(*run): why for run, why in copies.items()
    }
    missing = {run: reasons.get(run, "not in the file") for run in expected if run not in scores_by_run}
    return runs, missing


def _averaged_rows(frame: pd.DataFrame, axis: str) -> pd.DataFrame:
    in_order = frame.sort_values(axis) if axis else frame
    return in_order.groupby(["variant", "seed"], sort=False).tail(CHECKPOINTS_AVERAGED)


def _tasks_and_shares(
    frame: pd.DataFrame, axis: str, runs: Sequence[RunResult]
) -> tuple[TaskScores, Mapping[str, float]]:
    """The scores in each task, and the tasks' shares in the deciding column if it is one task or their plain mean."""
    columns = {task: task_column(task) for task in frame.attrs["tasks"]}
    deciding, averaged = frame.attrs["column"], frame.attrs["averaged"]
    if benchmark_of(deciding):
        columns[deciding] = "score"
    if not columns:
        return {}, {}
    means = _averaged_rows(frame, axis).groupby(["variant", "seed"], sort=False)[list(columns.values())].mean()
    scored = {result.run for result in runs}
    task_scores = {}
    for task, column in columns.items():
        scores = {Run(*run): score for run, score in means[column].dropna().items() if run in scored}
        if len(set(scores.values())) > 1 or (scores and (benchmark_of(task) or task in averaged)):
            task_scores[task] = scores
    if averaged:
        return task_scores, dict.fromkeys(averaged, 1 / len(averaged))
    if deciding in task_scores:
        return task_scores, {deciding: 1.0}
    rows = frame[["score", *(columns[task] for task in task_scores)]].dropna().abs().to_numpy()
    rounding = max(resolution_of(rows[:, 0]), 1e-5 * rows[:, 0].max(initial=0))
    is_their_mean = task_scores and len(rows) and np.allclose(rows[:, 1:].mean(axis=1), rows[:, 0], atol=rounding)
    return task_scores, dict.fromkeys(task_scores, 1 / len(task_scores)) if is_their_mean else {}
