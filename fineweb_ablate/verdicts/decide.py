"""A verdict for each variant.

numpy, pandas and scipy are imported where they are used, since every command and worker imports this module.
"""

import math
import os
import warnings
from collections.abc import Collection, Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fineweb_ablate.text import name_key, unknown
from fineweb_ablate.verdicts.errors import ScoresError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from fineweb_ablate.verdicts.interval import Interval

COLUMNS = [
    "variant",
    "verdict",
    "delta",
    "low",
    "high",
    "against",
    "seeds",
    "correlation",
    "seeds_needed",
    "paper_rule",
    "missing_seeds",
    "look",
    "paired",
    "reference_seeds",
]
# Scores that are rounded to a smaller step than this do not tie by chance.
FINE_RESOLUTION = 1e-3


def decide(
    scores: "pd.DataFrame | str | os.PathLike[str]",
    baseline: str,
    *,
    against: Mapping[str, str] | None = None,
    min_gain: float = 0.0,
    too_costly: Collection[str] = (),
    unchanged: Collection[str] | None = None,
    look: int | Mapping[str, int] = 1,
    allow_differences: Collection[str] = (),
    score_column: str | None = None,
    score_tasks: Collection[str] = (),
) -> "pd.DataFrame":
    """Judge each variant against the baseline or the variant that `against` names for it.

    `scores` is a frame, or a CSV file's path, with a row for each run: `variant`, `seed` and `score`, where higher
    is better, or else `bits_per_byte` or `val_loss`, where lower is. With a `step` or `tokens` column it may have a
    row for each checkpoint. Runs that differ in a column such as `learning_rate` are refused, unless
    `allow_differences` names it. A run that was pasted under several seeds counts once, with a warning.

    The scores may also come with a column or a row for each task. Their plain mean then decides, or the mean of those
    that `score_tasks` names, such as ["piqa", "arc_*"]. `score_column` names one column, task or metric that decides.

    Two variants with the same seeds are compared seed by seed. Otherwise all their runs count, `paired` is False, and
    all variants are assumed to be equally noisy: a single run can then be judged against a baseline with several.

    `min_gain` is the smallest worthwhile gain. `too_costly` lists the variants that remove too much data.
    `unchanged` lists those whose data equals their reference's; by default, those whose scores do on two or more
    seeds. `look` is 2 if you added seeds after seeing a result, 3 if you did so twice, and so on.

    The result has a row for each variant but the baseline. A mistake raises a UserError that is also a ValueError.
    """
    import pandas as pd

    from fineweb_ablate.verdicts.runs import likely_gaps, read_runs, run_score
    from fineweb_ablate.verdicts.score_file import read_score_file, read_score_frame

    check_min_gain(min_gain)
    tasks = list(listed(score_tasks))
    if isinstance(scores, pd.DataFrame):
        rows = read_score_frame(scores, score_column, tasks)
    else:
        rows = read_score_file(Path(scores), score_column, tasks)
    runs = read_runs(rows, listed(allow_differences))
    variants = list(dict.fromkeys(variant for variant, _ in runs.checkpoints))

    variant_named = partial(known_name, known=variants, kind="variant")

    baseline_variant = matching_name(baseline, variants)
    if baseline_variant is None:
        raise ScoresError(f"The baseline {baseline!r} has no scores. The variants are {variants}.")
    references = {
        variant_named(name, where="against"): variant_named(reference, where="against")
        for name, reference in (against or {}).items()
    }
    for name, reference in references.items():
        if name == reference:
            raise ScoresError(f"against: {name!r} cannot be compared with itself.")
    if unchanged is not None:
        unchanged = [variant_named(name, where="unchanged") for name in listed(unchanged)]
    if isinstance(look, Mapping):
        look = {variant_named(name, where="look"): number for name, number in look.items()}
    too_costly = [variant_named(name, where="too_costly") for name in listed(too_costly)]

    if runs.copies:
        reasons = [f"{variant} seed {seed} {reason}" for (variant, seed), reason in runs.copies.items()]
        warnings.warn(f"These runs are left out: {'; '.join(reasons)}.", stacklevel=2)
    run_scores: dict[tuple[Any, Any], float] = {
        run: run_score(checkpoints.values()) for run, checkpoints in runs.checkpoints.items()
    }
    missing = [*runs.copies, *likely_gaps([*runs.checkpoints, *runs.copies])]
    return judge_runs(
        run_scores | dict.fromkeys(missing, math.nan),
        baseline_variant,
        against=references,
        min_gain=min_gain,
        too_costly=too_costly,
        unchanged=unchanged,
        look=look,
    )


def check_min_gain(min_gain: object) -> None:
    if not isinstance(min_gain, Real) or not math.isfinite(min_gain):
        raise ScoresError(f"min_gain must be a number, not {min_gain!r}.")


def listed(names: Collection[str]) -> Collection[str]:
    """One name stands for a list of it, and not for its letters."""
    return [names] if isinstance(names, str) else names


def matching_name(name: Any, variants: Collection[Any]) -> Any:
    """The variant of that name, in any letter case, or None."""
    if name in variants:
        return name
    return next((variant for variant in variants if name_key(str(variant)) == name_key(str(name).strip())), None)


def known_name(name: Any, known: Collection[Any], *, kind: str, where: str) -> Any:
    """As `matching_name`, but an unknown name is an error, which begins with `where`."""
    found = matching_name(name, known)
    if found is None:
        raise ScoresError(f"{where}: {unknown(kind, str(name), map(str, known))}")
    return found


def look_of_each(names: Collection[str], look: int | Mapping[str, int]) -> dict[str, int]:
    looks = {name: look.get(name, 1) if isinstance(look, Mapping) else look for name in names}
    if min(looks.values(), default=1) < 1:
        raise ScoresError("look counts from 1.")
    return looks


def judge_runs(
    scores: Mapping[Any, float],
    baseline: str,
    *,
    against: Mapping[str, str],
    min_gain: float = 0.0,
    too_costly: Collection[str] = (),
    unchanged: Collection[str] | None = None,
    look: int | Mapping[str, int] = 1,
    pairs_only: bool = False,
) -> "pd.DataFrame":
    """What `decide` does once it has checked its input, for runs that are known to be real.

    `scores` has a score, in which higher is better, for each pair of a variant and a seed, or NaN for a run that
    was planned and is missing. Names are taken as they are: a variant with no run yet is inconclusive.

    With `pairs_only`, a run counts in a comparison only if the other side has its seed too.
    """
    import pandas as pd

    from fineweb_ablate.verdicts.interval import error_rate, seeds_needed

    by_variant: dict[Any, dict[Any, float]] = {}
    for (variant, seed), score in scores.items():
        by_variant.setdefault(variant, {})[seed] = score
    # A row for each seed, and a column for each variant.
    table = pd.DataFrame(by_variant, dtype=float)
    references = {name: baseline for name in table if name != baseline} | dict(against)
    # A variant whose runs are all missing gets a column of NaN.
    table = table.reindex(columns=list(dict.fromkeys([*table, *references, *references.values()])))
    if unchanged is None:
        unchanged = [name for name, reference in references.items() if _are_identical(table[name], table[reference])]
    looks = look_of_each(references, look)

    failed = {run for run, score in scores.items() if math.isnan(score)}
    measured = _intervals_by_variant(table, references, unchanged, looks, pairs_only)
    rows = []
    for name, reference in references.items():
        pair = table[[name, reference]].dropna(how="any" if pairs_only else "all")
        has_same_seeds = bool(len(pair) and pair.notna().all(axis=None))
        delta = (pair[name] - pair[reference]).mean() if has_same_seeds else pair[name].mean() - pair[reference].mean()
        row: dict[str, Any] = {
            "variant": name,
            "verdict": "inconclusive",
            "delta": delta,
            "against": reference,
            "seeds": int(pair[name].count()),
            "paper_rule": paper_rule(delta),
            "missing_seeds": [seed for seed in table.index.tolist() if {(name, seed), (reference, seed)} & failed],
            "look": looks[name],
            "paired": has_same_seeds or pairs_only,
            "reference_seeds": int(pair[reference].count()),
        }
        if name in unchanged:
            row |= {"verdict": "no_change", "delta": 0.0, "low": 0.0, "high": 0.0, "paper_rule": None}
        # Two single runs take their noise from the other variants.
        elif (interval := measured[name]) and not _ignores_seeds(pair if pair.count().max() > 1 else table):
            delta = float(interval.delta)
            row |= verdict_of(delta, float(interval.margin), min_gain, is_too_costly=name in too_costly)
            row["paired"] = has_same_seeds and len(pair) > 1
            # Two points always lie on a line, so it takes three seeds to say anything.
            row["correlation"] = pair.corr(min_periods=3).iloc[0, 1]
            if row["verdict"] == "inconclusive":
                row["seeds_needed"] = seeds_needed(
                    distance=max(delta, min_gain - delta),
                    variance=float(interval.variance),
                    seeds=row["seeds"],
                    reference_seeds=row["reference_seeds"],
                    comparisons=len(measured),
                    rate=error_rate(looks[name]),
                )
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"seeds_needed": "Int64"})


def paper_rule(gain: float) -> str | None:
    """The paper's verdict, in which the higher mean wins. None for NaN."""
    # Accuracies often tie, and their difference is then a rounding error of either sign.
    gain = round(gain, 12)
    if gain > 0:
        return "keep"
    return "drop" if gain <= 0 else None


def verdict_of(delta: float, margin: float, min_gain: float, is_too_costly: bool) -> dict[str, Any]:
    """The columns that follow from a gain and its margin."""
    low, high = delta - margin, delta + margin
    if high < min_gain:
        verdict = "drop"
    elif low > 0:
        verdict = "too_costly" if is_too_costly else "keep"
    else:
        verdict = "inconclusive"
    return {"verdict": verdict, "delta": delta, "low": low, "high": high}


def _intervals_by_variant(
    table: "pd.DataFrame",
    references: Mapping[str, str],
    unchanged: Collection[str],
    looks: Mapping[str, int],
    pairs_only: bool,
) -> dict[str, "Interval | None"]:
    """The interval of each variant that changes the data."""
    from fineweb_ablate.verdicts.interval import Comparison, intervals, resolution_of

    same_as = {name: reference for name, reference in references.items() if name in unchanged}
    scores, row_of = _distinct_runs(table, same_as)
    comparisons = {
        name: Comparison(variant=row_of[name], reference=row_of[reference], look=looks[name])
        for name, reference in references.items()
        if name not in unchanged
    }
    if not comparisons:
        return {}
    computed = intervals(scores, list(comparisons.values()), resolution_of(scores), pairs_only)
    return dict(zip(comparisons, computed, strict=True))


def _are_identical(scores: "pd.Series", reference_scores: "pd.Series") -> bool:
    """Whether two or more runs are the reference's: under the same seeds, or all of them under other numbers."""
    gains = (scores - reference_scores).dropna()
    if len(gains):
        return len(gains) > 1 and not gains.any()
    return scores.count() > 1 and sorted(scores.dropna()) == sorted(reference_scores.dropna())


def _distinct_runs(table: "pd.DataFrame", same_as: Mapping[str, str]) -> tuple["np.ndarray", dict[str, int]]:
    """A row of scores for each distinct variant, and each variant's row.

    Variants with the same data share their runs, which count as evidence once.
    """
    import numpy as np

    columns = {name: table[name].to_numpy() for name in table}
    for name, reference in same_as.items():
        has_no_other_seed = table[name].dropna().index.isin(table[reference].dropna().index).all()
        if has_no_other_seed or sorted(table[name].dropna()) == sorted(table[reference].dropna()):
            columns[name] = columns[reference]
    distinct = {column.tobytes(): column for column in columns.values()}
    rows = {content: row for row, content in enumerate(distinct)}
    return np.array(list(distinct.values())), {name: rows[column.tobytes()] for name, column in columns.items()}


def _ignores_seeds(table: "pd.DataFrame") -> bool:
    """Whether each variant is one run repeated: their scores are finely measured, and no seed moves them."""
    from fineweb_ablate.verdicts.interval import resolution_of

    return bool((table.nunique() <= 1).all()) and resolution_of(table.to_numpy()) < FINE_RESOLUTION
