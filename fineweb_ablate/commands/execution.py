"""One command on one experiment: sets up the executor and the record, has the work done, and gets the answer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fineweb_ablate.commands.answering import work_and_answer
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import COMMANDS, Command, load
from fineweb_ablate.commands.searching import as_searched
from fineweb_ablate.config.compose import Composed, LauncherChoice
from fineweb_ablate.errors import UserError
from fineweb_ablate.executors.local import LocalExecutor, usable_cores
from fineweb_ablate.executors.protocol import RUN_STAGES
from fineweb_ablate.executors.work_log import WorkLog
from fineweb_ablate.executors.worker_pool import WorkerPool
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.results.catalog_files import has_catalog
from fineweb_ablate.results.recorded import catalog_for, id_of
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import SEARCH_SUFFIX, Recorder, read_record
from fineweb_ablate.workflow.enough_files import read_enough_files, refuse_auto
from fineweb_ablate.workflow.order import Workflow
from fineweb_ablate.workflow.repair import repairing


class Execution:
    """Carries out one command on one experiment.

    `launched` has what the jobs of one of Hydra's launchers have computed, if the work was left to one.
    """

    def __init__(
        self, command: Command, experiment: Experiment, pool: WorkerPool, launched: dict[str, str] | None
    ) -> None:
        self.command = command
        self.experiment = experiment
        self.pool = pool
        self.launched = launched
        self.log = WorkLog(computed=dict(launched or {}))
        self.is_search = "execute" in command.needs
        if self.is_search or experiment.config.experiment.design == "factorial":
            refuse_auto(experiment, "A search" if self.is_search else "A factorial design")
        self.recorder = start_recording(experiment, self.is_search)

    def outcome(self) -> Outcome:
        if self.is_search:
            if self.experiment.config.experiment.scales:
                raise UserError(f"{self.command.name} chooses its own runs. Give it experiment.scales=null scale=NAME.")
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
        return self._execute(command, as_searched(trial), makes_results=command.does_everything)

    def _execute(self, command: Command, experiment: Experiment, makes_results: bool) -> Outcome:
        outcome, damage = repairing(partial(self._execute_once, command, experiment, makes_results), self.recorder)
        return outcome._replace(notes=damage + outcome.notes)

    def _execute_once(self, command: Command, experiment: Experiment, makes_results: bool) -> Outcome:
        settings = experiment.config.executor
        if settings.name == "slurm" and command.work:
            from fineweb_ablate.commands.submission import submit

            return submit(
                command, experiment, recorder=self.recorder, pool=self.pool, log=self.log, makes_results=makes_results
            )
        if settings.name == "slurm":
            # There, `workers` counts jobs, and not this machine's processes.
            settings = replace(settings, workers=None)
        executor = _executor_type(settings)(
            store=experiment.config.store,
            settings=settings,
            pool=self.pool,
            log=self.log,
            is_cancelled=self.recorder.is_cancelled,
            left_to_other_jobs=() if self.launched is None else RUN_STAGES,
        )
        workflow = Workflow(
            Graph(experiment), self.recorder, executor=executor, here=executor, makes_results=makes_results
        )
        return work_and_answer(command, workflow)


def start_recording(experiment: Experiment, is_search: bool = False) -> Recorder:
    """The recorder of the experiment, or of a search on it."""
    store = Store(experiment.config.store)
    suffix = SEARCH_SUFFIX if is_search else ""
    record_id = id_of(experiment) + suffix
    record = read_record(store.folder, record_id)
    if record and not has_catalog(store, record_id):
        # Results from before there were catalogs get one now, while their record is still as they left it.
        catalog_for(record, store, needs_results=True)
    return Recorder(
        store=store.folder,
        record_id=record_id,
        name=experiment.name + suffix,
        line=experiment.command_line,
        has_variants=bool(experiment.variants),
    )


def launch_points(command: Command, composed: Sequence[Composed], launcher: LauncherChoice) -> dict[str, str]:
    """Have a launcher do the work of each point of a sweep, and return the label of each key that was computed.

    The points write no report, since a verdict on a part of the seeds would count as a look.
    """
    from fineweb_ablate.executors.launcher import launch, points_sharing_this_machine

    if command.makes_runs and any(experiment.goes_in_rounds for experiment, _ in composed):
        raise UserError(
            "A launcher's jobs are fixed at the start, and this design chooses its runs as it goes. "
            "Leave out hydra/launcher, and use executor=slurm or executor=ray."
        )
    sharing = points_sharing_this_machine(launcher, sum(len(points) for _, points in composed))
    cores = usable_cores() // sharing if sharing > 1 else None
    overrides_by_point = []
    actions = []
    for experiment, points in composed:
        recorder = start_recording(experiment)
        for overrides, part in points:
            overrides_by_point.append(overrides)
            actions.append(partial(_work_on_point, command.name, part, recorder, cores))
    computed_by_point = launch(launcher, overrides_by_point, actions)
    return {key: label for computed in computed_by_point for key, label in computed.items()}


def _work_on_point(
    command_name: str, part: Experiment, recorder: Recorder, cores: int | None, pool: WorkerPool
) -> dict[str, str]:
    """What one of the launcher's jobs does. `cores` is its share of a machine that it does not have to itself."""
    command = COMMANDS[command_name]
    settings = part.config.executor
    if cores is not None and not settings.workers:
        settings = replace(settings, workers=max(1, cores // settings.threads))
    executor = _executor_type(settings)(
        store=part.config.store, settings=settings, pool=pool, is_cancelled=recorder.is_cancelled
    )
    workflow = Workflow(Graph(part), recorder, executor=executor, here=executor, makes_results=command.makes_runs)
    work = load(command.work_of_a_point or str(command.work))
    repairing(lambda: work(read_enough_files(workflow, command.makes_runs, command.does_everything)), recorder)
    return executor.log.computed


def _executor_type(settings: ExecutorConfig) -> type[LocalExecutor]:
    if settings.name == "ray":
        from fineweb_ablate.executors.ray import RayExecutor

        return RayExecutor
    return LocalExecutor
