"""Batches as a function of the token stream and the step."""

import math
from itertools import count
from pathlib import Path

import numpy as np

from training import TrainingError

GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


class Batches:
    """Cuts the stream into sequences and serves each once.

    A golden-ratio stride spreads every batch over the whole stream, so that a long document fills no batch,
    and needs no table of positions.
    """

    def __init__(self, tokens: Path, dtype: str, sequence_length: int, batch_size: int, steps: int) -> None:
        self.tokens, self.dtype = tokens, dtype
        self.sequence_length, self.batch_size, self.sequences = sequence_length, batch_size, batch_size * steps
        held, needed = tokens.stat().st_size // np.dtype(dtype).itemsize, self.sequences * sequence_length + 1
        if held < needed:
            raise TrainingError(f"The stream has {held:,} tokens, and the run needs {needed:,}.")
        strides = count(round(self.sequences * GOLDEN_SECTION))
        self.stride = next(stride for stride in strides if math.gcd(stride, self.sequences) == 1)

    def at(self, step: int, rank: int = 0, ranks: int = 1) -> np.ndarray:
        """A rank's rows of sequence_length + 1 tokens: inputs and, one further on, targets. Steps count from 1."""
        if self.batch_size % ranks:
            raise TrainingError(f"A batch of {self.batch_size} sequences cannot be split over {ranks} ranks.")
        # A mapping that lasted would keep every page that it has read resident.
        tokens = np.memmap(self.tokens, self.dtype, "r")
        draws = range((step - 1) * self.batch_size + rank, step * self.batch_size, ranks)
        starts = (draw * self.stride % self.sequences * self.sequence_length for draw in draws)
        return np.array([tokens[start : start + self.sequence_length + 1] for start in starts], np.int64)
