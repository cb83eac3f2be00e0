"""The cancel command. It goes through the store and Slurm's queue, so it works from any machine."""

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.executors.slurm.client import CANNOT_ASK, ask
from fineweb_ablate.executors.slurm.queue import Queue, job_ids
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.store.records import SEARCH_SUFFIX, experiment_id, request_cancellation
from fineweb_ablate.text import counted


def cancel(stored: StoredExperiment) -> Outcome:
    """Stop the experiment. Narrowed to a variant or a seed, cancel only those runs' Slurm jobs."""
    notes = list(stored.notes)
    try:
        cancelled = _cancel_jobs(stored)
        if cancelled:
            # One of them may have been submitting others.
            cancelled = list(dict.fromkeys([*cancelled, *_cancel_jobs(stored)]))
    except CANNOT_ASK as error:
        if stored.is_narrowed:
            raise
        # Commands can still be stopped through the store.
        cancelled = []
        notes.append(f"Slurm has cancelled nothing, and unfinished jobs may still be in its queue. {error}")
    name = stored.catalog.name.removesuffix(SEARCH_SUFFIX)
    lines = [f"Cancelled {counted(len(cancelled), 'Slurm job or array', 'Slurm jobs or arrays')} of {name}."]
    if not stored.is_narrowed and request_cancellation(stored.store.folder, stored.record_id):
        lines.append("Any command that is running it will stop. Training saves first, and finished work is kept.")
    return Outcome({"cancelled": cancelled}, [*lines], notes)


def _cancel_jobs(stored: StoredExperiment) -> list[str]:
    """Returns the ids of the jobs and arrays that were queued or running."""
    queue = Queue(stored.store.folder.parent)
    elements = queue.of(experiment_id(stored.record_id))
    if stored.is_narrowed:
        runs = [entries.run for entries in stored.chosen_runs]
        elements = [element for element in elements if tuple(element.record.run or ()) in runs]
    queue.ask_about(elements)
    # The last first, or Slurm would remove them itself, and scancel report an error.
    ids = job_ids(element for element in reversed(elements) if element.id)
    if ids:
        ask("scancel", "--quiet", *ids)
    return ids
