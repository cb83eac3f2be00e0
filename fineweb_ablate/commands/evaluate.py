"""The eval command: scores the chosen runs, or any Hugging Face model."""

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.train import notes_on_chosen_runs
from fineweb_ablate.report import terminal
from fineweb_ablate.results import notes
from fineweb_ablate.results.scores import read_checkpoint
from fineweb_ablate.store.reader import Store
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.workflow.order import Workflow


def make_scores(workflow: Workflow) -> None:
    if workflow.graph.checkpoint:
        workflow.score_checkpoint()
    else:
        workflow.make_runs(scored=True)


def evaluate(workflow: Workflow) -> Outcome:
    graph = workflow.graph
    config, store = graph.config, Store(graph.store)
    weights = config.experiment.weights
    notes_on_items = notes.on_items(config, {name: task.name for name, task in graph.items.items()}, store)
    if graph.checkpoint:
        scores = read_checkpoint(graph.checkpoint_evals(), config.eval.tasks, store, weights)
        return Outcome(scores, terminal.model_scores(scores), notes_on_items)

    stored = workflow.stored()
    rows = [
        entries.run._asdict()
        | read_checkpoint(entries.evals[config.scale.train.steps], config.eval.tasks, store, weights)
        for entries in stored.chosen_runs
    ]
    shown = [{key: row[key] for key in ("variant", "seed", *METRICS) if row.get(key) is not None} for row in rows]
    all_notes = notes_on_chosen_runs(graph.experiment, stored) + notes_on_items
    return Outcome({"runs": rows}, [terminal.records(shown)], all_notes)
