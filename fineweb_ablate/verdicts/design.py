"""Lays out a factorial design: which filters each run has.

A design has a row for each run and a column for each filter. With three filters and four runs:

    a  b  c
    0  0  0
    1  1  0       Each filter is in half of the runs, and in half of those that have any other.
    1  0  1       So all four runs measure each effect, and no effect leaks into another.
    0  1  1

Such exact designs exist only for some sizes, and not when some combinations cannot be trained. So the design is
searched for: one run at a time is changed while that raises the determinant of the information matrix (D-optimality).
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

import numpy as np
from scipy.special import nctdtr

from fineweb_ablate.verdicts.interval import ERROR_RATE, critical_value

# What a design is sized for: a gain of this many standard deviations of a run is kept with this probability.
GAIN_SOUGHT = 1.5
POWER_SOUGHT = 0.8
# The search stops once it has weighed about this many changes to a run.
EFFORT = 500_000
MOST_RESTARTS = 100
MOST_PASSES = 20
# Keeps the information matrix invertible while the design is still poor.
RIDGE = 1e-3
# How much it counts against a design that an effect could be mistaken for the interaction of two other filters.
ALIASING_WEIGHT = 0.5

# Takes a run's row, and tells whether that combination can be trained.
IsAllowed = Callable[[np.ndarray], bool]


def lay_out(
    runs: int,
    rivals: np.ndarray,
    *,
    is_allowed: IsAllowed | None = None,
    runs_per_seed: int | None = None,
    known: np.ndarray | None = None,
    first_rows: np.ndarray | None = None,
    effort: int = EFFORT,
) -> np.ndarray:
    """A design, as booleans. The same arguments always give the same one.

    `rivals` is a symmetric matrix that is true for two filters that no run may have together. With `runs_per_seed`,
    each such block of rows is to share a seed, and the filters are balanced within it. `known` is the `information`
    of earlier runs, whose gaps the new ones then fill. `first_rows` are among the runs, and stay as they are.
    """
    filters = len(rivals)
    blocks = np.arange(runs) // (runs_per_seed or runs)
    design = np.zeros((runs, filters), bool)
    free_rows = np.arange(0 if first_rows is None else len(first_rows), runs)
    if first_rows is not None:
        design[: len(first_rows)] = first_rows
    search = _Exchange(rivals, is_allowed, blocks, np.zeros((filters, filters)) if known is None else known)
    best = search.improved(search.with_random_rows(design, free_rows), free_rows)
    # An exchange stops at a local optimum. Starting a few rows afresh gets it out of one.
    for _ in range(MOST_RESTARTS):
        if search.changes_weighed >= effort or search.is_orthogonal(best):
            break
        rows = search.random.permutation(free_rows)[: max(2, runs // 8)]
        best = max(best, search.improved(search.with_random_rows(best, rows), free_rows), key=search.worth)
    return best


def as_matrix(names: Sequence[str], rivals: Mapping[str, Collection[str]]) -> np.ndarray:
    """`rivals`, which has each filter's by name, in the form that `lay_out` takes."""
    matrix = np.array([[other in rivals.get(name, ()) for other in names] for name in names])
    return matrix | matrix.T


def information(design: np.ndarray, blocks: np.ndarray | None = None) -> np.ndarray:
    """What the runs tell of the effects: its inverse is their covariance, in units of a run's variance."""
    blocks = np.zeros(len(design)) if blocks is None else blocks
    centred = design.astype(float)
    for block in np.unique(blocks):
        centred[blocks == block] -= centred[blocks == block].mean(axis=0)
    return centred.T @ centred


def power(variances: np.ndarray, runs: int, gain: float = GAIN_SOUGHT) -> np.ndarray:
    """For each filter, the chance that such a gain is kept. Its effect's variance is in units of a run's."""
    degrees_of_freedom = runs - len(variances) - 1
    critical = critical_value(ERROR_RATE, len(variances), degrees_of_freedom, 0.0)
    # The distribution function fails far in its lower tail, where it is 0.
    return 1 - np.nan_to_num(nctdtr(degrees_of_freedom, gain / np.sqrt(variances), critical))


def fewest_runs(filters: int) -> int:
    """One for each effect, one for the mean, and one for the noise."""
    return filters + 2


def runs_needed(rivals: np.ndarray, is_allowed: IsAllowed | None = None, most: int = 1000) -> int:
    """The runs, in fours, with which the average filter has `POWER_SOUGHT`. Rivals take more, as they share runs."""
    filters = len(rivals)
    # Variances fall as 1 / runs, so one rough design tells those of every size.
    pilot_runs = 8 * filters
    pilot = lay_out(pilot_runs, rivals, is_allowed=is_allowed, effort=0)
    variances = np.linalg.inv(information(pilot) + RIDGE * np.eye(filters)).diagonal() * pilot_runs
    runs = 4 * math.ceil(fewest_runs(filters) / 4)
    while runs < most and power(variances / runs, runs).mean() < POWER_SOUGHT:
        runs += 4
    return runs


class _Exchange:
    """The search. It codes a filter as -1 or 1, and gives each block a column of its own."""

    def __init__(self, rivals: np.ndarray, is_allowed: IsAllowed | None, blocks: np.ndarray, known: np.ndarray) -> None:
        self.rivals = (rivals & ~np.eye(len(rivals), dtype=bool)).astype(float)
        self.is_allowed = is_allowed or (lambda row: True)
        self.block_columns = np.eye(blocks.max() + 1)[blocks]
        self.filters = len(rivals)
        self.prior = RIDGE * np.eye(self.filters + self.block_columns.shape[1])
        self.prior[: self.filters, : self.filters] += 4 * known
        # Unlike numpy's newer generators, this one gives the same numbers in every version.
        self.random = np.random.RandomState(0)
        self.changes_weighed = 0
        self.aliasing_weight = ALIASING_WEIGHT / self.filters / len(blocks) ** 2

    def with_random_rows(self, design: np.ndarray, rows: np.ndarray) -> np.ndarray:
        design = design.copy()
        for index in rows:
            row = design[index]
            row[:] = False
            for column in self.random.permutation(self.filters)[: (self.filters + self.random.randint(2)) // 2]:
                row[column] = True
                row[column] = not self.rivals[column] @ row and self.is_allowed(row)
        return design

    def improved(self, design: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Change these rows until none can be bettered."""
        for _ in range(MOST_PASSES):
            changes = [self._improve_row(design, index) for index in rows]
            if not any(changes):
                break
        return design

    def worth(self, design: np.ndarray) -> float:
        signs = 2.0 * design - 1
        terms = np.hstack([signs, self.block_columns])
        # This is the sum, over all triples of filters, of their product's squared sum.
        aliasing = ((signs @ signs.T) ** 3).sum() / 6
        return round(np.linalg.slogdet(terms.T @ terms + self.prior)[1] - self.aliasing_weight * aliasing, 8)

    def is_orthogonal(self, design: np.ndarray) -> bool:
        ideal = len(design) / 4 * np.eye(self.filters)
        return np.allclose(information(design, self.block_columns.argmax(axis=1)), ideal)

    def _improve_row(self, design: np.ndarray, index: int) -> bool:
        """Switch the one or two filters of this run that raise `worth` most, if any do."""
        others = np.hstack([2.0 * design - 1, self.block_columns])
        others[index] = 0
        covariance = np.linalg.inv(others.T @ others + self.prior)

        options = design[index] ^ _switches(self.filters)
        self.changes_weighed += len(options)
        options = options[~(options @ self.rivals * options).any(axis=1)]
        signs = 2.0 * options - 1
        terms = np.hstack([signs, np.tile(self.block_columns[index], (len(options), 1))])
        # A row multiplies the determinant by one plus its leverage.
        worths = np.log1p((terms @ covariance * terms).sum(axis=1))
        agreements = signs @ others[:, : self.filters].T
        worths -= self.aliasing_weight * (agreements * agreements * agreements).sum(axis=1) / 3

        # The first option is the row as it is. Rounding keeps one machine's last digits from breaking a tie.
        gains = (worths - worths[0]).round(6)
        for option in np.argsort(-gains, kind="stable")[: (gains > 0).sum()]:
            if self.is_allowed(options[option]):
                design[index] = options[option]
                return True
        return False


@cache
def _switches(filters: int) -> np.ndarray:
    """Rows that mark no filter, each one, and each two."""
    single = np.eye(filters, dtype=bool)
    first, second = np.triu_indices(filters, 1)
    return np.vstack([np.zeros(filters, bool), single, single[first] | single[second]])
