"""What a run trains, and how. Importing this loads no torch."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

LOG = "log.jsonl"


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

    @property
    def flops_per_token(self) -> int:
        """Forward and backward, counted as in the PaLM paper: attention in full, and nothing recomputed."""
        return 6 * self.parameters + 12 * self.layers * self.width * self.sequence_length


@dataclass(frozen=True)
class TrainConfig:
    steps: int
    batch_size: int
    learning_rate: float
    warmup_steps: int
    checkpoint_every: int
    precision: Literal["fp32", "bf16", "fp8", "pure_bf16"]
    schedule: Literal["cosine", "wsd"] = "cosine"
    decay_share: float = 0.2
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
        if not 0 <= self.decay_share <= 1:
            raise ValueError("decay_share must be from 0 to 1")

    @property
    def checkpoint_steps(self) -> list[int]:
        return [*range(self.checkpoint_every, self.steps, self.checkpoint_every), self.steps]

    def learning_rate_at(self, step: int) -> float:
        """Linear warm-up, then a cosine, or a plateau and a straight line, to the final rate. Steps count from 1."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        progress = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        if self.schedule == "cosine":
            height = (1 + math.cos(math.pi * progress)) / 2
        else:
            height = min(1, (1 - progress) / self.decay_share) if self.decay_share else 1
        return self.learning_rate * (height + (1 - height) * self.final_learning_rate_share)


@dataclass(frozen=True)
class RuntimeConfig:
    """What changes a run's speed and memory, and its result only by rounding."""

    micro_batch_size: int
    parallelism: Literal["ddp", "fsdp"] = "ddp"
    activation_checkpointing: bool = False
    compile: bool | Literal["auto"] = "auto"
    save_minutes: float = 15
    peak_tflops: float | None = None

    def __post_init__(self) -> None:
        if self.micro_batch_size < 1 or not self.save_minutes >= 0:
            raise ValueError("micro_batch_size must be at least 1, and save_minutes at least 0")
        if self.peak_tflops is not None and not self.peak_tflops > 0:
            raise ValueError("peak_tflops must be above 0")


@dataclass(frozen=True)
class RunConfig:
    """All that a rank needs. `fingerprints` identifies the content behind the paths."""

    model: ModelConfig
    train: TrainConfig
    runtime: RuntimeConfig
    seed: int
    device: Literal["cpu", "cuda"]
    tokens: Path
    token_dtype: str
    tokenizer: Path
    end_of_text: int
    fingerprints: Mapping[str, str]
    out: Path
    resume_folder: Path
    start_from: str | None = None
    start_revision: str = "main"

    @property
    def identity(self) -> dict[str, object]:
        """What a saved state must share with the run that resumes from it."""
        return {**asdict(self.model), **asdict(self.train), "seed": self.seed, **self.fingerprints}


def export_name(step: int) -> str:
    return f"step-{step}"
