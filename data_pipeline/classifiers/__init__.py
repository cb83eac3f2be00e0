"""Learned filters: a teacher labels documents, a student learns the labels, and its score is a signal."""

from collections.abc import Sequence

import numpy as np

from data_pipeline import DataError


def label_weights(labels: Sequence[str], wanted: str | None, model: object) -> np.ndarray:
    """The weights that turn a model's probabilities for `labels` into one score.

    The score is the probability of the wanted label. With none wanted, it is the expected value of labels that are
    numbers. `model` only names the model in an error.
    """
    if wanted is None and all(label.isdecimal() for label in labels):
        return np.array(labels, float)
    if wanted not in labels:
        raise DataError(f"Name the label of {model} that counts as good (label). It has: {', '.join(labels[:20])}.")
    return np.array([label == wanted for label in labels], float)
