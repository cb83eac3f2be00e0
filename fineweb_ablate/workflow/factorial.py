"""The rounds of a factorial experiment.

    the candidates' data -> [the combinations' data] -> the design's runs -> [the chosen recipe's data] -> its runs

A round in brackets is needed only where the masks cannot tell for certain that a combination has enough tokens.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.candidates import Candidates, Steps
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.factorial import Factorial
from fineweb_ablate.experiment.settings import MOST_FACTORIAL_RUNS
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.results.stored import collect
from fineweb_ablate.workflow.checks import shortages_of

if TYPE_CHECKING:
    from fineweb_ablate.workflow.layout import Layout

FEWEST_CONFIRMING_SEEDS = 5
# With the first of experiment.seeds at 1, the design's seeds count from 10,001, and the confirmation's from 11,001.
SEEDS_APART = 10 * MOST_FACTORIAL_RUNS


def check_design(experiment: Experiment) -> Candidates:
    """Refuse what the configuration alone shows to be no factorial experiment, and otherwise give its candidates."""
    # These modules load SciPy, which most commands do without.
    from fineweb_ablate.verdicts.design import fewest_runs

    candidates = Candidates(experiment.as_defined, user="experiment.design=factorial")
    runs, count = experiment.config.experiment.runs, len(candidates.added)
    if runs is not None and runs < fewest_runs(count):
        raise UserError(
            f"experiment.runs must be at least {fewest_runs(count)} to measure {count} candidates and the noise. "
            "Leave it out for a design of the usual power."
        )
    return candidates


def next_round(graph: Graph, stored: StoredExperiment) -> Experiment | None:
    """The round after this finished one, or None if that was the last."""
    from fineweb_ablate.workflow.layout import Layout

    experiment, factorial = graph.experiment, graph.experiment.factorial
    if factorial and factorial.chosen in experiment.variant_seeds:
        return None
    layout = Layout(graph, check_design(experiment), factorial.barred if factorial else ())
    if factorial is None:
        return _first_design(layout)
    if not experiment.variant_seeds:
        return _checked_design(graph, layout, factorial)
    return _confirmation(graph, layout, factorial, stored)


def _first_design(layout: "Layout") -> Experiment:
    if not layout.names:
        reasons = [f"{name} changes nothing" for name in layout.unchanged]
        reasons += [f"{name} leaves too few tokens for a run" for name in layout.too_short]
        raise UserError(f"No candidate can be measured: {'; '.join(reasons)}.")
    runs = layout.runs(layout.candidates.experiment.config.experiment.runs)
    return _round(layout.candidates, _as_factorial(layout, runs), trains=layout.is_exact)


def _checked_design(graph: Graph, layout: "Layout", factorial: Factorial) -> Experiment:
    """The design with its seeds, if all its combinations have enough tokens, or else one that replaces those."""
    from fineweb_ablate.workflow.layout import Layout, culprits

    short = [steps for name, steps in factorial.combinations.items() if shortages_of(graph, name)]
    if not short:
        return _round(layout.candidates, factorial, trains=True)
    runs = [factorial.combinations[name] for name in factorial.runs]
    trainable = [steps for steps in runs if steps not in short]
    layout = Layout(graph, layout.candidates, [*factorial.barred, *culprits(short, trainable)])
    return _round(layout.candidates, _as_factorial(layout, layout.completed(trainable, len(runs))), trains=False)


def _confirmation(graph: Graph, layout: "Layout", factorial: Factorial, stored: StoredExperiment) -> Experiment | None:
    """The best candidates that go together against the baseline, or None if none is kept."""
    from fineweb_ablate.workflow.layout import Layout

    candidates = layout.candidates
    if factorial.chosen:
        if not shortages_of(graph, factorial.chosen):
            return _round(candidates, factorial, trains=True, confirms=True)
        factorial = replace(factorial, barred=[*factorial.barred, factorial.combinations[factorial.chosen]])
        layout = Layout(graph, candidates, factorial.barred)

    verdicts = collect(stored).verdicts
    gains = {name: verdicts[name]["delta"] for name in layout.names if verdicts[name]["verdict"] == "keep"}
    steps = _best_recipe(layout, gains)
    if not steps:
        return None
    name = candidates.name(steps)
    combinations = {name: factorial.combinations[name] for name in factorial.runs} | {name: steps}
    factorial = replace(factorial, combinations=combinations, chosen=name)
    return _round(candidates, factorial, trains=True, confirms=layout.is_exact or len(steps) == 1)


def _best_recipe(layout: "Layout", gains: Mapping[str, float]) -> Steps:
    """Take the candidates from the largest gain down, but for those that do not go with the ones before them."""
    limit = layout.candidates.experiment.config.experiment.max_tokens_removed
    fewest_tokens = 0 if limit is None else (1 - limit) * layout.removal.tokens_left(())
    chosen: Steps = ()
    for name in sorted(gains, key=lambda name: -gains[name]):
        steps = tuple(other for other in layout.names if other in (*chosen, name))
        is_affordable = not chosen or layout.removal.tokens_left(steps) >= fewest_tokens
        if layout.kept_apart[name].isdisjoint(chosen) and layout.may_train(steps) and is_affordable:
            chosen = steps
    return chosen


def _as_factorial(layout: "Layout", runs: Sequence[Steps]) -> Factorial:
    candidates = layout.candidates
    names = {steps: f"combination {number}" for number, steps in enumerate(dict.fromkeys(runs), 1)}
    if taken := set(names.values()) & set(candidates.experiment.recipes):
        raise UserError(f"A factorial design names its own variants so. Rename the variant {min(taken)!r}.")
    notes = layout.notes()
    if candidates.left_out:
        notes.append(
            f"These do not just add steps to the baseline, and are left out: {', '.join(candidates.left_out)}."
        )
    if names_with_against := ", ".join(candidates.with_own_reference):
        notes.append(f"The design judges steps added to the baseline, and ignores `against` in {names_with_against}.")
    return Factorial(
        candidates=list(candidates.added),
        combinations={name: steps for steps, name in names.items()},
        notes=notes,
        runs=[names[steps] for steps in runs],
        unchanged=layout.unchanged,
        too_short=layout.too_short,
        barred=layout.barred,
    )


def _round(candidates: Candidates, factorial: Factorial, *, trains: bool, confirms: bool = False) -> Experiment:
    """The experiment with the design's variants. Without `trains` and `confirms`, only their data is built."""
    defined, baseline = candidates.experiment, candidates.baseline
    given_seeds = defined.config.experiment.seeds
    first_seed = given_seeds[0] % 2**32 * SEEDS_APART + 1
    seeds: dict[str, tuple[int, ...]] = {}
    # No two runs share a seed: what a filter does under one seed would otherwise pass for what it does under all.
    for seed, name in enumerate(factorial.runs if trains else (), first_seed):
        seeds[name] = (*seeds.get(name, ()), seed)
    references = dict.fromkeys(factorial.candidates, baseline)
    if factorial.chosen and confirms:
        fresh = first_seed + MOST_FACTORIAL_RUNS
        count = max(FEWEST_CONFIRMING_SEEDS, len(given_seeds))
        seeds |= dict.fromkeys([baseline, factorial.chosen], tuple(range(fresh, fresh + count)))
        references[factorial.chosen] = baseline
    recipes = {name: candidates.recipe(steps) for name, steps in factorial.combinations.items()}
    return replace(
        defined,
        variants=[baseline, *factorial.candidates, *recipes],
        recipes={**defined.recipes, **recipes},
        mixtures={},
        references=references,
        own_references={},
        seed_offsets={},
        variant_seeds=seeds,
        factorial=factorial,
    )
