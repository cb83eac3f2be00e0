"""The eval command: scores the chosen runs, another trainer's checkpoints, or any one Hugging Face model."""

from eval.benchmarks import HELD_OUT
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.train import notes_on_chosen_runs
from fineweb_ablate.console import console
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report import terminal
from fineweb_ablate.results import notes
from fineweb_ablate.results.scores import read_checkpoint
from fineweb_ablate.store.reader import Store
from fineweb_ablate.text import counted
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.workflow.checkpoints import score_checkpoints
from fineweb_ablate.workflow.order import Workflow


def make_scores(workflow: Workflow) -> None:
    if workflow.graph.config.checkpoints:
        score_checkpoints(workflow, to_judge=False)
    elif workflow.graph.checkpoint:
        workflow.load_items()
        if not workflow.graph.is_stored(*workflow.graph.checkpoint_evals()):
            # This comes before the work, while the user can still save its time.
            for note in _notes_on_held_out(workflow.graph):
                console.print(note)
        workflow.compute(workflow.graph.checkpoint_evals())
    else:
        workflow.make_runs(scored=True)


def evaluate(workflow: Workflow) -> Outcome:
    graph = workflow.graph
    config, store = graph.config, Store(graph.store)
    weights = config.experiment.weights
    notes_on_items = notes.on_items(config, {name: task.name for name, task in graph.items.items()}, store)
    if graph.checkpoint:
        scores = read_checkpoint(graph.checkpoint_evals(), config.eval.tasks, store, weights)
        return Outcome(scores, terminal.model_scores(scores), [*_notes_on_held_out(graph), *notes_on_items])

    stored = workflow.stored()
    rows = [
        entries.run._asdict()
        | read_checkpoint(entries.evals[stored.catalog.training.steps], config.eval.tasks, store, weights)
        for entries in stored.chosen_runs
        if entries.evals
    ]
    shown = [{key: row[key] for key in ("variant", "seed", *METRICS) if row.get(key) is not None} for row in rows]
    if stored.catalog.outside:
        left_out = [entries for entries in stored.catalog.runs if entries.stored_otherwise]
        on_runs = [f"{entries.run} is not scored: {entries.stored_otherwise}." for entries in left_out]
        on_runs += stored.catalog.outside.private_notes
    else:
        on_runs = notes_on_chosen_runs(graph.experiment, stored)
    return Outcome({"runs": rows}, [terminal.records(shown)], on_runs + notes_on_items)


def _notes_on_held_out(graph: Graph) -> list[str]:
    """Held-out text is scored by default, and can take far longer than the tasks that the user has named."""
    is_asked_for = graph.experiment.command_line.only("eval.held_out").overrides or not graph.config.eval.all_tasks
    if HELD_OUT not in graph.items or is_asked_for:
        return []
    passages = graph.item_entries[HELD_OUT].counts["items"]
    return [
        f"Besides the tasks, this scores {counted(passages, 'passage')} of held-out text, for held_out_bits_per_byte. "
        "eval.held_out=null leaves them out."
    ]
