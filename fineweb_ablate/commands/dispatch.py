"""Carries out a command line: composes its experiments, and gives the command what it needs for each.

A command's answer names what it needs by its parameters:

    config        the settings
    experiment    the experiment's definition
    workflow      the graph, and the means to compute any part of it
    documents     samples of a recipe's documents, and stored work on texts
    stored        a stored experiment, which is found without its inputs
    execute       a function that carries out another command on an experiment of this one's making
"""

from collections.abc import Callable
from dataclasses import replace

from fineweb_ablate.commands import keys
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import Command, load
from fineweb_ablate.config.compose import compose, notes_on_edition
from fineweb_ablate.errors import UserError
from fineweb_ablate.executors.work_log import WorkLog
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.inputs.network import offline
from fineweb_ablate.results.recall import read_typed, recall
from fineweb_ablate.stages.registry import all_stages
from fineweb_ablate.store.command_line import CommandLine
from fineweb_ablate.store.files import check_is_folder
from fineweb_ablate.store.records import read_record
from fineweb_ablate.text import unknown

# Besides the stages, executor.stages takes these groups of them.
STAGE_GROUPS = ("all", "data", "report")

# Called with each experiment's settings and outcome, as soon as it has one.
Receiver = Callable[[Config, Outcome], None]


def carry_out(command: Command, line: CommandLine, receive: Receiver, one_experiment: bool = False) -> None:
    """With `one_experiment`, a sweep that makes several is refused before any work."""
    line = replace(line, overrides=command.as_overrides(line.overrides))
    ignored = keys.notes_on_ignored_keys(command, line)

    def pass_on(config: Config, outcome: Outcome) -> None:
        notes = list(dict.fromkeys([*ignored, *outcome.notes]))
        json = WorkLog().as_json() | outcome.json | {"notes": notes}
        receive(config, outcome._replace(json=json, notes=notes))

    with offline(command.is_offline):
        if "stored" in command.needs:
            _read(command, line, pass_on)
        else:
            _compute(command, line, pass_on, one_experiment)


def _read(command: Command, line: CommandLine, receive: Receiver) -> None:
    typed = read_typed(line, keys.command_keys())
    for experiment in typed.experiments:
        _check(command, experiment.config)
    if typed.config.scores:
        if typed.problem:
            raise typed.problem
        for experiment in typed.experiments:
            receive(experiment.config, load("report:report_on_file")(experiment))
        return
    answer = load(command.answer)
    with offline(typed.config.offline):
        for stored in recall(typed, command.needs_results):
            outcome = answer(stored, typed.config) if "config" in command.needs else answer(stored)
            record = read_record(stored.store.folder, stored.record_id)
            its_line = record.line_in(stored.store.folder) if record else typed.experiments[0].command_line
            receive(typed.config, _with_note_on_edition(outcome, its_line))


def _compute(command: Command, line: CommandLine, receive: Receiver, one_experiment: bool) -> None:
    # A command that only reads the store starts sooner without these.
    from fineweb_ablate.commands.destinations import check_destinations
    from fineweb_ablate.commands.execution import Execution, launch_points
    from fineweb_ablate.executors.worker_pool import worker_pool

    composed, launcher = compose(line, keys.command_keys(), merges=command.merges_sweep_of(line))
    experiments = [experiment for experiment, _ in composed]
    if one_experiment and len(experiments) > 1:
        raise UserError(f"This sweep makes {len(experiments)} experiments, since more than the data differs. Run each.")
    for experiment in experiments:
        _check(command, experiment.config)
        if launcher and command.work and experiment.config.executor.name == "slurm":
            raise UserError("executor=slurm submits the whole sweep itself. Leave out hydra/launcher.")
    if command.destination:
        destinations = map(load(command.destination), experiments)
        check_destinations(command.name, list(filter(None, destinations)))

    with offline(any(experiment.config.offline for experiment in experiments)), worker_pool() as pool:
        launched = launch_points(command, composed, launcher) if launcher and command.work else None
        for experiment in experiments:
            outcome = Execution(command, experiment, pool, launched).outcome()
            receive(experiment.config, _with_note_on_edition(outcome, experiment.command_line))


def _with_note_on_edition(outcome: Outcome, line: CommandLine) -> Outcome:
    """The note is for whoever gives the command, and so stays out of reports and cards."""
    return outcome._replace(notes=[*notes_on_edition(line), *outcome.notes])


def _check(command: Command, config: Config) -> None:
    keys.check_keys(command, config)
    if problem := command.problem_with(config):
        raise UserError(problem)
    stage_names = {*STAGE_GROUPS, *(stage.name for stage in all_stages())}
    for name in config.executor.stages.keys() - stage_names:
        raise UserError(f"executor.stages: {unknown('stage', name, stage_names)}")
    check_is_folder("workdir", config.workdir)
