"""From scores to verdicts. docs/verdicts.md gives the method."""

import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

ERROR_RATE = 0.05
MOST_SEEDS_ADVISED = 100
COLUMNS = ["variant", "verdict", "delta", "low", "high", "against", "seeds", "correlation", "seeds_needed"]


def decide(
    scores: "pd.DataFrame",
    baseline: str,
    *,
    against: Mapping[str, str] | None = None,
    min_gain: float = 0.0,
    too_costly: Collection[str] = (),
    unchanged: Collection[str] | None = None,
) -> "pd.DataFrame":
    """Judge each variant, seed by seed, against the baseline or the variant that `against` names for it.

    `scores` has a row for each run: `variant`, `seed` and `score`, where higher is better. `too_costly` lists
    the variants that remove too much data. `unchanged` lists those whose data equals their reference's; by
    default, those whose scores do on two or more seeds. The result has a row for each variant but the baseline.
    """
    import pandas as pd

    table = _by_seed(scores)
    if baseline not in table and baseline not in (against or {}).values():
        raise ValueError(f"The baseline {baseline!r} has no scores. The variants are {list(table)}.")
    references = {name: baseline for name in table if name != baseline} | dict(against or {})
    table = table.reindex(columns=list(dict.fromkeys([*table, *references, *references.values()])))
    gains = {name: (table[name] - table[reference]).dropna() for name, reference in references.items()}
    if unchanged is None:
        unchanged = [name for name, gain in gains.items() if len(gain) > 1 and not gain.any()]
    comparisons = len(references.keys() - set(unchanged))
    pooled_variance, freedom = _pooled_variance(table)

    rows = []
    for name, gain in gains.items():
        delta, seeds = gain.mean(), len(gain)
        row = {
            "variant": name,
            "verdict": "inconclusive",
            "delta": delta,
            "against": references[name],
            "seeds": seeds,
        }
        if name in unchanged:
            row |= {"verdict": "no_change", "delta": 0.0, "low": 0.0, "high": 0.0}
        elif seeds > 1:
            # A difference of two runs has twice the variance of one.
            variance = max(gain.var(), 2 * pooled_variance)
            margin = _margin(variance, seeds, max(freedom, seeds - 1), comparisons)
            row |= {"low": delta - margin, "high": delta + margin}
            row["correlation"] = _correlation(table.loc[gain.index, [name, references[name]]])
            if delta + margin < min_gain:
                row["verdict"] = "drop"
            elif delta - margin > 0:
                row["verdict"] = "too_costly" if name in too_costly else "keep"
            else:
                row["seeds_needed"] = _seeds_needed(max(delta, min_gain - delta), variance, seeds, comparisons)
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"seeds_needed": "Int64"})


def _by_seed(scores: "pd.DataFrame") -> "pd.DataFrame":
    """A row for each seed and a column for each variant."""
    if missing := {"variant", "seed", "score"} - set(scores.columns):
        raise ValueError(f"scores lacks the columns {sorted(missing)}. It has {list(scores.columns)}.")
    runs = scores[["variant", "seed", "score"]].astype({"score": float})
    for problem, rows in (
        (
            "has a missing or infinite value",
            runs.isna().any(axis=1) | ~runs["score"].map(math.isfinite).astype(bool),
        ),
        ("appears more than once", runs.duplicated(["variant", "seed"])),
    ):
        if rows.any():
            run = runs[rows].iloc[0]
            raise ValueError(f"The run of {run['variant']!r} with seed {run['seed']} {problem}.")
    return runs.pivot(index="seed", columns="variant", values="score")[list(runs["variant"].unique())]


def _pooled_variance(table: "pd.DataFrame") -> tuple[float, int]:
    """The variance left once each variant and each seed has its own level, and its degrees of freedom."""
    import numpy as np

    # Two variants with the same data share their runs, which are evidence once.
    values = table.T.drop_duplicates().to_numpy()
    variants, seeds = np.nonzero(~np.isnan(values))
    design = np.hstack([np.eye(values.shape[0])[variants], np.eye(values.shape[1])[seeds]])
    levels, _, rank, _ = np.linalg.lstsq(design, values[variants, seeds])
    freedom = len(variants) - int(rank)
    return (float(np.sum((values[variants, seeds] - design @ levels) ** 2)) / freedom if freedom else 0.0), freedom


def _margin(variance: float, seeds: int, freedom: int, comparisons: int) -> float:
    from scipy.special import stdtrit

    return stdtrit(freedom, 1 - ERROR_RATE / 2 / comparisons) * math.sqrt(variance / seeds)


def _correlation(pair: "pd.DataFrame") -> float:
    """Two points always lie on a line, so it takes three seeds to say anything."""
    return pair.corr(min_periods=3).iloc[0, 1]


def _seeds_needed(distance: float, variance: float, seeds: int, comparisons: int) -> int | None:
    """The fewest seeds at which the same gain and noise would give a verdict."""
    more = range(seeds + 1, MOST_SEEDS_ADVISED + 1)
    return next((n for n in more if _margin(variance, n, comparisons * (n - 1), comparisons) < distance), None)
