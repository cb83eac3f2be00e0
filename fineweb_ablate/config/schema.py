"""The typed configuration. Defaults are in conf/, and docs/configuration.md explains each key."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, FiniteFloat, PositiveInt, TypeAdapter, ValidationError

from data_pipeline.tokenizer import BYTE_TOKENS
from eval.benchmarks import TASKS
from fineweb_ablate.config.source import Share, SourceConfig
from fineweb_ablate.errors import UserError
from training.config import ModelConfig, RuntimeConfig, TrainConfig

T = TypeVar("T")
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Weight = Annotated[FiniteFloat, Field(gt=0)]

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


@dataclass(frozen=True)
class EvalConfig:
    data: str
    tasks: Annotated[tuple[str, ...], Field(min_length=1)]
    limit: PositiveInt
    pool_subjects: bool
    batch_size: PositiveInt
    checkpoint: str | None

    def __post_init__(self) -> None:
        for task in self.tasks:
            if task not in TASKS:
                raise ValueError(unknown("task", task, TASKS))


@dataclass(frozen=True)
class ExecutorConfig:
    name: Literal["local"]
    workers: PositiveInt | None
    threads: PositiveInt
    device: Literal["auto", "cpu", "cuda"]
    gpus: PositiveInt = 1
    nodes: PositiveInt = 1
    launcher: Annotated[tuple[str, ...], Field(min_length=1)] = ("srun",)

    def __post_init__(self) -> None:
        if self.gpus % self.nodes:
            raise ValueError(f"gpus ({self.gpus}) counts all nodes, so it must be a multiple of nodes ({self.nodes})")


@dataclass(frozen=True)
class TrackerConfig:
    name: Literal["none"]


@dataclass(frozen=True)
class VariantConfig:
    extends: str | None = None
    source: Mapping[str, Any] | None = None
    extractor: Literal["trafilatura", "resiliparse", "whole_page"] | None = None
    steps: tuple[str, ...] | None = None
    without: tuple[str, ...] = ()
    rules: Mapping[str, Any] = field(default_factory=dict)
    against: str | None = None
    mix: Annotated[Mapping[str, Weight], Field(min_length=1)] | None = None


@dataclass(frozen=True)
class ExperimentConfig:
    name: str | None
    baseline: str | None
    variants: Mapping[str, VariantConfig | None]
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)]
    metric: Literal["bits_per_byte", "aggregate"]
    min_gain: Annotated[FiniteFloat, Field(ge=0)]
    max_tokens_removed: Share | None
    allow_repeats: bool
    pool: tuple[str, ...]

    def __post_init__(self) -> None:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds must differ: a repeated seed is the same run")
        if len(self.variants) > 1 and self.baseline is None:
            raise ValueError(f"baseline must name one of the variants: {', '.join(self.variants)}")
        if self.baseline is not None and self.baseline not in self.variants:
            raise ValueError(unknown("baseline", self.baseline, self.variants))


@dataclass(frozen=True)
class Config:
    workdir: Path
    json: bool
    out: Path | None
    seed: Seed | None
    only_variant: str | None
    experiment: ExperimentConfig
    source: SourceConfig
    scale: ScaleConfig
    eval: EvalConfig
    executor: ExecutorConfig
    tracker: TrackerConfig
    rules: Mapping[str, Any]

    @property
    def store(self) -> Path:
        return self.workdir.expanduser().absolute() / "store"


def validate(kind: type[T], values: Any, where: str = "") -> T:
    """Build the dataclass `kind`. An unknown key at any depth is an error."""
    # pydantic takes a config for a container, and hands it down to the plain dataclasses inside.
    adapter = TypeAdapter(tuple[kind], config=ConfigDict(extra="forbid", coerce_numbers_to_str=True))  # type: ignore[valid-type]
    try:
        return adapter.validate_python((values,))[0]
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(filter(None, map(str, (where, *problem["loc"][1:]))))
            if problem["type"] == "unexpected_keyword_argument":
                problems.append(f"Unknown key {key}.")
            elif problem["type"] == "tuple_type":
                problems.append(f"{key} must be a list, such as [{problem['input']}].")
            elif problem["type"] in ("value_error", "missing"):
                problems.append(f"{key}: {problem['msg'].removeprefix('Value error, ')}")
            else:
                problems.append(f"{key}: {problem['msg']}, not {problem['input']!r}.")
        raise UserError("\n".join(problems)) from error


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    known = sorted(known)
    if close := get_close_matches(name.lower(), known, 1):
        return f"Unknown {kind} {name!r}. Did you mean {close[0]!r}?"
    return f"Unknown {kind} {name!r}. Choose from: {', '.join(known)}."
