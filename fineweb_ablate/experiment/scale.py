"""A scale: a model, its training and its tokenizer."""

from dataclasses import dataclass

from data_pipeline.tokenizer import BYTE_TOKENS
from training.config import ModelConfig, RuntimeConfig, TrainConfig

GPT2 = "gpt2"
GPT2_VOCAB_SIZE = 50_257


@dataclass(frozen=True)
class ScaleConfig:
    model: ModelConfig
    train: TrainConfig
    runtime: RuntimeConfig
    tokenizer: str = GPT2
    start_from: str | None = None

    def __post_init__(self) -> None:
        if self.tokenizer == GPT2 and not BYTE_TOKENS < self.model.vocab_size <= GPT2_VOCAB_SIZE:
            raise ValueError(f"model.vocab_size must be from {BYTE_TOKENS + 1} to {GPT2_VOCAB_SIZE}")

    def tokens_at(self, step: int) -> int:
        return step * self.train.batch_size * self.model.sequence_length

    @property
    def tokens(self) -> int:
        return self.tokens_at(self.train.steps)
