"""Checks whether the gains of a factorial design add up.

Each suspicion is a further column for the fit, and gets a t-test. Three kinds share a 5% rate of false alarms:

    two filters interact      the product of their columns
    returns bend              the square of the fitted gain (Tukey's test)
    one run is an outlier     a column that marks that run
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fineweb_ablate.verdicts.interval import ERROR_RATE
from fineweb_ablate.verdicts.regression import TOLERANCE, Fit

KINDS = 3


class _Suspect(NamedTuple):
    column: int
    # Its coefficient, and the sum of squares that it takes out of the residuals.
    size: float
    explained: float


def lack_of_fit(
    fit: Fit, design: np.ndarray, filters: Sequence[str], runs: Sequence[str], least_variance: float = 0.0
) -> str | None:
    """A sentence on the clearest way in which the fit fails, or None if it does not seem to.

    `filters` names the design's columns, and `runs` its rows.
    """
    if fit.degrees_of_freedom < 2:
        return None
    found: list[tuple[float, str]] = []

    first, second = np.triu_indices(len(filters), 1)
    if pair := _clearest(fit, design[:, first] * design[:, second], least_variance):
        names = f"{filters[first[pair.column]]} and {filters[second[pair.column]]}"
        amount = f"{abs(pair.size):.3g} {'more' if pair.size > 0 else 'less'}"
        found.append((pair.explained, f"{names} together gain {amount} than their separate gains add up to."))

    gains = design @ np.nan_to_num(fit.effects)
    if gains.std() and (bend := _clearest(fit, (gains[:, None] / gains.std()) ** 2, least_variance)):
        amount = "more" if bend.size > 0 else "less"
        found.append((bend.explained, f"a filter gains {amount} the more the others have gained already."))

    if outlier := _clearest(fit, np.eye(len(runs)), least_variance):
        amount = f"{abs(outlier.size):.3g} {'better' if outlier.size > 0 else 'worse'}"
        found.append((outlier.explained, f"{runs[outlier.column]} is {amount} than the other runs predict."))

    if not found:
        return None
    # With two filters, a bend is their interaction. The first of equal explanations says more.
    most = max(explained for explained, _ in found)
    reason = next(reason for explained, reason in found if explained > most * (1 - TOLERANCE))
    return f"Lack of fit: {reason} The effects are still averages over the runs, but their sum is no safe forecast."


def _clearest(fit: Fit, columns: np.ndarray, least_variance: float) -> _Suspect | None:
    """The column that would improve the fit most, if that is more than chance would among so many."""
    new = fit.unexplained(columns.astype(float))
    squares = (new**2).sum(axis=0)
    is_testable = squares > TOLERANCE
    if not is_testable.any():
        return None
    sizes = fit.residuals @ new / np.where(is_testable, squares, np.inf)
    explained = sizes**2 * squares
    best = int(explained.argmax())
    degrees_of_freedom = fit.degrees_of_freedom - 1
    variance = max((fit.residuals @ fit.residuals - explained[best]) / degrees_of_freedom, least_variance)
    critical = stdtrit(degrees_of_freedom, ERROR_RATE / KINDS / is_testable.sum() / 2)
    if explained[best] <= critical**2 * variance:
        return None
    return _Suspect(column=best, size=float(sizes[best]), explained=float(explained[best]))
