"""Batches as a function of the token stream and the step."""

import math
from itertools import count

import numpy as np

from training import TrainingError

GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


class Batches:
    """Cuts the stream into sequences and serves each once.

    A golden-ratio stride spreads every batch over the whole stream, so that a long document fills no batch,
    and needs no table of positions.
    """

    def __init__(self, tokens: np.ndarray, sequence_length: int, batch_size: int, steps: int) -> None:
        self.tokens, self.sequence_length, self.batch_size = tokens, sequence_length, batch_size
        self.sequences = batch_size * steps
        if len(tokens) <= self.sequences * sequence_length:
            needed = self.sequences * sequence_length + 1
            raise TrainingError(f"The stream has {len(tokens):,} tokens, and the run needs {needed:,}.")
        strides = count(round(self.sequences * GOLDEN_SECTION))
        self.stride = next(stride for stride in strides if math.gcd(stride, self.sequences) == 1)

    def at(self, step: int) -> np.ndarray:
        """Rows of sequence_length + 1 tokens: inputs and, one further on, targets. Steps count from 1."""
        draws = range((step - 1) * self.batch_size, step * self.batch_size)
        starts = (draw * self.stride % self.sequences * self.sequence_length for draw in draws)
        return np.array([self.tokens[start : start + self.sequence_length + 1] for start in starts], np.int64)
