"""From rows of scores to one score for each run, refusing runs that differ in more than their data."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from statistics import fmean
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from fineweb_ablate.verdicts.errors import ScoresError, UnlikeRuns
from fineweb_ablate.verdicts.plausibility import find_copies, refuse_mixed_units, refuse_summaries

CHECKPOINTS_AVERAGED = 3
MOST_RUNS = 2000
# The first of these that a table has tells a run's checkpoints apart.
PROGRESS_COLUMNS = ("tokens", "step")
# Runs must agree in each of these that a table has.
SETTING_COLUMNS = (
    "model", "architecture", "scale", "parameters", "params", "model_size", "tokenizer", "optimizer", "precision",
    "steps", "train_tokens", "sequence_length", "seq_len", "batch_size", "learning_rate", "lr", "weight_decay",
    "metric", "benchmark", "task",
)  # fmt: skip

# Each run's settings, by the run's name.
Settings = Mapping[str, Mapping[str, Hashable]]
# For each variant and seed, its scores by tokens or step, in the order of training.
Checkpoints = dict[tuple[Any, Any], dict[Any, float]]


class Runs(NamedTuple):
    # The runs that count.
    checkpoints: Checkpoints
    # Those that were left out because they repeat another, each with that reason in words.
    copies: dict[tuple[Any, Any], str]


def column_name(title: Any) -> str:
    """A column's title in the form that is looked for: "Learning rate " is learning_rate."""
    return re.sub(r"[\s-]+", "_", normalize("NFKC", str(title)).strip().lower())


def run_score(checkpoints: Collection[float]) -> float:
    """A run's score: the mean of its last checkpoints."""
    return fmean(list(checkpoints)[-CHECKPOINTS_AVERAGED:])


def likely_gaps(runs: Collection[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """The runs that a table seems to have lost, as opposed to those that were never meant to exist.

    A table does not say which runs were planned. The usual seeds are those that most variants have, and a variant that
    has most of the usual seeds is taken to have been given them all.
    """
    present = set(runs)
    variants = dict.fromkeys(variant for variant, _ in runs)
    variants_by_seed = Counter(seed for _, seed in dict.fromkeys(runs))
    usual_seeds = [seed for seed, count in variants_by_seed.items() if count > len(variants) / 2]
    gaps = []
    for variant in variants:
        lacking = [(variant, seed) for seed in usual_seeds if (variant, seed) not in present]
        if len(lacking) < len(usual_seeds) / 2:
            gaps += lacking
    return gaps


def read_runs(
    scores: pd.DataFrame, allow_differences: Collection[str], setting_columns: Collection[str] = SETTING_COLUMNS
) -> Runs:
    """Check the rows that score_file.py has read, and gather them into runs."""
    allowed = [column_name(title) for title in allow_differences]
    runs = _by_checkpoint(scores, allowed, setting_columns)
    averaged = {run: list(checkpoints.values())[-CHECKPOINTS_AVERAGED:] for run, checkpoints in runs.items()}
    if "units" not in allowed:
        refuse_mixed_units(averaged)
    copies = find_copies(averaged)
    return Runs(
        checkpoints={run: checkpoints for run, checkpoints in runs.items() if run not in copies},
        copies={run: f"looks like a copy of seed {seed}, whose scores it has" for run, seed in copies.items()},
    )


def _by_checkpoint(scores: pd.DataFrame, allowed: Collection[str], setting_columns: Collection[str]) -> Checkpoints:
    progress = next((column for column in PROGRESS_COLUMNS if column in scores), None)
    refuse_summaries(list(zip(scores["variant"], scores["seed"], strict=True)))
    scores = _checked(scores, progress)

    runs: Checkpoints = {}
    settings: dict[str, dict[str, Hashable]] = {}
    for row in scores.to_dict("records"):
        runs.setdefault((row["variant"], row["seed"]), {})[row.get(progress, 0)] = row["score"]
        settings[f"{row['variant']} seed {row['seed']}"] = {key: str(row[key]) for key in setting_columns if key in row}
    if len(runs) > MOST_RUNS:
        raise ScoresError(f"There are {len(runs):,} runs, and the limit is {MOST_RUNS:,}.")
    runs = {run: dict(sorted(checkpoints.items())) for run, checkpoints in runs.items()}
    if progress:
        # Runs are alike only if the checkpoints that are averaged lie at the same places.
        for (variant, seed), checkpoints in runs.items():
            averaged = ", ".join(f"{place:,.15g}" for place in list(checkpoints)[-CHECKPOINTS_AVERAGED:])
            settings[f"{variant} seed {seed}"][progress] = f"({averaged})"
    refuse_differences(settings, allowed)
    return runs


def _checked(scores: pd.DataFrame, progress: str | None) -> pd.DataFrame:
    """The rows with their numbers as floats, if each is complete and none comes twice."""
    progress_columns = [progress] if progress else []
    numbers = ["score", *progress_columns]
    scores = scores.astype(dict.fromkeys(numbers, float))
    is_incomplete = ~np.isfinite(scores[numbers]).all(axis=1)
    _refuse_any(scores[is_incomplete], f"has a missing or infinite value for {' or '.join(numbers)}")
    if "lacks_seed" in scores:
        has_several_seeds = scores.groupby("variant")["seed"].transform("nunique") > 1
        for variant in scores["variant"][scores["lacks_seed"] & has_several_seeds]:
            raise UnlikeRuns(f"A run of {variant!r} has no seed, and others have. Remove any rows of means.")
    is_repeated = scores.duplicated(["variant", "seed", *progress_columns])
    _refuse_any(scores[is_repeated], "appears more than once", UnlikeRuns)
    return scores


def _refuse_any(rows: pd.DataFrame, problem: str, error: type[ScoresError] = ScoresError) -> None:
    if len(rows):
        first = rows.iloc[0]
        raise error(f"The run of {first['variant']!r} with seed {first['seed']} {problem}.")


def differences(settings: Settings) -> dict[str, str]:
    """For each setting that the runs do not all share, a clause that names two runs which differ in it."""
    clauses = {}
    for key in dict.fromkeys(key for run_settings in settings.values() for key in run_settings):
        first_run_with: dict[Hashable, str] = {}
        for run, run_settings in settings.items():
            first_run_with.setdefault(run_settings.get(key), run)
        if len(first_run_with) > 1:
            examples = [f"{value} in {run}" for value, run in first_run_with.items()]
            clauses[key] = f"{key} is {examples[0]}, and {examples[1]}"
    return clauses


def refuse_differences(settings: Settings, allowed: Collection[str]) -> None:
    refused = {key: clause for key, clause in differences(settings).items() if key not in allowed}
    if refused:
        raise UnlikeRuns(
            f"These runs differ in more than their data: {'; '.join(refused.values())}. "
            f"To compare them all the same, set experiment.allow_differences=[{','.join(refused)}]."
        )
