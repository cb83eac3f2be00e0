"""The statistics that tell a bad corpus from a good one, and the thresholds that they suggest.

Half of each corpus chooses a threshold for each signal, and the other half tests it. A threshold is confirmed if, on
that other half, it removes far more bad documents than good ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_pipeline.masks import Bounds

# Removing a good document costs as much as removing two bad ones gains.
GOOD_WEIGHT = 2
# The chance that any signal at all is confirmed between two corpora that are alike.
ERROR_RATE = 0.01
# The share of bad documents that a threshold removes must exceed the share of good ones by this much.
SMALLEST_EXCESS = 0.02
CHOOSING_HALF = slice(0, None, 2)
TESTING_HALF = slice(1, None, 2)


class Statistic(NamedTuple):
    """How well one signal tells the corpora apart.

    `bounds` is None if no threshold gains anything. `bad_removed` and `good_removed` are shares of the testing half.
    `copy_of` names a better signal that removes much the same documents.
    """

    signal: str
    distance: float
    bounds: Bounds | None
    bad_removed: float | None
    good_removed: float | None
    is_confirmed: bool
    copy_of: str | None = None


class _Kept(NamedTuple):
    """Which documents of each corpus a rule keeps."""

    good: np.ndarray
    bad: np.ndarray


class _Cut(NamedTuple):
    gain: float
    threshold: float


def compare(names: Sequence[str], good: np.ndarray, bad: np.ndarray) -> list[Statistic]:
    """A statistic for each signal, with the most distant first.

    The arrays have a column for each name, and a row for each document, in a random order.
    """
    statistics: dict[str, Statistic] = {}
    confirmed: dict[str, _Kept] = {}
    for column, name in enumerate(names):
        statistic = _statistic(name, good[:, column], bad[:, column], tests=len(names))
        statistics[name] = statistic
        if statistic.bounds and statistic.is_confirmed:
            confirmed[name] = _Kept(statistic.bounds.allow(good[:, column]), statistic.bounds.allow(bad[:, column]))

    originals: list[str] = []
    for name in sorted(confirmed, key=lambda name: -_worth(confirmed[name])):
        for original in originals:
            if _is_near_copy(confirmed[name], better=confirmed[original], tests=len(names)):
                statistics[name] = statistics[name]._replace(copy_of=original)
                break
        else:
            originals.append(name)
    return sorted(statistics.values(), key=lambda statistic: -statistic.distance)


def distance(good: np.ndarray, bad: np.ndarray) -> float:
    """How far apart two samples are: 0 if they are alike, and 1 if they do not overlap.

    It is the Wasserstein distance between their ranks in both together, so no rescaling of a signal changes it.
    """
    from scipy.stats import rankdata, wasserstein_distance

    ranks = rankdata(np.concatenate([good, bad]))
    return 2 * float(wasserstein_distance(ranks[: len(good)], ranks[len(good) :])) / len(ranks)


def _worth(kept: _Kept) -> float:
    """The share of bad documents that a rule removes, less the weighted share of good ones.

    The loss of good documents is taken two standard errors high, so that of two about equal rules the cleaner wins.
    """
    loss = 1 - kept.good.mean() + 2 * kept.good.std() / len(kept.good) ** 0.5
    return float(1 - kept.bad.mean() - GOOD_WEIGHT * loss)


def _is_near_copy(kept: _Kept, better: _Kept, tests: int) -> bool:
    """Whether a better rule removes most of this rule's bad documents, and leaves it too little to tell apart."""
    missed_by_better = better.bad[~kept.bad].mean()
    after_better = _Kept(
        good=kept.good[TESTING_HALF][better.good[TESTING_HALF]],
        bad=kept.bad[TESTING_HALF][better.bad[TESTING_HALF]],
    )
    return missed_by_better < 0.5 and not _separates(after_better, tests)


def _separates(kept: _Kept, tests: int) -> bool:
    """Whether a rule removes far more bad documents than good, by Fisher's exact test with Bonferroni's correction."""
    from scipy.stats import fisher_exact

    # Each has the removed documents, then the kept ones.
    bad_counts = np.bincount(kept.bad, minlength=2)
    good_counts = np.bincount(kept.good, minlength=2)
    bad_removed = bad_counts[0] / max(1, bad_counts.sum())
    good_removed = good_counts[0] / max(1, good_counts.sum())
    if bad_removed < max(GOOD_WEIGHT * good_removed, good_removed + SMALLEST_EXCESS):
        return False
    return bool(fisher_exact([bad_counts, good_counts], alternative="greater").pvalue < ERROR_RATE / tests)


def _statistic(name: str, good: np.ndarray, bad: np.ndarray, tests: int) -> Statistic:
    bounds = _best_bounds(good[CHOOSING_HALF], bad[CHOOSING_HALF])
    if bounds is None:
        return Statistic(
            name, distance(good, bad), bounds=None, bad_removed=None, good_removed=None, is_confirmed=False
        )
    kept = _Kept(bounds.allow(good[TESTING_HALF]), bounds.allow(bad[TESTING_HALF]))
    return Statistic(
        signal=name,
        distance=distance(good, bad),
        bounds=bounds,
        bad_removed=float(1 - kept.bad.mean()),
        good_removed=float(1 - kept.good.mean()),
        is_confirmed=_separates(kept, tests),
    )


def _best_bounds(good: np.ndarray, bad: np.ndarray) -> Bounds | None:
    """The upper or the lower limit, whichever gains more. None if neither gains anything."""
    upper = _best_cut(good, bad)
    lower = _best_cut(-good, -bad)
    if max(upper.gain, lower.gain) <= 0:
        return None
    if upper.gain >= lower.gain:
        return Bounds(max=upper.threshold)
    # Unlike negation, subtraction never gives -0.0.
    return Bounds(min=0.0 - lower.threshold)


def _best_cut(good: np.ndarray, bad: np.ndarray) -> _Cut:
    """The upper limit that gains most. It stands where bad documents become twice as dense as good ones."""
    values = np.unique(np.concatenate([good, bad]))
    gains = _share_above(bad, values) - GOOD_WEIGHT * _share_above(good, values)
    best = int(gains.argmax())
    next_value = values[min(best + 1, len(values) - 1)]
    return _Cut(gain=float(gains[best]), threshold=_round_number_between(values[best], next_value))


def _share_above(sample: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return 1 - np.sort(sample).searchsorted(thresholds, "right") / len(sample)


def _round_number_between(low: float, high: float) -> float:
    """The middle of `low` and `high`, with as few digits as keep it from `low` up to `high`."""
    for digits in range(2, 17):
        middle = float(f"{(low + high) / 2:.{digits}g}")
        if low <= middle < high:
            return middle
    return float(low)
