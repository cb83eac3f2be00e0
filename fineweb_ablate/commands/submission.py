"""A command with executor=slurm: queues what is left of its work, and a last job that gives its answer."""

import sys
from dataclasses import replace
from functools import partial

from fineweb_ablate.commands.answering import do_work, work_and_answer
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import COMMANDS, Command
from fineweb_ablate.executors.local import LocalExecutor
from fineweb_ablate.executors.protocol import RUN_STAGES
from fineweb_ablate.executors.slurm.executor import SlurmExecutor, submitting
from fineweb_ablate.executors.slurm.queue import job_ids
from fineweb_ablate.executors.slurm.resources import with_device_chosen
from fineweb_ablate.executors.work_log import WorkLog
from fineweb_ablate.executors.worker_pool import WorkerPool
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report import terminal
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.records import Recorder, experiment_id
from fineweb_ablate.workflow.order import Workflow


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
    with submitting(config.store, config.executor, experiment_id(recorder.id), log) as slurm:
        workflow = Workflow(Graph(experiment), recorder, executor=slurm, here=here, makes_results=makes_results)
        workflow = do_work(command, workflow)
        if slurm.has_queued_work or command.answers_in_a_job:
            slurm.queue_action(
                label="report" if command.does_everything else f"finish {command.name}",
                key=_key_of_answer(command, workflow),
                action=partial(_answer_in_a_job, command.name),
                state=workflow,
            )
    if not slurm.has_queued_work:
        # Going through the work once more finds it all stored, and sends the runs to the tracker.
        return work_and_answer(command, replace(workflow, executor=here))
    receipt = _receipt(slurm, has_status=not config.eval.checkpoint)
    return receipt._replace(
        notes=[*notes, *slurm.notes], experiment=workflow.stored() if command.does_everything else None
    )


def _with_device_chosen(experiment: Experiment) -> tuple[Experiment, list[str]]:
    """The experiment without `executor.device=auto`, and the notes for the user."""
    config = experiment.config
    settings, notes = with_device_chosen(config.executor, "eval" if config.eval.checkpoint else "train")
    return replace(experiment, config=replace(config, executor=settings)), notes


def _key_of_answer(command: Command, workflow: Workflow) -> str:
    """Equal for two submissions whose last jobs would do the same, so that the second queues none."""
    config = workflow.graph.config
    entries = {name for names in workflow.recorder.used.values() for name in names}
    # The runs' own entries become known only as the jobs go on. The data and the settings decide them.
    data_entries = sorted(name for name in entries if name.partition("/")[0] not in RUN_STAGES)
    settings = [config.experiment, config.scale, config.anneal, config.eval, config.budget]
    outputs = [config.tracker, config.out, config.format, config.count_tokens]
    return key_of([command.name, data_entries, settings, outputs])


def _answer_in_a_job(command_name: str, workflow: Workflow) -> None:
    """The last job. Going through the work again finds it all stored, and records it.

    If the experiment has a further round, it submits that, with a last job of its own.
    """
    command, experiment = COMMANDS[command_name], workflow.graph.experiment
    if command.makes_runs and experiment.goes_in_rounds:
        outcome = submit(
            command,
            experiment,
            recorder=workflow.recorder,
            pool=workflow.here.pool,
            log=WorkLog(),
            makes_results=workflow.makes_results,
        )
    else:
        outcome = work_and_answer(command, workflow)
    # Every job prints its workflow's notes itself.
    terminal.show(outcome.display, [note for note in outcome.notes if note not in workflow.notes], sys.stdout)


def _receipt(slurm: SlurmExecutor, has_status: bool) -> Outcome:
    """The jobs that were submitted, and how to follow them."""
    already_queued = job_ids(slurm.already_queued)
    message = f"Submitted {len(slurm.submitted)} jobs or arrays; {len(already_queued)} were queued already."
    if has_status:
        message += " `status` follows them."
    else:
        logs = slurm.last_jobs[-1].folder.parent
        message += f" When they have run, give this command again for the scores. Their logs will be in {logs}"
    tables = [terminal.records(slurm.submitted)] if slurm.submitted else []
    return Outcome({"submitted": slurm.submitted, "already_queued": already_queued}, [*tables, message], [])
