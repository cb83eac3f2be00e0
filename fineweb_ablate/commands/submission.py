"""A command with executor=slurm: queues what is left of its work, and a last job that gives its answer."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from fineweb_ablate.commands.answering import do_work, work_and_answer
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import COMMANDS, Command
from fineweb_ablate.console import console
from fineweb_ablate.errors import Cancelled
from fineweb_ablate.executors.local import LocalExecutor
from fineweb_ablate.executors.protocol import RUN_STAGES
from fineweb_ablate.executors.slurm.executor import QueueIsFull, SlurmExecutor, submitting
from fineweb_ablate.executors.slurm.queue import job_ids
from fineweb_ablate.executors.slurm.resources import with_device_chosen
from fineweb_ablate.executors.work_log import WorkLog
from fineweb_ablate.executors.worker_pool import WorkerPool
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report import terminal
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.records import Recorder, experiment_id
from fineweb_ablate.text import counted, printable
from fineweb_ablate.workflow.enough_files import is_settled, notes_on_sample
from fineweb_ablate.workflow.order import Workflow

SECONDS_BETWEEN_TRIES = 30


def submit(
    command: Command, experiment: Experiment, *, recorder: Recorder, pool: WorkerPool, log: WorkLog, makes_results: bool
) -> Outcome:
    """Say what was queued. With nothing left to queue, give the command's own answer."""
    notes: list[str] = []
    if command.makes_runs:
        experiment, notes = _with_device_chosen(experiment)
    config = experiment.config
    # This may be a login node, so it gets one worker, for small things such as the tokenizer.
    here = LocalExecutor(
        store=config.store,
        settings=replace(config.executor, workers=1),
        pool=pool,
        log=log,
        is_cancelled=recorder.is_cancelled,
        left_to_other_jobs=RUN_STAGES,
    )
    workflow = Workflow(Graph(experiment), recorder, executor=here, here=here, makes_results=makes_results)
    return _submit_or_answer(command, workflow, notes)


def _submit_or_answer(command: Command, workflow: Workflow, notes_on_jobs: Sequence[str] = ()) -> Outcome:
    slurm, workflow = _queue_work(command, workflow)
    if not slurm.has_queued_work:
        # Going through the work once more finds it all stored, and sends the runs to the tracker.
        return work_and_answer(command, replace(workflow, executor=workflow.here))
    receipt = _receipt(slurm, has_status=not workflow.graph.config.eval.checkpoint)
    return receipt._replace(
        notes=[*notes_on_jobs, *slurm.notes, *notes_on_sample(workflow.graph)],
        experiment=workflow.stored() if command.does_everything else None,
    )


def _queue_work(command: Command, workflow: Workflow) -> tuple[SlurmExecutor, Workflow]:
    """Queue all that fits. If the user's other jobs leave no place at all, wait for one."""
    config, last_reason = workflow.graph.config, None
    settings = config.executor
    while True:
        try:
            with submitting(config.store, settings, experiment_id(workflow.recorder.id), workflow.here.log) as slurm:
                return slurm, _queue_wave(command, replace(workflow, executor=slurm), slurm)
        except QueueIsFull as full:
            if full.largest_array:
                settings = replace(settings, workers=full.largest_array)
                continue
            if str(full) != last_reason:
                last_reason = str(full)
                console.print(printable(f"{full}. Waiting for other jobs to end."))
        time.sleep(SECONDS_BETWEEN_TRIES)
        if workflow.recorder.is_cancelled():
            raise Cancelled("The experiment was cancelled.")


def _queue_wave(command: Command, workflow: Workflow, slurm: SlurmExecutor) -> Workflow:
    workflow = do_work(command, workflow)
    if slurm.has_queued_work or command.answers_in_a_job:
        # A round that has queued nothing is the last.
        has_more_rounds = slurm.has_queued_work and _goes_in_rounds(command, workflow)
        has_more_rounds |= not is_settled(workflow.graph)
        submit_again = partial(_in_a_job, _submit_or_answer, command.name)
        slurm.end_with(
            label="report" if command.does_everything else f"finish {command.name}",
            key=_key_of_answer(command, workflow, has_more_rounds),
            # Going through the work again finds it all stored, and records it.
            action=submit_again if has_more_rounds else partial(_in_a_job, work_and_answer, command.name),
            submit_again=submit_again,
            state=workflow,
        )
    return workflow


def _goes_in_rounds(command: Command, workflow: Workflow) -> bool:
    return command.is_about_runs(workflow.graph.config) and workflow.graph.experiment.goes_in_rounds


def _with_device_chosen(experiment: Experiment) -> tuple[Experiment, list[str]]:
    """The experiment without `executor.device=auto`, and the notes for the user."""
    config = experiment.config
    only_scores = config.eval.checkpoint or config.checkpoints
    settings, notes = with_device_chosen(config.executor, "eval" if only_scores else "train")
    return replace(experiment, config=replace(config, executor=settings)), notes


def _key_of_answer(command: Command, workflow: Workflow, has_more_rounds: bool) -> str:
    """Equal for two submissions whose last jobs would do the same, so that the second queues none."""
    config = workflow.graph.config
    entries = {name for names in workflow.recorder.used.values() for name in names}
    # The runs' own entries become known only as the jobs go on. The data and the settings decide them.
    data_entries = sorted(name for name in entries if name.partition("/")[0] not in RUN_STAGES)
    settings = [config.experiment, config.scale, config.anneal, config.eval, config.budget]
    own_keys = [attrgetter(key.name)(config) for key in command.keys]
    # The job that settles source.files=auto queues the one that answers, and must not be taken for it.
    name = command.name if is_settled(workflow.graph) else f"{command.name}, once enough files are read"
    # The same holds for the job that ends a design's last round, before an export of its streams.
    return key_of([name, data_entries, settings, own_keys, config.streams and has_more_rounds])


def _in_a_job(act: Callable[[Command, Workflow], Outcome], command_name: str, workflow: Workflow) -> None:
    """The last job. It gives the answer, or submits the next wave or round with a last job of its own."""
    outcome = act(COMMANDS[command_name], workflow)
    # Every job prints its workflow's notes itself.
    terminal.show(outcome.display, [note for note in outcome.notes if note not in workflow.notes], sys.stdout)


def _receipt(slurm: SlurmExecutor, has_status: bool) -> Outcome:
    """The jobs that were submitted, and how to follow them."""
    already_queued = job_ids(slurm.already_queued)
    submitted = counted(len(slurm.submitted), "job or array", "jobs or arrays")
    message = f"Submitted {submitted}; {counted(len(already_queued), 'was', 'were')} queued already."
    if has_status:
        message += " `status` follows them."
    else:
        logs = slurm.last_jobs[-1].folder.parent
        message += f" When they have run, give this command again for the scores. Their logs will be in {logs}"
    tables = [terminal.records(slurm.submitted)] if slurm.submitted else []
    return Outcome({"submitted": slurm.submitted, "already_queued": already_queued}, [*tables, message], [])
