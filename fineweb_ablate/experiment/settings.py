"""The typed configuration. Defaults are in conf/, and docs/configuration.md explains each key."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from data_pipeline.languages import known_languages
from eval.benchmarks import HELD_OUT, TASKS
from fineweb_ablate.experiment.classifier import VERIFIED, ClassifierConfig
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.experiment.scale import ScaleConfig
from fineweb_ablate.experiment.source import Share, SourceConfig
from fineweb_ablate.text import unknown
from training.config import TrainConfig

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Weight = Annotated[FiniteFloat, Field(gt=0)]


@dataclass(frozen=True)
class EvalConfig:
    data: str
    tasks: tuple[str, ...]
    limit: PositiveInt
    pool_subjects: bool
    batch_size: PositiveInt
    checkpoint: str | None
    extra_tasks: tuple[str, ...] = ()
    held_out: str | None = "packaged"

    def __post_init__(self) -> None:
        if HELD_OUT in (*self.tasks, *self.extra_tasks):
            raise ValueError(f"{HELD_OUT} is not a task: eval.held_out names its corpus")
        if not (self.tasks or self.held_out):
            raise ValueError("with no tasks, held_out must name a corpus: a JSONL or Parquet file")

    @property
    def all_tasks(self) -> list[str]:
        """The paper's in their own order, then the others."""
        names = dict.fromkeys([*self.tasks, *self.extra_tasks])
        return [*(task for task in TASKS if task in names), *(task for task in names if task not in TASKS)]


@dataclass(frozen=True)
class PlanConfig:
    mfu: Annotated[float, Field(gt=0, le=1)]
    peak_tflops: Weight
    noise: Weight | None


@dataclass(frozen=True)
class TrackerConfig:
    name: Literal["none", "wandb"]
    project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")] = "fineweb-ablate"
    entity: str | None = None
    mode: Literal["online", "offline"] | None = None
    timeout_seconds: Annotated[FiniteFloat, Field(gt=0)] = 60


@dataclass(frozen=True)
class VariantConfig:
    extends: str | None = None
    source: Mapping[str, Any] | None = None
    extractor: Literal["trafilatura", "resiliparse", "math", "whole_page"] | None = None
    steps: tuple[str, ...] | None = None
    without: tuple[str, ...] = ()
    rules: Mapping[str, Any] = field(default_factory=dict)
    against: str | None = None
    mix: Annotated[Mapping[str, Weight], Field(min_length=1)] | None = None
    seed_offset: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    enabled: bool = True
    pool: bool = False
    evidence: Mapping[str, Any] | None = None
    # The name of the recipe file that it was read from.
    file: str | None = None


@dataclass(frozen=True)
class Published:
    """Both in per cent. `removed` is of the tokens of the variant that it is compared with."""

    score: FiniteFloat | None = None
    removed: FiniteFloat | None = None


@dataclass(frozen=True)
class PaperConfig:
    """One of the paper's ablations: its set-up, its results, and where this experiment cannot follow it."""

    snapshots: tuple[str, ...]
    steps: PositiveInt
    published: Mapping[str, Published]
    departures: tuple[str | None, ...] = ()


@dataclass(frozen=True)
class ExperimentConfig:
    name: str | None
    baseline: str | None
    variants: Mapping[str, VariantConfig | None]
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)]
    metric: Literal["bits_per_byte", "aggregate", "held_out_bits_per_byte"]
    min_gain: Annotated[FiniteFloat, Field(ge=0)]
    max_tokens_removed: Share | None
    allow_repeats: bool
    pool: tuple[str, ...]
    allow_differences: tuple[str, ...]
    earlier_looks: NonNegativeInt
    paper: PaperConfig | None
    candidates: tuple[str, ...]

    def __post_init__(self) -> None:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds must differ: a repeated seed is the same run")
        if len(self.variants) > 1 and self.baseline is None:
            raise ValueError(f"baseline must name one of the variants: {', '.join(self.variants)}")
        for name in self.paper.published if self.paper else ():
            if name not in self.variants:
                raise ValueError(f"paper.published: {unknown('variant', name, self.variants)}")


@dataclass(frozen=True)
class AnnealConfig:
    """`base` is worked out: the training of the base model, unless that is scale.start_from."""

    enabled: bool
    candidate_share: Annotated[float, Field(gt=0, lt=1)]
    steps: PositiveInt | None
    base: TrainConfig | None = None


@dataclass(frozen=True)
class DiscoverConfig:
    good: str | None
    bad: str | None
    documents: Annotated[int, Field(ge=40, le=1_000_000)]
    proposals: PositiveInt


@dataclass(frozen=True)
class SelectConfig:
    """The user gives `scales` as a list of names."""

    budget: Weight | None
    scales: Mapping[str, ScaleConfig]
    confirm_seeds: Annotated[int, Field(ge=2, le=100)]


@dataclass(frozen=True)
class Config:
    workdir: Path
    json: bool
    out: str | None
    offline: bool
    inputs: bool
    retrain: bool | None
    delete: bool
    forget: str | None
    plan: PlanConfig
    scores: Path | None
    seed: Seed | None
    only_variant: str | None
    experiment: ExperimentConfig
    source: SourceConfig
    scale: ScaleConfig
    eval: EvalConfig
    executor: ExecutorConfig
    tracker: TrackerConfig
    rules: Mapping[str, Any]
    anneal: AnnealConfig
    classifier: ClassifierConfig
    language: str | None
    language_configs: str
    language_model: str
    tail: Annotated[float, Field(gt=0, lt=0.5)]
    rule: str | None
    document: str | None
    discover: DiscoverConfig
    select: SelectConfig
    format: Literal["parquet", "nanotron"]
    count_tokens: bool

    def __post_init__(self) -> None:
        if self.language is not None and self.language not in (languages := known_languages()):
            meant = [name for name, own in languages.items() if self.language.lower() in (name.lower(), *own.codes)]
            raise ValueError(unknown("language", self.language, meant or languages, "It is written as spa_Latn is."))
        if not self.eval.tasks and self.experiment.metric != "held_out_bits_per_byte":
            raise ValueError("eval.tasks is empty, so experiment.metric must be held_out_bits_per_byte")
        if self.experiment.metric == "held_out_bits_per_byte" and not self.eval.held_out:
            raise ValueError("experiment.metric is held_out_bits_per_byte, and eval.held_out names no corpus")

    @property
    def corpora(self) -> list[str]:
        """The variants, recipes, files and folders that a command reads besides the experiment's own."""
        names = (*self.classifier.positives, *self.classifier.negatives, self.discover.good, self.discover.bad)
        return [name for name in names if name and name != VERIFIED]

    def annealed(self) -> "Config":
        """With the short decay in place of the scale's training, which becomes the base model's."""
        if not self.anneal.enabled:
            return self
        whole, steps = self.scale.train, self.anneal.steps or max(1, self.scale.train.steps // 10)
        base = (
            None
            if self.scale.start_from
            else replace(whole, schedule="wsd", decay_share=0, checkpoint_every=whole.steps)
        )
        # The optimiser starts afresh, so even a decay needs a warm-up.
        decay = replace(
            whole, steps=steps, warmup_steps=steps // 10, schedule="wsd", decay_share=1, checkpoint_every=-(-steps // 5)
        )
        return replace(self, scale=replace(self.scale, train=decay), anneal=replace(self.anneal, base=base))

    @property
    def store(self) -> Path:
        return self.workdir.expanduser().absolute() / "store"
