"""Chooses the seeds of the next round, for `experiment.seeds=auto`.

Say that the budget is 30 runs:

    round   base   a            b            runs
    1       3      3, keep      3, open       9
    2       6      3, keep      6, open      15
    3       12     3, keep      12, drop     27

Each round is an ordinary look, and looks halve the error rate. So seeds double, which keeps the looks few, and they
double whatever the scores are, so that the looks' error rates simply add up. That `base` gains seeds costs `a` no
look, since its verdict was already decided: see results/looks.py.
"""

import math
from collections.abc import Mapping
from typing import Any

# Two seeds say so little of the noise that a look at them would be wasted.
FIRST_SEEDS = 3
GROWTH = 2
# Later looks are expected, so the first already has a second look's error rate. All then spend less than one alone.
LOOKS_RESERVED = 1


def more_seeds(verdicts: Mapping[str, Mapping[str, Any]], seeds: Mapping[str, int], budget: int) -> dict[str, int]:
    """How many seeds each variant is to have after the next round. Equal to `seeds` if there is none.

    `verdicts` has each variant's row, `seeds` the count that each variant has now, the baseline too, and `budget` is
    the most runs in all. If that does not cover every open verdict, those nearest to being settled come first.
    """
    counts = dict(seeds)
    open_variants = [name for name, row in verdicts.items() if _can_use_more_seeds(row, seeds[name])]
    for name in sorted(open_variants, key=lambda name: (verdicts[name]["seeds_needed"] or math.inf, name)):
        sides = (name, verdicts[name]["against"])
        for target in range(math.ceil(GROWTH * seeds[name]), seeds[name], -1):
            raised = counts | {side: max(counts[side], target) for side in sides}
            if sum(raised.values()) <= budget:
                counts = raised
                break
    return counts


def _can_use_more_seeds(row: Mapping[str, Any], seeds: int) -> bool:
    """Several seeds that gave no interval have failed, or have not moved the score. More would do the same."""
    return row["verdict"] == "inconclusive" and (row["low"] is not None or seeds < 2)
