"""What the workflow asks of an executor.

The workflow makes these calls in the order of the work. A local executor carries out each before it returns. Slurm's
queues jobs that wait for one another, so the same calls give the same order there.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.store.tasks import Task

# The stages that make a run, in order. They may need a GPU, and their tasks exist only once the run's stream does.
RUN_STAGES = ("train", "eval")

# These may be carried out by a later job. Their first argument is `state`, or that job's copy of it.
Action = Callable[[Any], object]
RunAction = Callable[[Any, Sequence[Run], Sequence[str]], object]


class Executor(Protocol):
    @property
    def has_queued_work(self) -> bool:
        """Whether some of what was asked is left to jobs that have not finished."""

    def compute(self, tasks: Sequence[Task]) -> None:
        """Fill the entries of these tasks, and of all that they read."""

    def then(self, label: str, key: str, action: Action, state: Any) -> None:
        """Call `action` once all that was asked before is done. If it raises, nothing that follows is done.

        `key` is equal for actions that do the same, so that none is queued twice.
        """

    def make_runs(self, graph: Graph, scored: bool, action: RunAction, state: Any) -> None:
        """Train the graph's chosen runs, and score them if `scored`, by calling `action(state, runs, stages)`."""
