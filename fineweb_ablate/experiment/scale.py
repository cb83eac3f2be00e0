"""A scale: a model, its training and its tokenizer."""

from dataclasses import dataclass

from pydantic import PositiveInt

from data_pipeline.tokenizer import BYTE_TOKENS
from training.config import ModelConfig, RuntimeConfig, TrainConfig

GPT2 = "gpt2"
GPT2_VOCAB_SIZE = 50_257


@dataclass(frozen=True)
class ScaleConfig:
    # The model's shape.
    model: ModelConfig
    # The steps, the batch and the optimiser.
    train: TrainConfig
    # How the work is laid out on the devices, which changes only rounding.
    runtime: RuntimeConfig
    # "gpt2", or a Hugging Face tokenizer, as a folder or a name on the hub.
    tokenizer: str = GPT2
    # A Llama checkpoint to train on from, as a folder or a name on the hub. None starts from random weights.
    start_from: str | None = None
    # A run's score is the mean of this many last checkpoints. After a decay to zero, the last alone is best.
    checkpoints_averaged: PositiveInt = 3

    def __post_init__(self) -> None:
        if self.tokenizer == GPT2 and not BYTE_TOKENS < self.model.vocab_size <= GPT2_VOCAB_SIZE:
            raise ValueError(f"model.vocab_size must be from {BYTE_TOKENS + 1} to {GPT2_VOCAB_SIZE}")

    def tokens_at(self, step: int) -> int:
        """The tokens that a run has read after that many steps."""
        return step * self.train.batch_size * self.model.sequence_length

    @property
    def tokens(self) -> int:
        """The tokens of a whole run."""
        return self.tokens_at(self.train.steps)
