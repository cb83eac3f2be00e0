"""The train command: trains the chosen runs, and does not score them."""

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.report import terminal
from fineweb_ablate.results import notes
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.stages.train import FIGURES
from fineweb_ablate.workflow.order import Workflow
from training.config import export_name


def make_trained_runs(workflow: Workflow) -> None:
    workflow.make_runs(scored=False)


def train(workflow: Workflow) -> Outcome:
    stored = workflow.stored()
    rows = []
    for entries in stored.chosen_runs:
        entry = stored.store.entry(str(entries.train))
        figures = {key: entry.counts[key] for key in FIGURES}
        checkpoint = entry.path / export_name(stored.catalog.training.steps)
        rows.append({**entries.run._asdict(), **figures, "checkpoint": str(checkpoint)})
    return Outcome({"runs": rows}, [terminal.records(rows)], notes_on_chosen_runs(workflow.graph.experiment, stored))


def notes_on_chosen_runs(experiment: Experiment, stored: StoredExperiment) -> list[str]:
    catalog = stored.catalog
    recipes = {name: catalog.recipes[name] for name in experiment.chosen_recipes}
    return notes.on_training(experiment, recipes, catalog.held_out_corpus, stored.store)
