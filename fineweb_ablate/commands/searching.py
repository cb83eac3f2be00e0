"""What the commands that search share: they carry out other commands, and stop where one has only submitted jobs."""

from collections.abc import Callable
from dataclasses import replace

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import COMMANDS, Command
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.results.findings import RunResult
from fineweb_ablate.results.recall import stored_as_it_is_now
from fineweb_ablate.results.scores import read_run

# Far from each other, and from the seeds that users choose.
FIRST_SEARCH_SEED = 2000
FIRST_CONFIRMING_SEED = 9000

# Carries out a command on an experiment.
Execute = Callable[[Command, Experiment], Outcome]


class Submitted(Exception):
    """The search cannot go on until Slurm has run the jobs that `outcome` lists."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome


def until_submitted(search: Callable[[Execute], Outcome], execute: Execute) -> Outcome:
    """The search's outcome, or else that of the first of its commands which has to wait for jobs."""

    def execute_or_stop(command: Command, trial: Experiment) -> Outcome:
        outcome = execute(command, trial)
        if "submitted" in outcome.json:
            raise Submitted(outcome)
        return outcome

    try:
        return search(execute_or_stop)
    except Submitted as submitted:
        outcome = submitted.outcome
        return outcome._replace(display=[*outcome.display, "When they have run, give this command again to go on."])


def as_searched(trial: Experiment) -> Experiment:
    """The trial as it is carried out: a search chooses the runs itself, whatever design the experiment has."""
    settings = replace(
        trial.config.experiment, design="one_at_a_time", runs=None, adds_seeds=False, baseline_seeds=None
    )
    # Its variants are new, and their base model reads the baseline.
    anneal = replace(trial.config.anneal, base_variant=None)
    return replace(trial, config=replace(trial.config, experiment=settings, anneal=anneal))


def train_and_score(trial: Experiment, execute: Execute) -> list[RunResult]:
    """The results of the trial's runs. They get no report, and so count as no look."""
    execute(COMMANDS["eval"], trial)
    stored = stored_as_it_is_now(as_searched(trial))
    return list(filter(None, (read_run(entries, stored.catalog, stored.store) for entries in stored.chosen_runs)))
