"""What a search's runs at one scale say of each candidate."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fineweb_ablate.experiment.candidates import Steps
from fineweb_ablate.verdicts.regression import Fit

# Of a score. A smaller difference comes from the fit's own arithmetic.
RELATIVE_ROUNDING_ERROR = 1e-12


class Trial(NamedTuple):
    """One run."""

    steps: Steps
    seed: int


class Gain(NamedTuple):
    size: float
    error: float
    degrees_of_freedom: int

    def bound(self, rate: float) -> float:
        """The value that the true gain lies below at that rate."""
        return self.size + stdtrit(self.degrees_of_freedom, rate) * self.error


class Evidence:
    def __init__(self, candidates: Sequence[str], scores: Mapping[Trial, float]) -> None:
        self._columns = {name: column for column, name in enumerate(candidates)}
        rows = [[name in trial.steps for name in candidates] for trial in scores]
        self.design = np.array(rows, bool).reshape(len(scores), len(candidates))
        self.seeds = np.array([trial.seed for trial in scores])
        self.scores = np.array(list(scores.values()))

    @cached_property
    def _fit(self) -> Fit:
        return Fit(self.design, self.scores, self.seeds)

    @property
    def noise(self) -> float:
        """A run's standard deviation."""
        return math.sqrt(self._fit.variance)

    @property
    def rounding_error(self) -> float:
        return RELATIVE_ROUNDING_ERROR * np.abs(self.scores).max()

    def has(self, name: str) -> np.ndarray:
        """Which runs have the candidate."""
        return self.design[:, self._columns[name]]

    def gain(self, name: str) -> Gain | None:
        """Its mean gain over the other candidates' states, or None if the runs do not tell it yet."""
        return self._gain(name, self._fit)

    def gain_on_top(self, name: str, added: str) -> Gain | None:
        """Its gain in the runs that have `added`. A further term takes up what it does in the others."""
        terms = np.column_stack([self.design, self.has(name) & ~self.has(added)])
        return self._gain(name, Fit(terms, self.scores, self.seeds))

    def against_redundancy(self, name: str, added: str) -> float:
        """How much worse the fit is, in a run's variances, if the candidate counts only where `added` is absent."""
        terms = self.design.copy()
        terms[:, self._columns[name]] &= ~self.has(added)
        redundant, additive = Fit(terms, self.scores, self.seeds).residuals, self._fit.residuals
        return float(redundant @ redundant - additive @ additive) / max(self.noise, self.rounding_error) ** 2

    def _gain(self, name: str, fit: Fit) -> Gain | None:
        column = self._columns[name]
        if not (fit.is_estimable[column] and fit.degrees_of_freedom):
            return None
        error = fit.errors(least_variance=self.rounding_error**2)[column]
        return Gain(float(fit.effects[column]), float(error), fit.degrees_of_freedom)
