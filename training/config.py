"""What a run trains, and how. Importing this loads no torch."""

import math
from dataclasses import asdict, dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelConfig:
    layers: int
    width: int
    heads: int
    mlp_width: int
    vocab_size: int
    sequence_length: int

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < 1:
                raise ValueError(f"{name} must be at least 1")
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads: rotary embeddings turn pairs")

    @property
    def parameters(self) -> int:
        block = 4 * self.width**2 + 3 * self.width * self.mlp_width + 2 * self.width
        return self.layers * block + self.vocab_size * self.width + self.width


@dataclass(frozen=True)
class TrainConfig:
    steps: int
    batch_size: int
    learning_rate: float
    warmup_steps: int
    checkpoint_every: int
    precision: Literal["fp32", "bf16"]
    final_learning_rate_share: float = 0.1
    weight_decay: float = 0.1
    gradient_clip: float = 1.0

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "learning_rate", "checkpoint_every", "gradient_clip"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0")
        if not 0 <= self.warmup_steps < self.steps:
            raise ValueError(f"warmup_steps ({self.warmup_steps}) must be from 0 to below steps ({self.steps})")
        if not (0 <= self.final_learning_rate_share <= 1 and self.weight_decay >= 0):
            raise ValueError("final_learning_rate_share must be from 0 to 1, and weight_decay at least 0")

    @property
    def checkpoint_steps(self) -> list[int]:
        return [*range(self.checkpoint_every, self.steps, self.checkpoint_every), self.steps]

    def learning_rate_at(self, step: int) -> float:
        """Linear warm-up, then a cosine down to the final rate. Steps count from 1."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        cosine = (1 + math.cos(math.pi * (step - self.warmup_steps) / (self.steps - self.warmup_steps))) / 2
        return self.learning_rate * (cosine + (1 - cosine) * self.final_learning_rate_share)
