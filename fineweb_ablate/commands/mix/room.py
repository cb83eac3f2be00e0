"""The weights that a search may give: within each ingredient's supply, and enough for a sequence of a run."""

import math
from collections.abc import Mapping

import numpy as np

from fineweb_ablate.commands.mix.trials import Weights
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.verdicts.mixture_weights import draw, within_limits

# Even in a long run, a smaller weight is left out.
LEAST_WEIGHT = 1e-4
# Draws beyond the limits are moved onto them, where many are the same mixture.
DRAWS_FOR_A_MIXTURE = 20


class Room:
    """An ingredient with 1M tokens that may be read twice has a limit of 0.2 in a training of 10M tokens."""

    def __init__(self, supplies: Mapping[str, int], config: Config) -> None:
        """`supplies` has the tokens of one pass over each ingredient."""
        scale, anneal = config.scale, config.anneal
        sequences = scale.train.steps * scale.train.batch_size
        base_tokens = anneal.base.steps * scale.tokens_at(1) if anneal.base else 0
        self.tokens_of_a_run = max(scale.tokens, base_tokens)
        # Of the training that the weights are for.
        self.tokens = max(round(config.mix.tokens or 0), self.tokens_of_a_run)
        self.most_epochs = config.mix.most_epochs(config.experiment.allow_repeats)
        # An annealing may read two mixtures, and each of their ingredients needs a sequence.
        share = anneal.candidate_share if anneal.enabled else 1
        self._least = max(2 / (sequences * (min(share, 1 - share) or 1)), LEAST_WEIGHT)
        # Weights are whole parts of this, so that they are short to write and sum to 1.
        self._parts = 10 ** max(4, math.ceil(math.log10(10 / self._least)))

        # A run rounds each ingredient of either mixture to whole sequences.
        limits = {
            name: min(1, self.most_epochs * supply / self.tokens - 2 / sequences - 1 / self._parts)
            for name, supply in supplies.items()
        }
        self.limits = {name: limit for name, limit in limits.items() if limit >= self._least}
        self.supplies = {name: supplies[name] for name in self.limits}
        self.too_small = [name for name in supplies if name not in self.limits]
        self._limits = np.array(list(self.limits.values()))
        self._check(sum(supplies.values()))
        self._natural = np.array(list(self.supplies.values())) / sum(self.supplies.values())

    @property
    def natural(self) -> Weights:
        """Each ingredient by its size, as if they were one corpus."""
        return self.trainable(self._natural)

    def mixtures(self, count: int) -> list[Weights]:
        """Up to `count` different mixtures to try, beginning with the natural one."""
        distinct = {frozenset(self.natural.items()): self.natural}
        for row in draw(self._natural, self._limits, DRAWS_FOR_A_MIXTURE * count):
            if len(distinct) == count:
                break
            weights = self.trainable(row)
            distinct[frozenset(weights.items())] = weights
        return list(distinct.values())

    def trainable(self, weights: np.ndarray) -> Weights:
        """The weights as they are trained on and written. One that is too small goes, if the others can make it up."""
        limits = self._limits.copy()
        for position in np.argsort(weights, kind="stable"):
            if weights[position] < self._least and limits.sum() - limits[position] >= 1:
                limits[position] = 0
        weights = within_limits(weights, limits)
        weights = np.where(weights > 0, np.maximum(weights, self._least), 0)
        exact = weights / weights.sum() * self._parts
        parts = np.floor(exact)
        parts[np.argsort(parts - exact, kind="stable")[: round(self._parts - parts.sum())]] += 1
        rounded = {name: count / self._parts for name, count in zip(self.limits, parts.tolist(), strict=True) if count}
        return dict(sorted(rounded.items(), key=lambda item: -item[1]))

    def as_row(self, weights: Weights) -> np.ndarray:
        """Every ingredient's share, in order."""
        return np.array([weights.get(name, 0.0) for name in self.limits]) / sum(weights.values())

    def _check(self, supply: int) -> None:
        if self._limits.sum() <= 1:
            problem = (
                f"The ingredients have {supply:,} tokens, and the weights are for a training of {self.tokens:,}. With "
                f"mix.max_epochs={self.most_epochs:g}, that leaves no choice. Add input files, or raise mix.max_epochs."
            )
            if self.tokens > self.tokens_of_a_run:
                problem += " If the input is only a sample of your corpus, lower mix.tokens in proportion."
            raise UserError(problem)
        if len(self.limits) < 2:
            raise UserError(f"There is nothing to mix, since these have too few tokens: {', '.join(self.too_small)}.")
        if len(self.limits) * self._least > 1 / 3:
            raise UserError(f"A run is too short to be divided among {len(self.limits)} ingredients. Mix fewer.")
