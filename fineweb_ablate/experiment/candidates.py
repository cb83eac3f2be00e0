"""The steps that an experiment's variants add to its baseline, and the recipes and experiments that combine them."""

from collections.abc import Sequence
from dataclasses import replace

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Recipe, Step
from fineweb_ablate.experiment.scale import ScaleConfig
from fineweb_ablate.store.records import SEARCH_SUFFIX


# The names of the candidates that are added to the baseline, in order.
Steps = tuple[str, ...]


class Candidates:
    """The variants of an experiment that only add steps to its baseline."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.baseline = str(experiment.config.experiment.baseline)
        if experiment.is_narrowed or self.baseline not in experiment.recipes:
            raise UserError(
                "select takes a whole experiment whose variants add steps to its baseline, "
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
    def rivals(self) -> dict[str, set[str]]:
        """For each candidate, those that share a rule with it, such as another threshold of that rule."""
        rules = {name: {step.name for step in steps} for name, steps in self.added.items()}
        return {name: {rival for rival in rules if rules[rival] & rules[name]} for name in rules}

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

    def trial(self, sets: Sequence[Steps], scale: ScaleConfig, seeds: Sequence[int]) -> Experiment:
        """An experiment with a variant for each set of candidates, which compares each with the first."""
        recipes = {self.name(steps): self.recipe(steps) for steps in sets}
        reference, *challengers = recipes
        config = self.experiment.config
        config = replace(config, experiment=replace(config.experiment, seeds=tuple(seeds), paper=None))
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
            sweep={},
        )


def _only_adds_steps(recipe: Recipe, base: Recipe) -> bool:
    has_same_input = recipe.source == base.source and recipe.extractor == base.extractor
    return has_same_input and len(recipe.steps) > len(base.steps) and recipe.steps[: len(base.steps)] == base.steps
