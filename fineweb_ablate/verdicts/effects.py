"""A verdict for each filter of a factorial design.

Say that eight filters were tried in 32 runs, each filter in 16 of them, and that the fit leaves a standard deviation
of 0.2. An effect is then a difference between two means of 16 runs, so its standard error is

    0.2 * sqrt(1/16 + 1/16) = 0.071

The fit has 32 - 9 = 23 degrees of freedom, on which the largest of eight |t| values passes 2.98 one time in twenty. So
each margin is 0.21, and a filter that gains more than that is kept.

numpy, pandas and scipy are imported where they are used, since every command and worker imports this module.
"""

import math
import os
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fineweb_ablate.verdicts.decide import (
    COLUMNS,
    FINE_RESOLUTION,
    check_min_gain,
    known_name,
    listed,
    look_of_each,
    paper_rule,
    verdict_of,
)

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from fineweb_ablate.verdicts.regression import Fit


class Effects(NamedTuple):
    # A row for each filter, with `decide`'s columns.
    verdicts: "pd.DataFrame"
    # What a reader must know before acting on them.
    warnings: list[str]


def effects(
    runs: "pd.DataFrame | str | os.PathLike[str]",
    *,
    min_gain: float = 0.0,
    too_costly: Collection[str] = (),
    look: int | Mapping[str, int] = 1,
    allow_differences: Collection[str] = (),
) -> "pd.DataFrame":
    """Judge each filter of a factorial design, in which every run has some of the filters.

    `runs` is a frame, or a CSV file's path, with a row for each run: a column `with_NAME` of 0 or 1 for each filter,
    and `score`, where higher is better, or else `bits_per_byte` or `val_loss`, where lower is. Give each run a seed of
    its own. A `seed` column is optional, and the other columns and options are as for `decide`.

    The result has `decide`'s columns and a row for each filter, whose `variant` is NAME. `delta` is its mean gain over
    the states that the other filters have in the runs. `seeds` counts the runs with it, and `reference_seeds` those
    without. A warning tells if the gains do not add up, or if the runs cannot measure a filter.
    """
    import pandas as pd

    from fineweb_ablate.verdicts.design_file import read_design_file, read_design_frame

    check_min_gain(min_gain)
    allowed = listed(allow_differences)
    read = read_design_frame(runs, allowed) if isinstance(runs, pd.DataFrame) else read_design_file(Path(runs), allowed)
    too_costly = [known_name(name, read.filters, kind="filter", where="too_costly") for name in listed(too_costly)]
    if isinstance(look, Mapping):
        look = {known_name(name, read.filters, kind="filter", where="look"): number for name, number in look.items()}

    judged = judge_effects(
        read.design,
        read.scores,
        filters=read.filters,
        labels=read.labels,
        seeds=read.seeds,
        min_gain=min_gain,
        too_costly=too_costly,
        look=look,
    )
    if read.left_out:
        warnings.warn(f"These runs are left out: {'; '.join(read.left_out)}.", stacklevel=2)
    if read.like_filters:
        warnings.warn(
            f"These columns of 0 and 1 are ignored, as they are not named with_NAME: {', '.join(read.like_filters)}.",
            stacklevel=2,
        )
    for warning in judged.warnings:
        warnings.warn(warning, stacklevel=2)
    return judged.verdicts


def judge_effects(
    design: "np.ndarray",
    scores: "np.ndarray",
    *,
    filters: Sequence[str],
    labels: Sequence[str],
    seeds: Sequence[Hashable] | None = None,
    min_gain: float = 0.0,
    too_costly: Collection[str] = (),
    look: int | Mapping[str, int] = 1,
) -> Effects:
    """What `effects` does once it has checked its input. `labels` names the runs, and a higher score is better."""
    import numpy as np
    import pandas as pd

    from fineweb_ablate.verdicts.interval import critical_value, error_rate, resolution_of
    from fineweb_ablate.verdicts.lack_of_fit import lack_of_fit
    from fineweb_ablate.verdicts.regression import TOLERANCE, Fit

    looks = look_of_each(filters, look)
    fit = Fit(design, scores, _blocks(seeds))
    resolution = resolution_of(scores)
    # Rounding hides any noise below its own.
    least_variance = resolution**2 / 12
    errors = np.maximum(fit.errors(least_variance), fit.robust_errors())
    is_exact = math.sqrt(fit.variance) <= TOLERANCE * np.abs(scores).max() and resolution < FINE_RESOLUTION
    shows_noise = fit.degrees_of_freedom > 0 and not is_exact
    comparisons = int(fit.is_estimable.sum())

    rows = []
    for name, delta, error, runs_with in zip(filters, fit.effects, errors, design.sum(axis=0), strict=True):
        row: dict[str, Any] = {
            "variant": name,
            "verdict": "inconclusive",
            "delta": delta,
            "against": f"without {name}",
            "seeds": int(runs_with),
            "paper_rule": paper_rule(delta),
            "missing_seeds": [],
            "look": looks[name],
            "paired": False,
            "reference_seeds": len(scores) - int(runs_with),
        }
        if shows_noise and not math.isnan(delta):
            rate = error_rate(looks[name])
            margin = critical_value(rate, comparisons, fit.degrees_of_freedom, 0.0) * error
            row |= verdict_of(delta, margin, min_gain, is_too_costly=name in too_costly)
            if row["verdict"] == "inconclusive":
                times = _times_the_runs(max(delta, min_gain - delta) / error, fit, comparisons, rate)
                row["seeds_needed"] = times and math.ceil(times * runs_with)
        rows.append(row)

    cautions = _on_what_cannot_be_measured(fit, design, filters, is_exact)
    if seeds is not None and len(seeds) > 1 and len(set(seeds)) == 1:
        cautions.append("All runs have one seed, so the verdicts hold for that seed only. Give each run its own.")
    if shows_noise and (misfit := lack_of_fit(fit, design, filters, labels, max(least_variance, TOLERANCE**2))):
        cautions.append(misfit)
    return Effects(pd.DataFrame(rows, columns=COLUMNS).astype({"seeds_needed": "Int64"}), cautions)


def _blocks(seeds: Sequence[Hashable] | None) -> "np.ndarray | None":
    """Runs that share a seed share its luck, so the fit gives them a level. A seed of one run is part of its noise."""
    import numpy as np

    if seeds is None:
        return None
    shared = [seed for seed, count in Counter(seeds).items() if count > 1]
    return np.array([shared.index(seed) if seed in shared else -1 for seed in seeds])


def _times_the_runs(distance: float, fit: "Fit", comparisons: int, rate: float) -> float | None:
    """About how many times the runs would give a verdict at the next look, or None if that is too many.

    `distance` is the margin that would give one, in today's standard errors.
    """
    import numpy as np
    from scipy.special import stdtrit

    from fineweb_ablate.verdicts.interval import MOST_SEEDS_ADVISED

    runs = len(fit.residuals)
    totals = np.arange(runs + 1, max(2 * MOST_SEEDS_ADVISED, 4 * runs) + 1, 2)
    margins = -stdtrit(fit.degrees_of_freedom + totals - runs, rate / 4 / comparisons) * np.sqrt(runs / totals)
    return next((total / runs for total in totals[margins < distance]), None)


def _on_what_cannot_be_measured(fit: "Fit", design: "np.ndarray", filters: Sequence[str], is_exact: bool) -> list[str]:
    cautions = []
    is_constant = design.min(axis=0) == design.max(axis=0)
    if constant := [name for name, is_so in zip(filters, is_constant, strict=True) if is_so]:
        cautions.append(f"No effect is measured for a filter that is in every run or in none: {', '.join(constant)}.")
    if confounded := [name for name, is_so in zip(filters, ~fit.is_estimable & ~is_constant, strict=True) if is_so]:
        cautions.append(
            f"These filters vary only together with others, or with the seed, so their effects cannot be told apart: "
            f"{', '.join(confounded)}. Add runs with other combinations."
        )
    if not fit.degrees_of_freedom or len(design) <= len(filters):
        cautions.append(f"{len(design)} runs are too few to measure the noise as well as {len(filters)} effects.")
    elif is_exact:
        cautions.append("The scores show no noise at all, so there is nothing to judge a gain by.")
    return cautions
