"""The verdicts of a factorial experiment, from its store alone."""

from collections.abc import Collection, Mapping, Sequence

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.results.findings import RunResult
from fineweb_ablate.results.judge import Verdicts


def judge_factorial(
    experiment: StoredExperiment, runs: Sequence[RunResult], missing: Mapping[Run, str], too_costly: Collection[str]
) -> tuple[Verdicts, list[str]]:
    """A verdict for each candidate, and the notes on them."""
    raise NotImplementedError
