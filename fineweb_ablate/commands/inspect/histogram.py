"""Bins that give a signal's exact counts at each of the thresholds that a slider offers.

A value that equals a point has a bin of its own, so that `min` and `above` both count exactly. With the points 10, 20:

    bin      0        1      2             3      4
    values   x < 10   10     10 < x < 20   20     20 < x
"""

import numpy as np

from data_pipeline.masks import Bounds

# About how many points a grid has.
STEPS = 40
# The share of the values at each end that the grid need not cover.
OUTLIERS = 0.005
# Past this ratio of the largest value to the median, the steps grow by a factor.
LONG_TAIL = 12
SIDES = ("min", "above", "max", "below")


def thresholds_of(bounds: Bounds) -> dict[str, float]:
    """The finite thresholds, by their side."""
    values = {side: getattr(bounds, side) for side in SIDES}
    return {side: value for side, value in values.items() if value is not None and np.isfinite(value)}


def grid(values: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Round numbers over nearly all the values, with the rule's thresholds among them."""
    required = list(thresholds_of(bounds).values())
    if bounds.or_zero:
        required.append(0.0)
    values = values[np.isfinite(values)]
    if not len(values):
        return np.unique([0.0, *required])

    low, median, high = np.quantile(values, [OUTLIERS, 0.5, 1 - OUTLIERS], method="nearest")
    if low >= high:
        low, high = values.min(), values.max()
    has_long_tail = low >= 0 and high > LONG_TAIL * median > 0
    points = _geometric_points(max(low, median / 100), high) if has_long_tail else _even_points(low, high)
    if (values == values.round()).all():
        points = points.round()
    # Adding zero turns -0.0 into 0.0.
    return np.unique([*points, *required]) + 0.0


def _geometric_points(low: float, high: float) -> np.ndarray:
    return _to_significant_digits(np.geomspace(low, high, STEPS), 2)


def _even_points(low: float, high: float) -> np.ndarray:
    """Multiples of a step that is 1, 2 or 5 times a power of ten."""
    smallest_step = (high - low) / STEPS or 1
    power = 10 ** np.floor(np.log10(smallest_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= smallest_step)
    multiples = np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step
    # So that 3 x 0.1 is 0.3.
    return _to_significant_digits(multiples, 12)


def _to_significant_digits(points: np.ndarray, digits: int) -> np.ndarray:
    return np.array([float(f"{point:.{digits}g}") for point in points])


def bins_of(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    points_below = points.searchsorted(values)
    is_on_a_point = points.take(points_below, mode="clip") == values
    return 2 * points_below + is_on_a_point


def value_in_each_bin(points: np.ndarray) -> np.ndarray:
    edges = np.array([points[0] - 1, *points, points[-1] + 1])
    values = np.empty(2 * len(points) + 1)
    values[0::2] = (edges[:-1] + edges[1:]) / 2
    values[1::2] = points
    return values
