"""Runs a search on real training runs. All that it has done is in the store, so a second command replays it."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.select.candidates import Candidates
from fineweb_ablate.commands.select.search import EARLIER_HEATS, Search, Steps
from fineweb_ablate.config.portable import as_variant, as_yaml, changed_rules, source_settings
from fineweb_ablate.console import console
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.experiment.scale import ScaleConfig
from fineweb_ablate.report.tables import GAIN, Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.evidence import as_evidence
from fineweb_ablate.results.recall import stored_as_it_is_now
from fineweb_ablate.results.scores import read_run
from fineweb_ablate.store.user_files import check_replaceable, write_own
from fineweb_ablate.text import printable
from fineweb_ablate.verdicts.metrics import METRICS

FORMAT_VERSION = 1
# Apart from each other, and from the seeds that users choose.
SEARCH_SEEDS, CONFIRMING_SEEDS = 1000, 9000

Execute = Callable[[str, Experiment], Outcome]


class Submitted(Exception):
    """The search cannot go on until Slurm has run these jobs."""


class Selection:
    def __init__(self, experiment: Experiment, execute: Execute) -> None:
        self.config, self.candidates, self.execute = experiment.config, Candidates(experiment), execute
        self.scales = [self.config.scale, *self.config.select.scales.values()]
        self.scale_names = ["first", *self.config.select.scales]
        if len({(own.tokenizer, own.start_from is None) for own in self.scales}) > 1:
            raise UserError(
                "select.scales are as their files have them, and differ from scale in the tokenizer or in having a "
                "start_from. Give each a file of your own in conf/scale/."
            )

    def cost(self, scale: ScaleConfig) -> float:
        """Of a run, in runs at the first scale."""
        own, first = (self.candidates.trial([()], own, [0]).config.scale for own in (scale, self.scales[0]))
        return own.model.flops_per_token * own.tokens / (first.model.flops_per_token * first.tokens)

    def measure(self, scale: int, sets: list[Steps], seeds: list[int]) -> np.ndarray:
        seeds, names = [SEARCH_SEEDS + seed for seed in seeds], list(map(self.candidates.name, sets))
        console.print(printable(f"Trying {len(sets) - 1} candidates on {names[0]}, with the seeds {seeds}"))
        trainable = [sets[0], *self.trainable(sets[1:], self.scales[scale])]
        self.do("eval", trial := self.candidates.trial(trainable, self.scales[scale], seeds))
        stored, metric = stored_as_it_is_now(trial), self.config.experiment.metric
        results = {entries.run: read_run(entries, stored.catalog, stored.store) for entries in stored.chosen_runs}
        runs = [[results.get(Run(name, seed)) for seed in seeds] for name in names]
        return METRICS[metric].sign * np.array([[run.score(metric) if run else np.nan for run in own] for own in runs])

    def trainable(self, sets: list[Steps], scale: ScaleConfig) -> list[Steps]:
        """Those that keep enough tokens for a run, and do not remove more than the experiment allows."""
        trial, settings = self.candidates.trial([(), *sets], scale, [0]), self.config.experiment
        funnels = self.do("data", trial).json["variants"]
        limit = 1 if settings.max_tokens_removed is None else settings.max_tokens_removed
        fewest = (1 - limit) * funnels[self.candidates.baseline]["tokens_kept"]

        def is_trainable(name: str) -> bool:
            needed = 0 if settings.allow_repeats else trial.tokens_from(name)[name]
            return funnels[name]["tokens_kept"] > needed and funnels[name]["tokens_kept"] >= fewest

        return [steps for steps in sets if is_trainable(self.candidates.name(steps))]

    def do(self, command: str, trial: Experiment) -> Outcome:
        if "submitted" in (outcome := self.execute(command, trial)).json:
            raise Submitted(outcome)
        return outcome

    def variant_file(self, chosen: Steps, evidence: dict[str, Any]) -> str:
        candidates, config, base = self.candidates, self.config, self.candidates.base
        variant = as_variant(base, config)
        if variant.keys().isdisjoint({"steps", "without"}):
            variant["pool"] = len(base.steps) in candidates.recipe(chosen).pools
        variant["source"] = base.source != config.source and source_settings(base.source)
        for name in chosen:
            variant["steps"] = [*variant.get("steps", ()), *(step.name for step in candidates.added[name])]
            variant["rules"] = variant.get("rules", {}) | changed_rules(
                candidates.experiment.recipes[name], base, config
            )
        return as_yaml({key: value for key, value in variant.items() if value} | {"evidence": evidence})


def select(experiment: Experiment, execute: Execute) -> Outcome:
    try:
        return _select(Selection(experiment, execute))
    except Submitted as waiting:
        outcome: Outcome = waiting.args[0]
        return outcome._replace(display=[*outcome.display, "When they have run, give this command again to go on."])


def _select(selection: Selection) -> Outcome:
    config, candidates = selection.config, selection.candidates
    if not (out := Path(config.out or "conf/variant/selected.yaml")).name.endswith(".yaml"):
        raise UserError("select writes a recipe: give out=conf/variant/NAME.yaml.")
    check_replaceable(out, config.store)
    if out.stem in (own.file for own in candidates.base.lineage):
        raise UserError(f"The baseline extends {out}, so that cannot be replaced. Choose another out=.")
    costs, seeds = list(map(selection.cost, selection.scales)), config.select.confirm_seeds
    reserve, screen = 2 * seeds * costs[-1], EARLIER_HEATS[0] * (1 + len(candidates.added))
    if (budget := config.select.budget or math.inf) < reserve + screen:
        raise UserError(
            f"budget must be at least {reserve + screen:,.0f} runs: {screen} to screen, and the rest to confirm."
        )

    if config.select.scales and not selection.trainable([()], selection.scales[-1]):
        raise UserError(f"{candidates.baseline} has too few tokens for a run at {selection.scale_names[-1]}.")

    search = Search(selection.measure, costs, budget - reserve, config.experiment.min_gain, candidates.rivals)
    chosen = search.run(list(candidates.added))
    decisions = [own._asdict() | {"scale": selection.scale_names[own.scale]} for own in search.decisions]
    summary = {"selected": list(chosen), "decisions": decisions, "runs": search.runs, "cost": search.spent}
    summary |= {"out_of_budget": search.is_out_of_budget, "confirmation": None, "report": None, "out": None}
    notes = ["The budget ended the search. With a larger one, the command goes on from here."] * search.is_out_of_budget
    notes += [f"{name} does not just add steps to the baseline, and is no candidate." for name in candidates.left_out]
    display = ["The search's own gains are flattered by it:", render(_table(decisions))]
    if not chosen:
        notes += [f"{out} is from an earlier command."] * out.exists()
        return Outcome(summary, [*display, f"No candidate is clearly better than {candidates.baseline}."], notes)

    trial = candidates.trial([(), chosen], selection.scales[-1], range(CONFIRMING_SEEDS, CONFIRMING_SEEDS + seeds))
    confirmed = selection.do("run", trial)
    verdict = confirmed.json["verdicts"][candidates.name(chosen)]
    assert confirmed.experiment
    evidence = {"format": FORMAT_VERSION, "added": list(chosen), **as_evidence(verdict, confirmed.experiment.catalog)}
    file = write_own(out, selection.variant_file(chosen, evidence), config.store)
    summary |= {"runs": search.runs + 2 * seeds, "cost": search.spent + reserve, "confirmation": verdict}
    summary |= {"report": confirmed.json["report"], "out": str(file)}
    said = "confirm" if verdict["verdict"] == "keep" else "do NOT confirm"
    display += [*confirmed.display, f"{seeds} fresh seeds {said} {candidates.name(chosen)}. Wrote it to {file}"]
    return Outcome(summary, display, notes + confirmed.notes)


def _table(decisions: Sequence[dict[str, Any]]) -> Table:
    """Each candidate's last heat in each round."""
    last = {(own["round"], own["candidate"]): own for own in decisions}
    formats = {"round": "d", "scale": "", "candidate": "", "seeds": "d", "gain": GAIN, "error": ".4f", "outcome": ""}
    return Table([Column(*pair) for pair in formats.items()], [list(map(own.get, formats)) for own in last.values()])
