"""Runs a search on real training runs. All that it has done is in the store, so a second command replays it."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from rich.console import RenderableType

from fineweb_ablate.commands.destinations import checked_yaml_file
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import COMMANDS
from fineweb_ablate.commands.searching import (
    FIRST_CONFIRMING_SEED,
    FIRST_SEARCH_SEED,
    Execute,
    train_and_score,
    until_submitted,
)
from fineweb_ablate.commands.select.evidence import Trial
from fineweb_ablate.commands.select.racing import FIRST_RACING_SEED, RacingSearch
from fineweb_ablate.commands.select.search import CANNOT_BE_TRAINED, CHANGES_NOTHING, Search, fewest_runs
from fineweb_ablate.commands.select.supply import DATA_FOR_TRAINING
from fineweb_ablate.config.portable import as_variant, as_yaml, changed_rules, source_settings
from fineweb_ablate.console import console
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.candidates import Candidates, Steps
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.experiment.scale import ScaleConfig
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report.table import GAIN, Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.evidence import as_evidence
from fineweb_ablate.results.recorded import id_of
from fineweb_ablate.store.records import SEARCH_SUFFIX, read_record
from fineweb_ablate.store.user_files import write_user_file
from fineweb_ablate.text import counted
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.workflow.removal import Removal, read_removal, tokens_needed

DEFAULT_OUT = "conf/variant/selected.yaml"
# Of the `evidence` in that file.
FORMAT_VERSION = 1


class Selection:
    """Trains and scores the sets of candidates that a search asks for."""

    def __init__(self, experiment: Experiment, execute: Execute) -> None:
        self.config = experiment.config
        self.candidates = Candidates(experiment)
        self.scales = [self.config.scale, *self.config.select.scales.values()]
        self.scale_names = ["first", *self.config.select.scales]
        self._execute = execute
        if len({(scale.tokenizer, scale.start_from is None) for scale in self.scales}) > 1:
            raise UserError(
                "select.scales are as their files have them, and differ from scale in the tokenizer or in having a "
                "start_from. Give each a file of your own in conf/scale/."
            )

    @property
    def costs(self) -> list[float]:
        """The cost of a run at each scale, in runs at the first."""
        # An annealing makes a scale's runs shorter than its file says.
        scales = [self._without_runs([], scale).config.scale for scale in self.scales]
        flops = [scale.model.flops_per_token * scale.tokens for scale in scales]
        return [flops_of_a_run / flops[0] for flops_of_a_run in flops]

    def measure(self, scale_position: int, trials: list[Trial]) -> np.ndarray:
        """The search's `measure`."""
        scale = self.scales[scale_position]
        console.print(f"Training {counted(len(trials), 'run that combines', 'runs that combine')} the candidates")
        trainable = self.trainable(list(dict.fromkeys(trial.steps for trial in trials)), scale)
        seeds = {
            steps: [FIRST_SEARCH_SEED + trial.seed for trial in trials if trial.steps == steps] for steps in trainable
        }
        scores = self._scores(seeds, scale) if seeds else {}
        runs = [Run(self.candidates.name(trial.steps), FIRST_SEARCH_SEED + trial.seed) for trial in trials]
        return np.array([scores.get(run, np.nan) for run in runs])

    def measure_race(self, scale_position: int, sets: list[Steps], seeds: list[int]) -> np.ndarray:
        """The racing search's `measure`. The first set is the recipe so far."""
        scale = self.scales[scale_position]
        supplies = self._supplies(sets, scale)
        usable = [steps for steps in sets[1:] if self._is_usable(supplies[steps], baseline=supplies[()])]
        scores = self._scores(dict.fromkeys([sets[0], *usable], seeds), scale)
        names = map(self.candidates.name, sets)
        return np.array([[scores.get(Run(name, seed), np.nan) for seed in seeds] for name in names])

    def _scores(self, seeds: Mapping[Steps, Sequence[int]], scale: ScaleConfig) -> dict[Run, float]:
        """Train and score each set under its seeds. A higher score is better."""
        metric = self.config.experiment.metric
        results = train_and_score(self.candidates.trial(seeds, scale), self._execute)
        return {result.run: METRICS[metric].sign * result.score(metric) for result in results}

    def _is_usable(self, supply: Mapping[str, Any], baseline: Mapping[str, Any]) -> bool:
        """Whether a set has enough tokens for a run, and removes no more than the experiment allows."""
        # As in a verdict, this limit is on the tokens that a recipe keeps.
        limit = self.config.experiment.max_tokens_removed
        fewest_tokens = 0 if limit is None else (1 - limit) * baseline["tokens_kept"]
        return not supply["shortages"] and supply["tokens_kept"] >= fewest_tokens

    def trainable(self, sets: Sequence[Steps], scale: ScaleConfig) -> list[Steps]:
        """The sets that have enough tokens for a run."""
        supplies = self._supplies(sets, scale)
        return [steps for steps in sets if not supplies[steps]["shortages"]]

    def rule_out(self, scale_position: int, chosen: Steps, names: Sequence[str]) -> dict[str, str]:
        """The search's `rule_out`: which candidates, on top of the chosen ones, change nothing or leave too little."""
        sets = {name: tuple(other for other in self.candidates.added if other in (*chosen, name)) for name in names}
        supplies = self._supplies([chosen, *sets.values()], self.scales[scale_position])
        outcomes = {}
        for name, steps in sets.items():
            if not self._is_usable(supplies[steps], baseline=supplies[()]):
                outcomes[name] = CANNOT_BE_TRAINED
            elif supplies[steps] == supplies[chosen] and not self.candidates.rewrites(name):
                outcomes[name] = CHANGES_NOTHING
        return outcomes

    def may_train(self, scale_position: int, steps: Steps) -> bool:
        """The search's `may_train`."""
        return self.removal.tokens_left(steps) > self._tokens_needed[scale_position]

    @cached_property
    def removal(self) -> Removal:
        singles = {name: (name,) for name in self.candidates.added}
        self._supplies(list(singles.values()), self.scales[0])
        graph = Graph(self._without_runs(list(singles.values()), self.scales[0]))
        variants = {name: self.candidates.name(steps) for name, steps in singles.items()}
        return read_removal(graph, self.candidates.baseline, variants)

    @cached_property
    def _tokens_needed(self) -> list[int]:
        # The baseline's name would count twice in an annealing that mixes its data in.
        steps = (next(iter(self.candidates.added)),)
        name = self.candidates.name(steps)
        return [tokens_needed(self._without_runs([steps], scale), name) for scale in self.scales]

    def _without_runs(self, sets: Sequence[Steps], scale: ScaleConfig) -> Experiment:
        """An experiment with the baseline and these sets, for their data alone."""
        return self.candidates.trial(dict.fromkeys([(), *sets], (0,)), scale)

    def _supplies(self, sets: Sequence[Steps], scale: ScaleConfig) -> dict[Steps, dict[str, Any]]:
        """Build the data of the baseline and these sets, and give what `supply.py` says of each."""
        supplies = self._execute(DATA_FOR_TRAINING, self._without_runs(sets, scale)).json["variants"]
        return {steps: supplies[self.candidates.name(steps)] for steps in [(), *sets]}

    def confirm(self, chosen: Steps) -> Outcome:
        """Run the chosen set against the baseline, on fresh seeds and at the last scale."""
        seeds = range(FIRST_CONFIRMING_SEED, FIRST_CONFIRMING_SEED + self.config.select.confirm_seeds)
        return self._execute(COMMANDS["run"], self.candidates.trial({(): seeds, chosen: seeds}, self.scales[-1]))

    def variant_file(self, chosen: Steps, evidence: dict[str, Any]) -> str:
        """The YAML of a variant with the chosen set's recipe."""
        candidates, base = self.candidates, self.candidates.base_recipe
        variant = as_variant(base, self.config)
        # A variant's `pool` comes before its steps, so it can stand after the baseline's only if they are inherited.
        if "steps" not in variant and "without" not in variant:
            variant["pool"] = len(base.steps) in candidates.recipe(chosen).pools
        variant["source"] = source_settings(base.source) if base.source != self.config.source else None
        for name in chosen:
            step_names = [step.name for step in candidates.added[name]]
            rules = changed_rules(candidates.experiment.recipes[name], base, self.config)
            variant["steps"] = [*variant.get("steps", ()), *step_names]
            variant["rules"] = variant.get("rules", {}) | rules
        return as_yaml({key: value for key, value in variant.items() if value} | {"evidence": evidence})


def select(experiment: Experiment, execute: Execute) -> Outcome:
    return until_submitted(lambda execute: _search_and_confirm(Selection(experiment, execute)), execute)


def _search_and_confirm(selection: Selection) -> Outcome:
    config, candidates = selection.config, selection.candidates
    out = checked_yaml_file(config, DEFAULT_OUT, "select writes a recipe")
    if any(ancestor.file == out.stem for ancestor in candidates.base_recipe.lineage):
        raise UserError(f"The baseline extends {out}, so that cannot be replaced. Choose another out=.")
    confirming_runs = 2 * config.select.confirm_seeds
    confirming_cost = confirming_runs * selection.costs[-1]
    budget = config.select.budget or math.inf
    _check_budget(budget, confirming_cost, candidates=len(candidates.added))
    if config.select.scales and not selection.trainable([()], selection.scales[-1]):
        raise UserError(f"{candidates.baseline} has too few tokens for a run at {selection.scale_names[-1]}.")

    search = _search_of(selection, budget - confirming_cost)
    chosen = search.run(list(candidates.added))
    decisions = [decision._asdict() | {"scale": selection.scale_names[decision.scale]} for decision in search.decisions]
    summary = {
        "selected": list(chosen),
        "decisions": decisions,
        "runs": search.runs,
        "cost": search.spent,
        "out_of_budget": search.is_out_of_budget,
        "confirmation": None,
        "report": None,
        "out": None,
    }
    display: list[RenderableType] = ["The search's own gains are flattered by it:", render(_table(decisions))]
    notes = []
    if search.is_out_of_budget:
        notes.append("The budget ended the search. With a larger one, the command goes on from here.")
    notes += [f"{name} does not just add steps to the baseline, and is no candidate." for name in candidates.left_out]
    if not chosen:
        if out.exists():
            notes.append(f"{out} is from an earlier command.")
        display.append(f"No candidate is clearly better than {candidates.baseline}.")
        return Outcome(json=summary, display=display, notes=notes)

    confirmation = selection.confirm(chosen)
    assert confirmation.experiment
    name = candidates.name(chosen)
    verdict = confirmation.json["verdicts"][name]
    evidence = {
        "format": FORMAT_VERSION,
        "added": list(chosen),
        **as_evidence(verdict, confirmation.experiment.catalog),
    }
    file = write_user_file(out, selection.variant_file(chosen, evidence), config.store)
    summary |= {
        "runs": search.runs + confirming_runs,
        "cost": search.spent + confirming_cost,
        "confirmation": verdict,
        "report": confirmation.json["report"],
        "out": str(file),
    }
    verb = "confirm" if verdict["verdict"] == "keep" else "do NOT confirm"
    display += [*confirmation.display, f"{config.select.confirm_seeds} fresh seeds {verb} {name}. Wrote it to {file}"]
    return Outcome(json=summary, display=display, notes=notes + confirmation.notes)


def _search_of(selection: Selection, budget: float) -> Search | RacingSearch:
    """The factorial search, unless the store shows that this one began as a race."""
    config, candidates = selection.config, selection.candidates
    min_gain = config.experiment.min_gain
    record = read_record(config.store, id_of(candidates.experiment) + SEARCH_SUFFIX)
    if record and any(label.endswith(f" seed {FIRST_RACING_SEED}") for label in record.entries):
        rules = {name: {step.name for step in steps} for name, steps in candidates.added.items()}
        rivals = {name: {other for other in rules if rules[other] & rules[name]} for name in rules}
        return RacingSearch(selection.measure_race, selection.costs, budget=budget, min_gain=min_gain, rivals=rivals)
    return Search(
        measure=selection.measure,
        costs=selection.costs,
        budget=budget,
        min_gain=min_gain,
        rivals=candidates.rivals,
        twins=selection.removal.twins(),
        rule_out=selection.rule_out,
        may_train=selection.may_train,
    )


def _check_budget(budget: float, confirming_cost: float, candidates: int) -> None:
    to_screen = fewest_runs(candidates)
    least = to_screen + confirming_cost
    if budget < least:
        raise UserError(f"budget must be at least {least:,.0f} runs: {to_screen} to screen, and the rest to confirm.")


def _table(decisions: Sequence[dict[str, Any]]) -> Table:
    """The last decision on each candidate."""
    columns = [
        Column("round", "d"),
        Column("scale"),
        Column("candidate"),
        Column("seeds", "d"),
        Column("gain", GAIN),
        Column("error", ".4f"),
        Column("outcome"),
    ]
    last = {decision["candidate"]: decision for decision in decisions}
    return Table(columns, [[decision[column.title] for column in columns] for decision in last.values()])
