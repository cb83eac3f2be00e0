"""Findings from another trainer's file of scores."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from pydantic_core import to_jsonable_python

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results import notes
from fineweb_ablate.results.cataloguing import judging_of
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.results.judge import judge
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.text import unknown
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.verdicts.runs import CHECKPOINTS_AVERAGED, PROGRESS_COLUMNS, likely_gaps, read_runs
from fineweb_ablate.verdicts.score_file import name_key, read_score_file

# With no `baseline=`, the first of these that the file has.
BASELINE_NAMES = ("baseline", "control", "base", "raw")


def import_findings(file: Path, experiment: Experiment) -> Findings:
    """Judge the file's runs. The experiment gives only the settings for that, and any `against`."""
    judging = judging_of(experiment)
    if judging.max_tokens_removed is not None:
        raise UserError("experiment.max_tokens_removed needs token counts, which a file of scores lacks.")
    try:
        frame = read_score_file(file)
        axis = next((column for column in PROGRESS_COLUMNS if column in frame), "")
        runs, missing = _runs_and_gaps(frame, axis, judging.allow_differences)
    except ValueError as error:
        raise UserError(str(error)) from error
    if not runs:
        raise UserError(f"{file}: every run lacks a score.")

    metric, variants = frame.attrs["metric"], list(dict.fromkeys(frame["variant"]))
    better = "higher" if METRICS[metric].sign > 0 else "lower"
    file_notes = [
        f"The column {metric} of {file.name} decides, and {better} is taken as better. "
        "Only what the file says of the runs is checked to be alike."
    ]
    if frame.attrs["unread"]:
        file_notes.append(f"Columns not read: {', '.join(frame.attrs['unread'])}.")
    if judging.allow_differences:
        file_notes.append(f"The runs may differ in {', '.join(judging.allow_differences)} as well as in data.")
    if judging.baseline:
        baseline = _as_the_file_spells(judging.baseline, variants, "baseline")
    else:
        usual = (variant for name in BASELINE_NAMES for variant in variants if name_key(variant) == name)
        baseline = next(usual, variants[0])
        file_notes.append(f"The baseline is taken to be {baseline}. Name another with baseline=NAME.")

    against = {name_key(name): reference for name, reference in experiment.references.items()}
    references = {
        variant: _as_the_file_spells(against.get(name_key(variant), baseline), variants, "variant")
        for variant in variants
        if variant != baseline
    }
    verdicts = judge(
        runs=runs,
        missing=missing,
        references=references,
        judging=replace(judging, baseline=baseline, metric=metric),
        store=experiment.config.store,
        subjects={},
    )
    findings = Findings(
        name=f"{file.stem}-scores",
        variants=variants,
        metric=metric,
        runs=runs,
        missing=missing,
        verdicts=verdicts,
        axis=axis,
        settings=to_jsonable_python(experiment.config, include={"scores", "experiment"}),
    )
    return replace(findings, notes=file_notes + notes.on_verdicts(findings))


def _runs_and_gaps(
    frame: pd.DataFrame, axis: str, allow_differences: Sequence[str]
) -> tuple[list[RunResult], dict[Run, str]]:
    """The runs that have a score, and why each other run that was planned has none."""
    in_order = frame.sort_values(axis) if axis else frame
    averaged = in_order.groupby(["variant", "seed"], sort=False).tail(CHECKPOINTS_AVERAGED)
    failed = {Run(row.variant, row.seed) for row in averaged[averaged["score"].isna()].itertuples()}
    is_usable = [run not in failed for run in map(Run, frame["variant"], frame["seed"])]
    scores_by_run, copies = read_runs(frame[is_usable].dropna(subset="score"), allow_differences)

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


def _as_the_file_spells(name: str, variants: Iterable[str], kind: str) -> str:
    for variant in variants:
        if name_key(variant) == name_key(name):
            return variant
    raise UserError(f"In the file of scores: {unknown(kind, name, variants)}")
