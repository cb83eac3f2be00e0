"""An experiment, resolved and ready to run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.store.command_line import CommandLine
from training.config import TrainConfig


class SweptVariant(NamedTuple):
    """A variant that a sweep made: the one that it was made from, and the swept values that change it."""

    origin: str
    values: dict[str, str]


def short_key(key: str) -> str:
    return re.sub(r"^(experiment\.variants\.[^.]+\.)?(rules\.)?(?=.)", "", key)


@dataclass(frozen=True)
class Experiment:
    """A variant is one of `recipes` or of `mixtures`. A recipe that is only mixed is no variant, and is not trained.

    `references` maps each variant but the baseline to the variant that it is compared with. `narrowed_to` narrows a
    command to some variants, and `sweep_id` tells apart the experiments of one multirun.
    """

    config: Config
    name: str
    variants: list[str]
    recipes: Mapping[str, Recipe]
    mixtures: Mapping[str, Mapping[str, float]]
    references: Mapping[str, str]
    notes: Sequence[str] = ()
    seed_offsets: Mapping[str, int] = field(default_factory=dict)
    narrowed_to: Sequence[str] = ()
    sweep: Mapping[str, SweptVariant] = field(default_factory=dict)
    sweep_id: str | None = None
    sweep_position: int = 0
    command_line: CommandLine = field(default_factory=CommandLine)
    # The references that variants name themselves with `against`, which hold under any baseline.
    own_references: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_narrowed(self) -> bool:
        return bool(self.narrowed_to) or self.config.seed is not None

    def require_variants(self) -> None:
        if not self.variants:
            raise UserError("Choose experiment=NAME, such as demo, or variant=NAME, such as fineweb.")

    @property
    def chosen_variants(self) -> list[str]:
        self.require_variants()
        return list(self.narrowed_to or self.variants)

    @property
    def chosen_recipes(self) -> list[str]:
        return list(dict.fromkeys(name for variant in self.chosen_variants for name in self.tokens_from(variant)))

    def parts(self, variant: str) -> list[tuple[str, int]]:
        """What a run reads of each recipe, in whole sequences. Annealing takes the default data, then the candidate."""
        anneal, baseline = self.config.anneal, str(self.config.experiment.baseline)
        blend = [(baseline, 1 - anneal.candidate_share), (variant, anneal.candidate_share)]
        return self._parts(blend if anneal.enabled else [(variant, 1.0)], self.config.scale.train)

    @property
    def base_parts(self) -> list[tuple[str, int]]:
        """What the base model of an annealing reads."""
        train = self.config.anneal.base
        return self._parts([(str(self.config.experiment.baseline), 1.0)], train) if train else []

    def _parts(self, blend: list[tuple[str, float]], train: TrainConfig) -> list[tuple[str, int]]:
        shares = [(name, part * own) for v, part in blend for name, own in self.mixtures.get(v, {v: 1.0}).items()]
        length, sequences = self.config.scale.model.sequence_length, train.steps * train.batch_size
        ends = [round(end * sequences) * length for end in accumulate((share for _, share in shares), initial=0.0)]
        return [(name, end - start) for (name, _), (start, end) in zip(shares, pairwise(ends), strict=True)]

    def tokens_from(self, variant: str) -> dict[str, int]:
        """The most that a run, or its base model, reads of each recipe."""
        own, base = self.parts(variant), dict(self.base_parts)
        return {name: max(base.get(name, 0), sum(size for other, size in own if other == name)) for name, _ in own}

    @property
    def chosen_seeds(self) -> tuple[int, ...]:
        return self.config.experiment.seeds if self.config.seed is None else (self.config.seed,)
