"""The Python API. The command line is a thin layer over `execute`.

    import fineweb_ablate

    results = fineweb_ablate.run("experiment=demo")   # or, later and from anywhere: fineweb_ablate.load("workdir")
    results.verdicts

The rest is imported only within a call, so that importing this is quick and cannot meet the caller's own eval.py.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fineweb_ablate.commands.registry import COMMANDS
from fineweb_ablate.errors import UserError
from fineweb_ablate.process_state import environment_restored, our_libraries
from fineweb_ablate.text import unknown

if TYPE_CHECKING:
    import pandas as pd

    from fineweb_ablate.commands.outcome import Outcome
    from fineweb_ablate.experiment.settings import Config
    from fineweb_ablate.results.catalog import StoredExperiment
    from fineweb_ablate.results.findings import Findings

PathLike = str | os.PathLike[str]
SWEEP_FLAGS = ("-m", "--multirun")


class Results:
    """One experiment in a store, as pandas frames. `run` and `load` return it.

    Each frame is read when it is first asked for, and needs no input file, plug-in or network.
    """

    def __init__(self, experiment: "StoredExperiment", notes: Sequence[str] | None = None, report: Path | None = None):
        self._experiment = experiment
        # A ladder's smallest scale has every variant.
        self._with_all_variants = replace(experiment, catalog=experiment.catalog.rungs[0])
        self._notes = notes
        self.name = experiment.catalog.name
        self.variants = self._with_all_variants.chosen_variants
        # The metric that decides.
        self.metric = experiment.catalog.judging.metric
        # The page that `run` wrote. `load` writes none.
        self.report = report

    def __repr__(self) -> str:
        return f"<Results of {self.name}: {', '.join(self.variants)}>"

    @cached_property
    def verdicts(self) -> "pd.DataFrame":
        """A row for each variant but the baseline, as `decide` returns it.

        As with `report`, seeing the verdicts of a half-finished experiment counts as a look. A ladder's have the
        further columns `scale` and `trend`.
        """
        with _call():
            from fineweb_ablate.results.frames import verdicts_frame

            return verdicts_frame(self._findings)

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """Every score of every checkpoint: `variant`, `seed`, `step`, `tokens`, `task`, `metric` and `value`.

        The task "overall" has the means, on which verdicts rest. A ladder's also have `scale` and `parameters`.
        """
        with _call():
            from fineweb_ablate.results.frames import scores_frame

            return scores_frame(self._experiment)

    @cached_property
    def gains(self) -> "pd.DataFrame":
        """For a ladder, a row for each variant and scale: its gain with an interval, and what that is worth."""
        with _call():
            from fineweb_ablate.results.frames import gains_frame

            return gains_frame(self._findings)

    @cached_property
    def transfer(self) -> "pd.DataFrame":
        """For a ladder, a row for each two scales and each task: `small`, `large`, `agreement` and `noise_allows`.

        The task "overall" is the deciding metric.
        """
        with _call():
            from fineweb_ablate.results.frames import transfer_frame

            return transfer_frame(self._findings)

    @cached_property
    def funnel(self) -> "pd.DataFrame":
        """A row for each variant and rule, in order: `documents_in`, `dropped` and `documents_kept`."""
        with _call():
            from fineweb_ablate.results.frames import funnel_frame

            return funnel_frame(self._with_all_variants)

    @cached_property
    def shares(self) -> "pd.DataFrame":
        """A row for each `top` or `bottom` of each variant, with the `threshold` that it came to."""
        with _call():
            from fineweb_ablate.results.frames import shares_frame

            return shares_frame(self._with_all_variants)

    @cached_property
    def missing_values(self) -> "pd.DataFrame":
        """A row for each column that a rule reads: the `documents` that reach it, those `missing`, those `dropped`."""
        with _call():
            from fineweb_ablate.results.frames import missing_values_frame

            return missing_values_frame(self._with_all_variants)

    @cached_property
    def passes(self) -> "pd.DataFrame":
        """A row for each band of an upsampling, with its `copies`, its `tokens`, and a run's `passes` over it."""
        with _call():
            from fineweb_ablate.results.frames import passes_frame

            return passes_frame(self._experiment)

    def documents(self, variant: str, text: bool = False) -> "pd.DataFrame":
        """A row for each extracted document: `id`, `url`, `file`, `dropped_by`, and a column for each signal.

        `dropped_by` names the first rule that the document fails, and is missing if it is kept. With `text`, there is
        also the text as it was extracted.
        """
        with _call():
            from fineweb_ablate.results.frames import documents_frame

            return documents_frame(self._with_all_variants, variant, with_text=text)

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the verdicts, such as what has changed since they were made."""
        if self._notes is not None:
            return list(self._notes)
        with _call():
            experiment = self._experiment
            has_runs = self._with_all_variants.catalog.scored_runs(experiment.store)
            return list(self._findings.notes if has_runs else [*experiment.notes, *experiment.catalog.notes])

    @cached_property
    def _findings(self) -> "Findings":
        from fineweb_ablate.results.ladder import findings_of

        return findings_of(self._experiment)


def run(*overrides: str, config_dir: PathLike | None = None) -> Results:
    """Do what `fineweb-ablate run OVERRIDES` does, and return the results.

    Each override is one string, such as "experiment=demo", and "-m" makes a sweep. `config_dir` stands for
    --config-dir. With executor=slurm this returns once the jobs are submitted: `load` the results when they have run.
    A mistake raises UserError, and work that fails raises StageFailed.
    """
    for override in overrides:
        if not isinstance(override, str):
            raise UserError(f'Each override is one string, such as "experiment=demo", and {override!r} is not.')
        if override.startswith("-") and override not in SWEEP_FLAGS:
            raise UserError(f'{override!r} is for the command line. Give your own files as config_dir="conf".')
    outcomes: list[Outcome] = []
    execute(
        "run",
        [override for override in overrides if override not in SWEEP_FLAGS],
        config_dir=config_dir,
        multirun=any(flag in overrides for flag in SWEEP_FLAGS),
        receive=lambda _, outcome: outcomes.append(outcome),
        one_experiment=True,
    )
    (outcome,) = outcomes
    assert outcome.experiment
    page = outcome.json.get("report")
    return Results(outcome.experiment, outcome.notes, Path(page) if page else None)


def load(workdir: PathLike, experiment: str | None = None) -> Results:
    """The results of an experiment, from its store alone.

    `experiment` is a name, or an id as `gc` lists them. By default it is the latest experiment that has results.
    If a later one has none yet, the results' `notes` say so.
    """
    with _call():
        from fineweb_ablate.results.recall import recall_by_name

        return Results(recall_by_name(Path(workdir), experiment))


def execute(
    command: str,
    overrides: Sequence[str],
    *,
    config_dir: PathLike | None,
    multirun: bool,
    receive: Callable[["Config", "Outcome"], None],
    one_experiment: bool = False,
) -> None:
    """Carry out any command, and pass each of its experiments' outcomes to `receive`."""
    if command not in COMMANDS:
        raise UserError(unknown("command", command, COMMANDS))
    with _call():
        from fineweb_ablate.commands.dispatch import carry_out
        from fineweb_ablate.store.command_line import CommandLine

        line = CommandLine(tuple(overrides), Path(config_dir) if config_dir else None, multirun)
        carry_out(COMMANDS[command], line, receive, one_experiment)


@contextmanager
def _call() -> Iterator[None]:
    """Surrounds each call, so that it leaves the caller's process as it was and raises only public errors."""
    # Some libraries set variables when they are imported.
    with environment_restored(), our_libraries():
        from fineweb_ablate.library_errors import as_public_errors

        with as_public_errors():
            yield
