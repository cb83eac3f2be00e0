"""Calls the two functions that a command declares: its work, and then its answer."""

from typing import Any

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import Command, load
from fineweb_ablate.workflow.documents import Documents
from fineweb_ablate.workflow.enough_files import is_settled, notes_on_sample, read_enough_files
from fineweb_ablate.workflow.order import Workflow
from fineweb_ablate.workflow.rounds import work_in_rounds


def do_work(command: Command, workflow: Workflow) -> Workflow:
    """Do or queue what is left of the command's work. Returns the workflow of the round that it has reached."""
    if not command.work:
        return workflow
    workflow = read_enough_files(workflow, command.makes_runs, scored=command.does_everything)
    if not is_settled(workflow.graph):
        return workflow
    if command.is_about_runs(workflow.graph.config):
        return work_in_rounds(load(command.work), workflow)
    load(command.work)(workflow)
    return workflow


def work_and_answer(command: Command, workflow: Workflow) -> Outcome:
    """Do what is left of the command's work, get its answer, and close the experiment's record."""
    workflow = do_work(command, workflow)
    experiment = workflow.graph.experiment
    available: dict[str, Any] = {
        "config": experiment.config,
        "experiment": experiment,
        "workflow": workflow,
        "documents": Documents(workflow),
    }
    outcome = load(command.answer)(**{name: available[name] for name in command.needs})
    # Variants that a narrowed command leaves out may have other entries under the same labels.
    if not experiment.is_narrowed:
        workflow.recorder.finish(command.does_everything)
    return outcome._replace(notes=outcome.notes + workflow.notes + notes_on_sample(workflow.graph))
