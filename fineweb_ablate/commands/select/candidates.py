"""The steps that an experiment's variants add to its baseline, and the recipes and experiments that combine them."""

from collections.abc import Sequence
from dataclasses import replace

from fineweb_ablate.commands.select.search import Steps
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.scale import ScaleConfig
from fineweb_ablate.store.records import SEARCH_SUFFIX


class Candidates:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.baseline = experiment, str(experiment.config.experiment.baseline)
        if experiment.is_narrowed or self.baseline not in experiment.recipes:
            raise UserError(
                "select takes a whole experiment whose variants add steps to its baseline, "
                "or a list such as baseline=base candidates=[c4,short_lines]."
            )
        self.base = base = experiment.recipes[self.baseline]
        others = {name: experiment.recipes.get(name) for name in experiment.variants if name != self.baseline}
        self.added = {
            name: own.steps[len(base.steps) :]
            for name, own in others.items()
            if own
            and (own.source, own.extractor, own.steps[: len(base.steps)]) == (base.source, base.extractor, base.steps)
            if len(own.steps) > len(base.steps)
        }
        self.left_out = [name for name in others if name not in self.added]
        if not self.added:
            raise UserError(f"No variant of {experiment.name} only adds steps to {self.baseline}.")

    @property
    def rivals(self) -> dict[str, set[str]]:
        """Those that share a step, such as two thresholds of one rule."""
        names = {name: {step.name for step in steps} for name, steps in self.added.items()}
        return {name: {other for other in names if names[other] & own} for name, own in names.items()}

    def name(self, steps: Steps) -> str:
        return " + ".join([self.baseline, *steps])

    def recipe(self, steps: Steps) -> Recipe:
        recipe, start = self.base, len(self.base.steps)
        for name in steps:
            shift = len(recipe.steps) - start
            pools = {*recipe.pools, *(size + shift for size in self.experiment.recipes[name].pools if size >= start)}
            recipe = replace(recipe, steps=recipe.steps + self.added[name], pools=tuple(sorted(pools)))
        return recipe

    def trial(self, sets: Sequence[Steps], scale: ScaleConfig, seeds: Sequence[int]) -> Experiment:
        """Each set is compared with the first. The baseline stays the default data of an annealing."""
        recipes, config = {self.name(steps): self.recipe(steps) for steps in sets}, self.experiment.config
        settings = replace(config.experiment, seeds=tuple(seeds), paper=None)
        config = replace(config, experiment=settings)
        return replace(
            self.experiment,
            config=config if scale is config.scale else replace(config, scale=scale).annealed(),
            name=self.experiment.name + SEARCH_SUFFIX,
            variants=list(recipes),
            recipes={self.baseline: self.base} | recipes,
            mixtures={},
            references=dict.fromkeys(list(recipes)[1:], self.name(sets[0])),
            seed_offsets={},
            sweep={},
        )
