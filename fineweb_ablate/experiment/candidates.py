"""The steps that an experiment's variants add to its baseline, and the recipes and experiments that combine them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from data_pipeline.masks import Bounds
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.labels import LabelFilter
from fineweb_ablate.experiment.recipe import (
    SIDES,
    Decontaminate,
    Dedup,
    Edit,
    Filter,
    Recipe,
    Repeat,
    Step,
    needs_earlier_output,
)
from fineweb_ablate.experiment.rewrite import Rewrite
from fineweb_ablate.experiment.scale import ScaleConfig
from fineweb_ablate.store.records import SEARCH_SUFFIX

# The names of the candidates that are added to the baseline, in order.
Steps = tuple[str, ...]


class Candidates:
    """The variants of an experiment that only add steps to its baseline."""

    def __init__(self, experiment: Experiment, user: str = "select") -> None:
        """`user` is what needs them, for messages."""
        self.experiment = experiment
        self.baseline = str(experiment.config.experiment.baseline)
        if experiment.is_narrowed or self.baseline not in experiment.recipes:
            raise UserError(
                f"{user} takes a whole experiment whose variants add steps to its baseline, "
                "or a list such as baseline=base candidates=[c4,short_lines]."
            )
        self.base_recipe = experiment.recipes[self.baseline]
        # For each candidate, its steps after the baseline's.
        self.added: dict[str, tuple[Step, ...]] = {}
        # The other variants, mixtures among them.
        self.left_out: list[str] = []
        for name in experiment.variants:
            recipe = experiment.recipes.get(name)
            if recipe and _only_adds_steps(recipe, self.base_recipe):
                self.added[name] = recipe.steps[len(self.base_recipe.steps) :]
            elif name != self.baseline:
                self.left_out.append(name)
        if not self.added:
            raise UserError(f"No variant of {experiment.name} only adds steps to {self.baseline}.")

    @property
    def with_own_reference(self) -> list[str]:
        """The candidates whose `against` names another variant than the baseline."""
        references = self.experiment.own_references
        return [name for name in self.added if references.get(name, self.baseline) != self.baseline]

    @cached_property
    def rivals(self) -> dict[str, set[str]]:
        """For each candidate, the others that cannot be in one recipe with it."""
        return {
            name: {
                other for other in self.added if other != name and (self._bars(name, other) or self._bars(other, name))
            }
            for name in self.added
        }

    def _bars(self, name: str, other: str) -> bool:
        steps, other_steps = self.added[name], self.added[other]
        if any(_are_one_rule(step, other_step) for step in steps for other_step in other_steps):
            return True
        # A pool keeps no output of the steps before it, which a later step may need.
        has_pool = any(position >= len(self.base_recipe.steps) for position in self.experiment.recipes[name].pools)
        return has_pool and any(isinstance(step, Repeat) or needs_earlier_output(step) for step in other_steps)

    def only_filters(self, name: str) -> bool:
        """Whether it judges each document by itself and changes none, so that it does the same in any company."""
        # A share is of what the rules before it keep.
        return all(
            isinstance(step, Filter | LabelFilter | Decontaminate) and not step.bounds.shares
            for step in self.added[name]
        )

    def rewrites(self, name: str) -> bool:
        return any(
            isinstance(step, Edit | Rewrite) or (isinstance(step, Dedup) and step.call.name == "lines")
            for step in self.added[name]
        )

    def name(self, steps: Steps) -> str:
        return " + ".join([self.baseline, *steps])

    def recipe(self, steps: Steps) -> Recipe:
        """The baseline, followed by the steps of each of these candidates."""
        recipe, base_length = self.base_recipe, len(self.base_recipe.steps)
        for name in steps:
            # A candidate's pools move back by the steps that now come before it.
            shift = len(recipe.steps) - base_length
            its_pools = [
                position + shift for position in self.experiment.recipes[name].pools if position >= base_length
            ]
            pools = tuple(sorted({*recipe.pools, *its_pools}))
            recipe = replace(recipe, steps=recipe.steps + self.added[name], pools=pools)
        return recipe

    def trial(self, seeds: Mapping[Steps, Sequence[int]], scale: ScaleConfig) -> Experiment:
        """An experiment with a variant for each of these sets of candidates, which compares each with the first."""
        recipes = {self.name(steps): self.recipe(steps) for steps in seeds}
        reference, *challengers = recipes
        config = self.experiment.config
        all_seeds = tuple(sorted({seed for its_seeds in seeds.values() for seed in its_seeds}))
        config = replace(config, experiment=replace(config.experiment, seeds=all_seeds, paper=None))
        if scale is not config.scale:
            config = replace(config, scale=scale).annealed()
        return replace(
            self.experiment,
            config=config,
            name=self.experiment.name + SEARCH_SUFFIX,
            variants=list(recipes),
            # The baseline stays the default data of an annealing.
            recipes={self.baseline: self.base_recipe} | recipes,
            mixtures={},
            references=dict.fromkeys(challengers, reference),
            seed_offsets={},
            variant_seeds={self.name(steps): tuple(its_seeds) for steps, its_seeds in seeds.items()},
            sweep={},
        )


def _are_one_rule(step: Step, other: Step) -> bool:
    """Whether they have one name, or are two thresholds on the same side of one signal, or both repeat documents."""
    if isinstance(step, Filter) and isinstance(other, Filter):
        has_same_signal = step.signal == other.signal
        if has_same_signal and _sides(step.bounds) & _sides(other.bounds):
            return True
    return step.name == other.name or (isinstance(step, Repeat) and isinstance(other, Repeat))


def _sides(bounds: Bounds) -> set[frozenset[str]]:
    """The ends of a signal's range at which documents are removed."""
    return {side for side in SIDES if any(getattr(bounds, key) is not None for key in side)}


def _only_adds_steps(recipe: Recipe, base: Recipe) -> bool:
    has_same_input = recipe.source == base.source and recipe.extractor == base.extractor
    return has_same_input and len(recipe.steps) > len(base.steps) and recipe.steps[: len(base.steps)] == base.steps
