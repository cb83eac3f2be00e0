"""An experiment, resolved and ready to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fineweb_ablate.config.schema import Config
from fineweb_ablate.errors import UserError
from fineweb_ablate.recipe import Recipe


@dataclass(frozen=True)
class Experiment:
    """`references` maps each variant but the baseline to the variant that it is compared with."""

    config: Config
    recipes: Mapping[str, Recipe]
    references: Mapping[str, str]
    notes: Sequence[str] = ()
    # Tells the jobs of a multirun apart.
    job: str | None = None

    @property
    def name(self) -> str:
        return self.config.experiment.name or next(iter(self.recipes))

    @property
    def selected_variants(self) -> list[str]:
        if not self.recipes:
            raise UserError("Choose experiment=NAME, such as demo, or variant=NAME, such as fineweb.")
        return [self.config.only_variant] if self.config.only_variant else list(self.recipes)

    @property
    def selected_seeds(self) -> tuple[int, ...]:
        return self.config.experiment.seeds if self.config.seed is None else (self.config.seed,)
