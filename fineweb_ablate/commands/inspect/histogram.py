"""A signal's exact counts at each of the thresholds that a slider offers."""

import numpy as np

from data_pipeline.select import Bounds

STEPS = 40
OUTLIERS = 0.005
# Past this ratio of the largest value to the median, the steps grow by a factor.
LONG_TAIL = 12
SIDES = ("min", "above", "max", "below")


def thresholds_of(bounds: Bounds) -> dict[str, float]:
    return {side: value for side in SIDES if (value := getattr(bounds, side)) is not None and np.isfinite(value)}


def grid(values: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Round numbers over nearly all the values, with the rule's own thresholds among them."""
    own = np.array([*thresholds_of(bounds).values(), *[0.0] * bounds.or_zero])
    values = values[np.isfinite(values)]
    if not len(values):
        return np.unique([0.0, *own])
    low, middle, high = np.quantile(values, [OUTLIERS, 0.5, 1 - OUTLIERS], method="nearest")
    low, high = (low, high) if low < high else (values.min(), values.max())
    if low >= 0 and high > LONG_TAIL * middle > 0:
        points = np.array([float(f"{point:.2g}") for point in np.geomspace(max(low, middle / 100), high, STEPS)])
    else:
        power = 10 ** np.floor(np.log10(rough := (high - low) / STEPS or 1))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        points = np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step
        points = np.array([float(f"{point:.12g}") for point in points])
    return np.unique([*(points.round() if (values == values.round()).all() else points), *own]) + 0.0


def bins_of(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Odd bins hold the values equal to a point, and even ones those between two, or beyond all."""
    below = points.searchsorted(values)
    return 2 * below + (points.take(below, mode="clip") == values)
