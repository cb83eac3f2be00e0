"""The rounds of a factorial experiment."""

from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.results.catalog import StoredExperiment


def next_round(graph: Graph, stored: StoredExperiment) -> Experiment | None:
    """What follows a round whose data is built and whose runs are scored. None after the last."""
    raise NotImplementedError
