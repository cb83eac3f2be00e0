"""Sends each experiment of a command line to where it is to run."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.run import carry_out
from fineweb_ablate.config.compose import Composed, compose
from fineweb_ablate.config.overrides import quoted
from fineweb_ablate.errors import UserError
from fineweb_ablate.executors.launcher import Launcher
from fineweb_ablate.executors.local import MODEL_STAGES, LocalExecutor, usable_cores
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.inputs.network import offline
from fineweb_ablate.store.command_line import CommandLine
from fineweb_ablate.store.records import Ledger, read_records

COMPUTING = ("run", "data", "train", "eval", "export")
OFFLINE = ("plan", "status", "cancel", "gc")
RECALLING = ("report", "dashboard", "status", "cancel")


def outcomes(command: str, line: CommandLine) -> Iterator[tuple[Config, Outcome]]:
    with offline(command in OFFLINE or "offline=true" in line.overrides):
        yield from _outcomes(command, line)


COMMAND_KEYS = (
    *("out", "inputs", "retrain", "delete", "forget", "plan", "tracker", "classifier", "tail", "rule", "document"),
    *("discover", "good", "bad", "select", "budget", "format", "count_tokens"),
)


def _outcomes(command: str, line: CommandLine) -> Iterator[tuple[Config, Outcome]]:
    composed, choice = compose(line, COMMAND_KEYS, merges=command != "export")
    launcher = Launcher(*choice) if choice else None
    notes = []
    if command in RECALLING and (recalled := _recall(command, line, composed[0].experiment)):
        os.chdir(recalled.folder)
        composed, _ = compose(recalled, COMMAND_KEYS)
        notes.append(f"This is about the latest experiment that fits: {composed[0].experiment.command_line}")
    for experiment, _ in composed:
        _check(command, experiment.config, launcher)

    computed = _launch(command, composed, launcher) if launcher and command in COMPUTING else None
    for experiment, _ in composed:
        outcome = _answer(command, experiment, computed)
        remarks = notes + outcome.notes
        yield experiment.config, Outcome(outcome.json | {"notes": remarks}, outcome.display, remarks)


def _answer(command: str, experiment: Experiment, launched: dict[str, str] | None) -> Outcome:
    ledger, computed, reused = Ledger(experiment, command == "select"), dict[str, str](), dict[str, str]()

    def execute(step: str, own: Experiment) -> Outcome:
        outcome, executor = _execute(step, own, launched, ledger)
        computed.update(executor.computed)
        reused.update(executor.reused)
        return outcome

    if command == "select":
        from fineweb_ablate.commands.select.command import select

        outcome = select(experiment, execute)
    else:
        outcome = execute(command, experiment)
    work = {"computed": list(computed.values()), "reused": [own for key, own in reused.items() if key not in computed]}
    return outcome._replace(json=outcome.json | work)


def _execute(
    command: str, experiment: Experiment, launched: dict[str, str] | None, ledger: Ledger
) -> tuple[Outcome, LocalExecutor]:
    config = experiment.config
    name = config.executor.name if command in COMPUTING or config.executor.name == "ray" else "local"
    if name == "slurm":
        from fineweb_ablate.executors.slurm.executor import submit

        return submit(command, experiment, ledger)
    # With executor=slurm, `workers` counts jobs, and not this machine's processes.
    settings = replace(config.executor, workers=None) if config.executor.name == "slurm" else config.executor
    executor = _executor_type(name)(config.store, settings, ledger, () if launched is None else MODEL_STAGES)
    executor.computed |= launched or {}
    outcome = carry_out(command, Graph(experiment), executor)
    if launched:
        # The launcher's jobs may have worked for other experiments too.
        used = {name.partition("/")[2] for names in ledger.used.values() for name in names}
        executor.computed = {key: label for key, label in executor.computed.items() if key in used}
    return outcome, executor


def _executor_type(name: str) -> type[LocalExecutor]:
    if name == "ray":
        from fineweb_ablate.executors.ray import RayExecutor

        return RayExecutor
    return LocalExecutor


def _launch(command: str, composed: Sequence[Composed], launcher: Launcher) -> dict[str, str]:
    """Returns what the jobs computed. They write no report: a verdict on a part of the seeds would count as a look."""
    jobs = [(*job, Ledger(experiment)) for experiment, own in composed for job in own]
    cores = usable_cores() // sharing if (sharing := launcher.jobs_on_this_machine(len(jobs))) > 1 else None
    work = {"run": "eval", "export": "data"}.get(command, command)
    actions = [partial(_do_part, work, part, ledger, cores) for _, part, ledger in jobs]
    return {key: label for done in launcher.launch([job[0] for job in jobs], actions) for key, label in done.items()}


def _do_part(command: str, part: Experiment, ledger: Ledger, cores: int | None) -> dict[str, str]:
    settings = part.config.executor
    if cores is not None and not settings.workers:
        settings = replace(settings, workers=max(1, cores // settings.threads))
    executor = _executor_type(settings.name)(part.config.store, settings, ledger)
    carry_out(command, Graph(part), executor)
    return executor.computed


def _recall(command: str, line: CommandLine, experiment: Experiment) -> CommandLine | None:
    """The latest recorded command line that holds all of this one, so that a sweep need not be typed again."""
    config, given = experiment.config, experiment.command_line.defining
    # Commands such as `classifier train` leave a record with no variants, which is no experiment to ask about.
    if config.scores or (experiment.variants and Ledger(experiment).file.exists()):
        return None
    for record in sorted(read_records(config.store), key=lambda record: record.command_line.defining != given):
        recorded = record.command_line
        folder = (config.store / recorded.folder).resolve()
        if not (record.has_variants and given <= recorded.defining and folder.is_dir()):
            continue
        if command in ("report", "dashboard") and not any(label.startswith("stream ") for label in record.entries):
            continue
        # A report on an experiment that is named must not turn into one with other settings.
        if command in ("report", "dashboard") and experiment.variants and (line.multirun or not recorded.multirun):
            return None
        added = [override for override in line.without("workdir").overrides if override not in recorded.overrides]
        workdir = quoted(str(config.store.parent))
        return replace(recorded, overrides=(*recorded.overrides, *added, f"workdir={workdir}"), folder=folder)
    return None


def _check(command: str, config: Config, launcher: Launcher | None) -> None:
    if config.eval.checkpoint and command not in ("eval", "fetch"):
        raise UserError("eval.checkpoint is for the eval command.")
    is_for_stored_runs = config.only_variant or config.seed is not None or config.tracker.name != "none"
    if config.scores and (command != "report" or is_for_stored_runs):
        raise UserError("scores is for the report command, which then takes no variant, seed or tracker.")
    if (config.rule or config.document) and command != "inspect":
        raise UserError("rule and document are for the inspect command.")
    if config.corpora and command not in ("classifier", "discover"):
        raise UserError("Corpora are named only for the classifier and discover commands.")
    if (config.delete or config.forget) and command != "gc":
        raise UserError("delete and forget are for the gc command.")
    if launcher and command in COMPUTING and config.executor.name == "slurm":
        raise UserError("executor=slurm submits the whole sweep itself. Leave out hydra/launcher.")
    for key, folder in (
        ("workdir", config.workdir),
        ("out", Path(config.out or ".") if command == "export" else Path()),
    ):
        if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
            raise UserError(f"{key} must be a folder, and {file} is a file.")
