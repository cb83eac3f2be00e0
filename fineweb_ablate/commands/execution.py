"""One command on one experiment: sets up the executor and the record, has the work done, and gets the answer."""

import inspect
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import COMMANDS, Command, load
from fineweb_ablate.config.compose import Composed, LauncherChoice
from fineweb_ablate.executors.local import LocalExecutor, usable_cores
from fineweb_ablate.executors.protocol import RUN_STAGES
from fineweb_ablate.executors.work_log import WorkLog
from fineweb_ablate.executors.worker_pool import WorkerPool
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report import terminal
from fineweb_ablate.results.catalog_files import has_catalog
from fineweb_ablate.results.recall import catalog_for, id_of
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import SEARCH_SUFFIX, Recorder, experiment_id, read_record
from fineweb_ablate.workflow.documents import Documents
from fineweb_ablate.workflow.order import Workflow
from fineweb_ablate.workflow.repair import repairing


class Execution:
    """`launched` has what the jobs of one of Hydra's launchers have computed, if the work was left to one."""

    def __init__(
        self, command: Command, experiment: Experiment, pool: WorkerPool, launched: dict[str, str] | None
    ) -> None:
        self.command = command
        self.experiment = experiment
        self.pool = pool
        self.launched = launched
        self.log = WorkLog(computed=dict(launched or {}))
        self.is_search = "execute" in _parameters(command)
        self.recorder = start_recording(experiment, self.is_search)

    def outcome(self) -> Outcome:
        if self.is_search:
            outcome = load(self.command.answer)(experiment=self.experiment, execute=self._execute_for_search)
        else:
            outcome = self._execute(self.command, self.experiment, self.command.makes_runs)
        if self.launched:
            # The launcher's jobs may have worked for other experiments too.
            used = {name.partition("/")[2] for names in self.recorder.used.values() for name in names}
            self.log.computed = {key: label for key, label in self.log.computed.items() if key in used}
        return outcome._replace(json=self.log.as_json() | outcome.json)

    def _execute_for_search(self, command: Command, trial: Experiment) -> Outcome:
        # Only the confirmation is a result. The search's own gains are flattered by it.
        return self._execute(command, trial, makes_results=command.does_everything)

    def _execute(self, command: Command, experiment: Experiment, makes_results: bool) -> Outcome:
        outcome, damage = repairing(partial(self._execute_once, command, experiment, makes_results), self.recorder)
        return outcome._replace(notes=damage + outcome.notes)

    def _execute_once(self, command: Command, experiment: Experiment, makes_results: bool) -> Outcome:
        settings = experiment.config.executor
        if settings.name == "slurm" and command.work:
            return self._submit(command, experiment, makes_results)
        if settings.name == "slurm":
            # There, `workers` counts jobs, and not this machine's processes.
            settings = replace(settings, workers=None)
        executor = self._local_executor(settings, leaves_runs_to_jobs=self.launched is not None)
        workflow = Workflow(Graph(experiment), self.recorder, executor, executor, makes_results)
        if command.work:
            load(command.work)(workflow)
        return _answer(command, workflow)

    def _submit(self, command: Command, experiment: Experiment, makes_results: bool) -> Outcome:
        """Queue what is left of the work, and the answer behind it. With nothing left, answer here."""
        from fineweb_ablate.executors.slurm.executor import submitting
        from fineweb_ablate.executors.slurm.queue import job_ids
        from fineweb_ablate.executors.slurm.resources import with_device_chosen

        config, notes = experiment.config, list[str]()
        if command.makes_runs:
            settings, notes = with_device_chosen(config.executor, "eval" if config.eval.checkpoint else "train")
            config = replace(config, executor=settings)
        graph = Graph(replace(experiment, config=config))
        here = self._local_executor(replace(config.executor, workers=1), leaves_runs_to_jobs=True)
        with submitting(config.store, config.executor, experiment_id(self.recorder.id), self.log) as slurm:
            workflow = Workflow(graph, self.recorder, slurm, here, makes_results)
            load(str(command.work))(workflow)
            if slurm.has_queued_work or command.answers_in_a_job:
                label = "report" if command.does_everything else f"finish {command.name}"
                slurm.queue_action(
                    label, self._key_of_answer(command, graph), partial(_finish_in_a_job, command.name), workflow
                )
        if not slurm.has_queued_work:
            # No job is left to send the runs to the tracker, so the local executor goes through the work once more.
            workflow = replace(workflow, executor=here)
            load(str(command.work))(workflow)
            return _answer(command, workflow)

        already_queued = job_ids(slurm.already_queued)
        message = f"Submitted {len(slurm.submitted)} jobs or arrays; {len(already_queued)} were queued already."
        if config.eval.checkpoint:
            message += (
                f" When they have run, give this command again for the scores. Logs: {slurm.last_jobs[0].folder.parent}"
            )
        else:
            message += " `status` follows them."
        table = [terminal.records(slurm.submitted)] if slurm.submitted else []
        return Outcome(
            json={"submitted": slurm.submitted, "already_queued": already_queued},
            display=[*table, message],
            notes=[*notes, *slurm.notes],
            experiment=workflow.stored() if command.does_everything else None,
        )

    def _key_of_answer(self, command: Command, graph: Graph) -> str:
        config = graph.config
        # The runs' own entries are left out, since they become known only as the jobs go on.
        data = sorted(
            name
            for names in self.recorder.used.values()
            for name in names
            if name.startswith(("stream/", "supply/", "select/", "items/"))
        )
        return key_of([command.name, data, config.experiment, config.scale, config.eval, config.tracker, config.out])

    def _local_executor(self, settings: ExecutorConfig, leaves_runs_to_jobs: bool) -> LocalExecutor:
        return _executor_type(settings)(
            store=self.experiment.config.store,
            settings=settings,
            pool=self.pool,
            log=self.log,
            is_cancelled=self.recorder.is_cancelled,
            left_to_other_jobs=RUN_STAGES if leaves_runs_to_jobs else (),
        )


def start_recording(experiment: Experiment, is_search: bool = False) -> Recorder:
    """The recorder of the experiment, or of a search on it."""
    store, suffix = Store(experiment.config.store), SEARCH_SUFFIX if is_search else ""
    record_id = id_of(experiment) + suffix
    record = read_record(store.folder, record_id)
    if record and not has_catalog(store, record_id):
        # Results from before there were catalogs get one now, while their record is still as they left it.
        catalog_for(record, store, needs_results=True)
    return Recorder(
        store.folder, record_id, experiment.name + suffix, experiment.command_line, bool(experiment.variants)
    )


def launch_points(command: Command, composed: Sequence[Composed], launcher: LauncherChoice) -> dict[str, str]:
    """Have a launcher do the work of each point of a sweep, and return what was computed.

    The points write no report, since a verdict on a part of the seeds would count as a look.
    """
    from fineweb_ablate.executors.launcher import launch, points_sharing_this_machine

    points = [(overrides, part, start_recording(whole)) for whole, parts in composed for overrides, part in parts]
    sharing = points_sharing_this_machine(launcher, len(points))
    cores = usable_cores() // sharing if sharing > 1 else None
    actions = [partial(_work_on_point, command.name, part, recorder, cores) for _, part, recorder in points]
    computed_by_point = launch(launcher, [overrides for overrides, _, _ in points], actions)
    return {key: label for computed in computed_by_point for key, label in computed.items()}


def _work_on_point(
    command_name: str, part: Experiment, recorder: Recorder, cores: int | None, pool: WorkerPool
) -> dict[str, str]:
    command, settings = COMMANDS[command_name], part.config.executor
    if cores is not None and not settings.workers:
        settings = replace(settings, workers=max(1, cores // settings.threads))
    executor = _executor_type(settings)(part.config.store, settings, pool, is_cancelled=recorder.is_cancelled)
    work = load(command.work_of_a_point or str(command.work))
    repairing(partial(work, Workflow(Graph(part), recorder, executor, executor, command.makes_runs)), recorder)
    return executor.log.computed


def _finish_in_a_job(command_name: str, workflow: Workflow) -> None:
    """The last job of a submission. Going through the work again finds it all stored, and records it."""
    command = COMMANDS[command_name]
    load(str(command.work))(workflow)
    outcome = _answer(command, workflow)
    terminal.show(outcome.display, [note for note in outcome.notes if note not in workflow.notes], sys.stdout)


def _answer(command: Command, workflow: Workflow) -> Outcome:
    experiment = workflow.graph.experiment
    available: dict[str, Any] = {
        "config": experiment.config,
        "experiment": experiment,
        "workflow": workflow,
        "documents": Documents(workflow),
    }
    outcome = load(command.answer)(**{name: available[name] for name in _parameters(command)})
    # Variants that a narrowed command leaves out may have other entries under the same labels.
    if not experiment.is_narrowed:
        workflow.recorder.finish(command.does_everything)
    return outcome._replace(notes=outcome.notes + workflow.notes)


def _parameters(command: Command) -> list[str]:
    return list(inspect.signature(load(command.answer)).parameters)


def _executor_type(settings: ExecutorConfig) -> type[LocalExecutor]:
    if settings.name == "ray":
        from fineweb_ablate.executors.ray import RayExecutor

        return RayExecutor
    return LocalExecutor
