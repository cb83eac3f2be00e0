"""The run command: all that an experiment still lacks, and then its report."""

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.report import report
from fineweb_ablate.workflow.added_seeds import check_budget
from fineweb_ablate.workflow.order import Workflow


def make_scored_runs(workflow: Workflow) -> None:
    if workflow.graph.config.experiment.adds_seeds:
        check_budget(workflow.graph.experiment)
    workflow.make_runs(scored=True)


def run(workflow: Workflow) -> Outcome:
    return report(workflow.stored(), workflow.graph.config)
