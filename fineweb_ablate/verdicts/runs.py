"""From rows of scores to one score for each run, refusing runs that differ in more than their data."""

import re
from collections.abc import Collection, Hashable, Mapping
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from fineweb_ablate.verdicts.errors import ScoresError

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


def column_name(title: Any) -> str:
    """A column's title in the form that is looked for: "Learning rate " is learning_rate."""
    return re.sub(r"[\s-]+", "_", str(title).strip().lower())


def run_score(checkpoints: Collection[float]) -> float:
    """A run's score: the mean of its last checkpoints, which is less noisy than the last alone."""
    return fmean(list(checkpoints)[-CHECKPOINTS_AVERAGED:])


def by_seed(scores: pd.DataFrame, allow_differences: Collection[str]) -> pd.DataFrame:
    """The runs' scores, with a row for each seed and a column for each variant."""
    columns: dict[Any, dict[Any, float]] = {}
    for (variant, seed), checkpoints in by_checkpoint(scores, allow_differences).items():
        columns.setdefault(variant, {})[seed] = run_score(checkpoints.values())
    return pd.DataFrame(columns, dtype=float)


def by_checkpoint(scores: pd.DataFrame, allow_differences: Collection[str]) -> dict[tuple[Any, Any], dict[Any, float]]:
    """For each variant and seed, its scores by tokens or step, in the order of training."""
    scores = scores.rename(columns=column_name)
    progress = next((column for column in PROGRESS_COLUMNS if column in scores), None)
    scores = _checked(scores, progress)

    runs: dict[tuple[Any, Any], dict[Any, float]] = {}
    settings: dict[str, dict[str, Hashable]] = {}
    for row in scores.to_dict("records"):
        runs.setdefault((row["variant"], row["seed"]), {})[row.get(progress, 0)] = row["score"]
        settings[f"{row['variant']} seed {row['seed']}"] = {key: str(row[key]) for key in SETTING_COLUMNS if key in row}
    if len(runs) > MOST_RUNS:
        raise ScoresError(f"There are {len(runs):,} runs, and the limit is {MOST_RUNS:,}.")
    runs = {run: dict(sorted(checkpoints.items())) for run, checkpoints in runs.items()}
    if progress:
        # Runs are alike only if the checkpoints that are averaged lie at the same places.
        for (variant, seed), checkpoints in runs.items():
            averaged = ", ".join(f"{place:,.15g}" for place in list(checkpoints)[-CHECKPOINTS_AVERAGED:])
            settings[f"{variant} seed {seed}"][progress] = f"({averaged})"
    refuse_differences(settings, allowed=[column_name(title) for title in allow_differences])
    return runs


def _checked(scores: pd.DataFrame, progress: str | None) -> pd.DataFrame:
    """The rows with their numbers as floats, if each is complete and none comes twice."""
    missing = {"variant", "seed", "score"} - set(scores.columns)
    if missing:
        raise ScoresError(f"scores lacks the columns {sorted(missing)}. It has {list(scores.columns)}.")
    progress_columns = [progress] if progress else []
    numbers = ["score", *progress_columns]
    try:
        scores = scores.astype(dict.fromkeys(numbers, float))
    except (ValueError, TypeError) as error:
        raise ScoresError(f"{' and '.join(numbers)} must be numbers: {error}") from error
    is_incomplete = scores[["variant", "seed"]].isna().any(axis=1) | ~np.isfinite(scores[numbers]).all(axis=1)
    _refuse_any(scores[is_incomplete], f"has a missing or infinite value for {' or '.join(numbers)}")
    _refuse_any(scores[scores.duplicated(["variant", "seed", *progress_columns])], "appears more than once")
    return scores


def _refuse_any(rows: pd.DataFrame, problem: str) -> None:
    if len(rows):
        first = rows.iloc[0]
        raise ScoresError(f"The run of {first['variant']!r} with seed {first['seed']} {problem}.")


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
        raise ScoresError(
            f"These runs differ in more than their data: {'; '.join(refused.values())}. "
            f"To compare them all the same, set experiment.allow_differences=[{','.join(refused)}]."
        )
