"""Least squares for a factorial design: score = the seed's level + the sum of the effects of the run's filters."""

import numpy as np

# Below this, a singular value or a distance is taken for the rounding error of zero.
TOLERANCE = 1e-8


class Fit:
    """`terms` has a row for each run and a column for each effect. Runs with one value of `blocks` share a level."""

    def __init__(self, terms: np.ndarray, scores: np.ndarray, blocks: np.ndarray | None = None) -> None:
        blocks = np.zeros(len(scores)) if blocks is None else blocks
        count = terms.shape[1]
        model = np.hstack([terms, blocks[:, None] == np.unique(blocks)]).astype(float)
        left, singular, right = np.linalg.svd(model, full_matrices=False)
        rank = int((singular > TOLERANCE).sum())
        self._basis, right = left[:, :rank], right[:rank, :count]

        # False for a term that never varies, or that varies only together with others.
        self.is_estimable = (right**2).sum(axis=0) > 1 - TOLERANCE
        # Each effect is this weighted sum of the scores.
        self.weights = (right.T / singular[:rank]) @ self._basis.T
        self.effects = np.where(self.is_estimable, self.weights @ scores, np.nan)
        self.residuals = self.unexplained(scores - scores.mean())
        self.degrees_of_freedom = len(scores) - rank
        # Of one run.
        self.variance = float(self.residuals @ self.residuals) / max(self.degrees_of_freedom, 1)

    def unexplained(self, columns: np.ndarray) -> np.ndarray:
        """What is left of these values for the runs once all that the model can fit is taken out."""
        return columns - self._basis @ (self._basis.T @ columns)

    def errors(self, least_variance: float = 0.0) -> np.ndarray:
        """The effects' standard errors, if all runs are equally noisy."""
        return np.sqrt(max(self.variance, least_variance) * (self.weights**2).sum(axis=1))

    def robust_errors(self) -> np.ndarray:
        """The same from each run's own residual (HC2). In an orthogonal design the two are equal."""
        free = 1 - (self._basis**2).sum(axis=1)
        # A run that is fitted exactly says nothing of its own noise.
        variances = np.where(free > TOLERANCE, self.residuals**2 / np.maximum(free, TOLERANCE), self.variance)
        return np.sqrt(self.weights**2 @ variances)
