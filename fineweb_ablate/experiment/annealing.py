"""Annealing: each run is a short decay from one base model."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Annotated

from pydantic import Field, PositiveInt

from fineweb_ablate.experiment.scale import ScaleConfig
from training.config import TrainConfig


@dataclass(frozen=True)
class AnnealConfig:
    # Whether each run is a short decay from one base model, in place of a whole training.
    enabled: bool
    # The share of a run's tokens that come from its variant. The rest come from the baseline.
    candidate_share: Annotated[float, Field(gt=0, le=1)]
    # The length of the decay. None is a tenth of the scale's steps.
    steps: PositiveInt | None
    # The base model's training, which `Config.annealed` works out. None if scale.start_from is the base model.
    base: TrainConfig | None = None


def as_decay(scale: ScaleConfig, anneal: AnnealConfig) -> tuple[ScaleConfig, AnnealConfig]:
    """The scale with the decay as its training, and the annealing with the base model's."""
    full = scale.train
    base = None
    if not scale.start_from:
        base = replace(full, schedule="wsd", decay_share=0, checkpoint_every=full.steps)
    steps = anneal.steps or max(1, full.steps // 10)
    decay = replace(
        full,
        steps=steps,
        # The optimiser starts afresh, so even a decay needs a warm-up.
        warmup_steps=steps // 10,
        schedule="wsd",
        decay_share=1,
        checkpoint_every=ceil(steps / 5),
    )
    return replace(scale, train=decay), replace(anneal, base=base)
