"""A verdict for each variant.

numpy, pandas and scipy are imported where they are used, since every command and worker imports this module.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fineweb_ablate.verdicts.errors import ScoresError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from fineweb_ablate.verdicts.interval import Comparison, Interval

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
]
# Scores with this many decimals or more count as not rounded.
MOST_DECIMALS = 8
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
) -> "pd.DataFrame":
    """Judge each variant, seed by seed, against the baseline or the variant that `against` names for it.

    `scores` is a frame, or a CSV file's path, with a row for each run: `variant`, `seed` and `score`, where higher
    is better. With a `step` or `tokens` column it may have a row for each checkpoint. Runs that differ in a column
    such as `learning_rate` are refused, unless `allow_differences` names it.

    `min_gain` is the smallest worthwhile gain. `too_costly` lists the variants that remove too much data.
    `unchanged` lists those whose data equals their reference's; by default, those whose scores do on two or more
    seeds. `look` is 2 if you added seeds after seeing a result, 3 if you did so twice, and so on.

    The result has a row for each variant but the baseline. A mistake raises a UserError that is also a ValueError.
    """
    import pandas as pd

    from fineweb_ablate.verdicts.runs import by_seed
    from fineweb_ablate.verdicts.score_file import name_key, read_score_file

    if not isinstance(scores, pd.DataFrame):
        scores = read_score_file(Path(scores))
        baseline = next((name for name in scores["variant"] if name_key(name) == name_key(baseline)), baseline)
    table = by_seed(scores, allow_differences)
    against = against or {}
    if baseline not in table and baseline not in against.values():
        raise ScoresError(f"The baseline {baseline!r} has no scores. The variants are {list(table)}.")
    references = {name: baseline for name in table if name != baseline} | dict(against)
    # A variant whose runs are all missing gets a column of NaN.
    table = table.reindex(columns=list(dict.fromkeys([*table, *references, *references.values()])))
    if unchanged is None:
        unchanged = [name for name, reference in references.items() if _are_identical(table[name], table[reference])]
    looks = {name: look.get(name, 1) if isinstance(look, Mapping) else look for name in references}
    if min(looks.values(), default=1) < 1:
        raise ScoresError("look counts from 1.")

    measured = _intervals_by_variant(table, references, unchanged, looks)
    rows = []
    for name, reference in references.items():
        pair = table[[name, reference]]
        gains = (table[name] - table[reference]).dropna()
        row: dict[str, Any] = {
            "variant": name,
            "verdict": "inconclusive",
            "delta": gains.mean(),
            "against": reference,
            "seeds": len(gains),
            "paper_rule": paper_rule(gains.mean()),
            "missing_seeds": [seed for seed in table.index.tolist() if seed not in gains.index],
            "look": looks[name],
        }
        if name in unchanged:
            row |= {"verdict": "no_change", "delta": 0.0, "low": 0.0, "high": 0.0, "paper_rule": None}
        else:
            comparison, interval = measured[name]
            if interval and not _ignores_seeds(pair.dropna()):
                # Two points always lie on a line, so it takes three seeds to say anything.
                row["correlation"] = pair.corr(min_periods=3).iloc[0, 1]
                row |= _verdict(
                    gains,
                    interval,
                    comparison,
                    comparisons=len(measured),
                    min_gain=min_gain,
                    is_too_costly=name in too_costly,
                )
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"seeds_needed": "Int64"})


def paper_rule(gain: float) -> str | None:
    """The paper's verdict, in which the higher mean wins. None for NaN."""
    if gain > 0:
        return "keep"
    return "drop" if gain <= 0 else None


def _verdict(
    gains: "pd.Series",
    interval: "Interval",
    comparison: "Comparison",
    *,
    comparisons: int,
    min_gain: float,
    is_too_costly: bool,
) -> dict[str, Any]:
    """The columns that follow from an interval: its ends, and a verdict or the seeds that one would take."""
    from fineweb_ablate.verdicts.interval import seeds_needed

    delta = gains.mean()
    ends = {"low": delta - float(interval.margin), "high": delta + float(interval.margin)}
    if ends["high"] < min_gain:
        return ends | {"verdict": "drop"}
    if ends["low"] > 0:
        return ends | {"verdict": "too_costly" if is_too_costly else "keep"}
    needed = seeds_needed(
        distance=max(delta, min_gain - delta),
        variance=float(interval.variance),
        seeds=len(gains),
        comparisons=comparisons,
        rate=comparison.error_rate,
    )
    return ends | {"seeds_needed": needed}


def _intervals_by_variant(
    table: "pd.DataFrame", references: Mapping[str, str], unchanged: Collection[str], looks: Mapping[str, int]
) -> dict[str, tuple["Comparison", "Interval | None"]]:
    """The comparison and the interval of each variant that changes the data."""
    from fineweb_ablate.verdicts.interval import Comparison, intervals

    same_as = {name: reference for name, reference in references.items() if name in unchanged}
    scores, row_of = _distinct_runs(table, same_as)
    comparisons = {
        name: Comparison(variant=row_of[name], reference=row_of[reference], look=looks[name])
        for name, reference in references.items()
        if name not in unchanged
    }
    if not comparisons:
        return {}
    computed = intervals(scores, list(comparisons.values()), _resolution(scores))
    return {name: (comparisons[name], interval) for name, interval in zip(comparisons, computed, strict=True)}


def _are_identical(scores: "pd.Series", reference_scores: "pd.Series") -> bool:
    gains = (scores - reference_scores).dropna()
    return len(gains) > 1 and not gains.any()


def _distinct_runs(table: "pd.DataFrame", same_as: Mapping[str, str]) -> tuple["np.ndarray", dict[str, int]]:
    """A row of scores for each distinct variant, and each variant's row.

    Variants with the same data share their runs, which count as evidence once.
    """
    import numpy as np

    columns = {name: table[name].to_numpy() for name in table}
    for name, reference in same_as.items():
        has_no_other_seed = table[name].dropna().index.isin(table[reference].dropna().index).all()
        if has_no_other_seed:
            columns[name] = columns[reference]
    distinct = {column.tobytes(): column for column in columns.values()}
    rows = {content: row for row, content in enumerate(distinct)}
    return np.array(list(distinct.values())), {name: rows[column.tobytes()] for name, column in columns.items()}


def _ignores_seeds(pair: "pd.DataFrame") -> bool:
    """Whether both variants are one run repeated: their scores are finely measured, and no seed moves them."""
    return bool((pair.nunique() == 1).all()) and _resolution(pair.to_numpy()) < FINE_RESOLUTION


def _resolution(scores: "np.ndarray") -> float:
    """The step that the scores were rounded to, such as 0.1 for 42.2 and 43, or 0 if they were not rounded."""
    import numpy as np

    for decimals in range(MOST_DECIMALS):
        if np.allclose(scores, scores.round(decimals), rtol=1e-12, atol=0, equal_nan=True):
            return 10.0**-decimals
    return 0.0
