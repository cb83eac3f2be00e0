"""The name of one training run."""

from typing import NamedTuple


class Run(NamedTuple):
    variant: str
    seed: int

    def __str__(self) -> str:
        return self.variant if self == BASE else f"{self.variant} seed {self.seed}"


# What every run of an annealing starts from. No user's seed is negative.
BASE = Run("base model", -1)
