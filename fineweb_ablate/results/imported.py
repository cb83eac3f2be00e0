"""Results from another trainer's file of scores."""

from collections.abc import Iterable
from pathlib import Path

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.results.judge import judge
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.text import unknown
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.verdicts.runs import CHECKPOINTS_AVERAGED, PROGRESS_COLUMNS, by_checkpoint
from fineweb_ablate.verdicts.score_file import name_key, read_score_file

BASELINE_NAMES = ("baseline", "control", "base", "raw")


def import_results(file: Path, experiment: Experiment) -> Findings:
    config = experiment.config
    if config.experiment.max_tokens_removed is not None:
        raise UserError("experiment.max_tokens_removed needs token counts, which a file of scores lacks.")
    try:
        frame = read_score_file(file)
        listed = list(dict.fromkeys(map(Run, frame["variant"], frame["seed"])))
        axis = next((column for column in PROGRESS_COLUMNS if column in frame), "")
        in_order = frame.sort_values(axis) if axis else frame
        averaged = in_order.groupby(["variant", "seed"], sort=False).tail(CHECKPOINTS_AVERAGED)
        failed = {Run(row.variant, row.seed) for row in averaged[averaged["score"].isna()].itertuples()}
        usable = frame[[run not in failed for run in map(Run, frame["variant"], frame["seed"])]].dropna(subset="score")
        checkpoints = by_checkpoint(usable, config.experiment.allow_differences)
    except ValueError as error:
        raise UserError(str(error)) from error
    if not checkpoints:
        raise UserError(f"{file}: every run lacks a score.")

    metric, variants = frame.attrs["metric"], list(dict.fromkeys(run.variant for run in listed))
    runs = [
        RunResult(Run(*run), key_of([run, own]), {at: {metric: METRICS[metric].sign * own[at]} for at in own})
        for run, own in checkpoints.items()
    ]
    everything = (Run(variant, seed) for variant in variants for seed in dict.fromkeys(run.seed for run in listed))
    missing = {
        run: "failed: the file lacks a score for it" if run in failed else "not in the file"
        for run in everything
        if run not in checkpoints
    }
    better = "higher" if METRICS[metric].sign > 0 else "lower"
    notes = [
        f"The column {metric} of {file.name} decides, and {better} is taken as better. "
        "Only what the file says of the runs is checked to be alike."
    ]
    if frame.attrs["unread"]:
        notes.append(f"Columns not read: {', '.join(frame.attrs['unread'])}.")
    if config.experiment.allow_differences:
        notes.append(f"The runs may differ in {', '.join(config.experiment.allow_differences)} as well as in data.")

    if wanted := config.experiment.baseline:
        baseline = _spelled(wanted, variants, "baseline")
    else:
        baseline = next((v for name in BASELINE_NAMES for v in variants if name_key(v) == name), variants[0])
        notes.append(f"The baseline is taken to be {baseline}. Name another with baseline=NAME.")
    against = {name_key(name): reference for name, reference in experiment.references.items()}
    references = {
        name: _spelled(against.get(name_key(name), baseline), variants, "variant")
        for name in variants
        if name != baseline
    }
    verdicts = judge(runs, missing, references, baseline, metric, config, {})
    return Findings(config, f"{file.stem}-scores", variants, metric, runs, missing, verdicts, axis, notes=notes)


def _spelled(name: str, variants: Iterable[str], kind: str) -> str:
    if found := next((variant for variant in variants if name_key(variant) == name_key(name)), None):
        return found
    raise UserError(f"In the file of scores: {unknown(kind, name, variants)}")
