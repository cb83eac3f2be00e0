"""The rounds of `experiment.seeds=auto`, each of which adds seeds where a verdict is open."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.results.catalog_files import read_with_results
from fineweb_ablate.results.judge import Verdicts
from fineweb_ablate.results.recall import stored_as_it_is_now
from fineweb_ablate.results.recorded import id_of
from fineweb_ablate.results.stored import collect
from fineweb_ablate.store.reader import Store
from fineweb_ablate.verdicts.sequential import more_seeds


def check_budget(experiment: Experiment) -> None:
    """Refuse a budget that is missing, or that the first round would exceed."""
    first_runs = sum(_seed_counts(experiment.as_defined).values())
    budget = experiment.config.budget
    if budget is None:
        raise UserError(f"experiment.seeds=auto needs budget=N, the most runs to train in all: {first_runs} or more.")
    if budget < first_runs:
        raise UserError(f"budget={budget:g} does not cover the first round of seeds, which has {first_runs} runs.")


def next_round(graph: Graph, stored: StoredExperiment) -> Experiment | None:
    """The experiment with more seeds, or None if all is decided or the budget is spent."""
    experiment, budget = graph.experiment, graph.config.budget
    if budget is None:
        return None
    verdicts = collect(replace(stored, narrowed_to=(), seed=None)).verdicts
    counts = _seed_counts(experiment)
    new_counts = more_seeds(verdicts, counts, int(budget))
    return None if new_counts == counts else _with_seeds(experiment, new_counts)


def as_recorded(experiment: Experiment) -> Experiment:
    """The round that earlier commands reached, so that another budget leaves out no run that was paid for.

    It is the first round if the variants or their data have changed since.
    """
    store = Store(experiment.config.store)
    recorded = read_with_results(store, id_of(experiment))
    if not recorded or recorded.variants != experiment.variants:
        return experiment
    scored = recorded.scored_runs(store)
    budget = experiment.config.budget
    if budget is not None and len(recorded.runs) > budget and len(scored) < len(recorded.runs):
        # The user has lowered the budget in the middle of a round.
        return experiment
    resumed = _with_seeds(experiment, Counter(entries.variant for entries in recorded.runs))
    if not scored <= stored_as_it_is_now(resumed).catalog.scored_runs(store):
        return experiment
    return replace(resumed, first_round=experiment)


def note_on_budget(verdicts: Verdicts, runs: int, budget: float | None) -> str:
    """What the rounds have spent, and how to go on if a verdict is still open."""
    note = f"experiment.seeds=auto has used {runs:,} runs of a budget of {budget:,g}."
    if undecided := [name for name, verdict in verdicts.items() if verdict["verdict"] == "inconclusive"]:
        note += f" Still open: {', '.join(undecided)}. The same command with a larger budget goes on from here."
    return note


def notes_on_unused_budget(command_name: str, config: Config) -> list[str]:
    if config.budget is None or config.experiment.adds_seeds:
        return []
    return [f"{command_name} ignores budget, unless experiment.seeds=auto."]


def _seed_counts(experiment: Experiment) -> dict[str, int]:
    return {variant: len(experiment.seeds_of(variant)) for variant in experiment.variants}


def _with_seeds(experiment: Experiment, counts: Mapping[str, int]) -> Experiment:
    return replace(experiment, variant_seeds={variant: tuple(range(1, count + 1)) for variant, count in counts.items()})
