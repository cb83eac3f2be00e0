"""How well a classifier's scores agree with labels, beside what no classifier at all achieves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from data_pipeline.classifiers.labels import Labelled


def rounded(scores: Sequence[float] | np.ndarray, top: int) -> np.ndarray:
    """Whole scores from 0 to `top`. A half goes up, so that "3 or more" is the raw cut `min: 2.5`."""
    return np.clip(np.floor(np.add(scores, 0.5)), 0, top).astype(int)


def agreement(labelled: Labelled, scores: np.ndarray, threshold: int, top: int) -> dict[str, Any]:
    """F1, precision, recall, Spearman's correlation and a confusion matrix, of `scores` against the labels.

    A document is good from `threshold` on. The baseline keeps every document, and ranks them by length.
    """
    truth = rounded(labelled.scores, top)
    predicted = rounded(scores, top)
    is_good = truth >= threshold
    confusion = np.zeros((top + 1, top + 1), int)
    np.add.at(confusion, (truth, predicted), 1)

    def figures(is_kept: np.ndarray, ranking: Any) -> dict[str, float | None]:
        hits = int((is_kept & is_good).sum())
        kept = int(is_kept.sum())
        good = int(is_good.sum())
        return {
            "f1": 2 * hits / (kept + good) if good else None,
            "precision": hits / kept if kept else None,
            "recall": hits / good if good else None,
            "spearman": _spearman(labelled.scores, ranking),
        }

    return {
        "documents": len(truth),
        "threshold": threshold,
        **figures(is_kept=predicted >= threshold, ranking=scores),
        "baseline": figures(is_kept=np.ones_like(is_good), ranking=list(map(len, labelled.texts))),
        "confusion": confusion.tolist(),
    }


def _spearman(labels: Any, ranking: Any) -> float | None:
    """Spearman's correlation, or None where either side is constant."""
    from scipy.stats import spearmanr

    if not (np.ptp(labels) and np.ptp(ranking)):
        return None
    return float(spearmanr(labels, ranking).statistic)
