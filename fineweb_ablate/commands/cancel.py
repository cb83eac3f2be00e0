"""The cancel command. It goes through the store and Slurm's queue, so it works from any machine."""

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.executors.slurm.client import ask
from fineweb_ablate.executors.slurm.queue import Queue, job_ids
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.store.records import SEARCH_SUFFIX, experiment_id, request_cancellation


def cancel(stored: StoredExperiment) -> Outcome:
    """Stop the experiment. Narrowed to a variant or a seed, cancel only those runs' Slurm jobs."""
    queue = Queue(stored.store.folder.parent)
    live = [element for element in queue.of(experiment_id(stored.record_id)) if element.id]
    if stored.is_narrowed:
        runs = [entries.run for entries in stored.chosen_runs]
        live = [element for element in live if tuple(element.record.run or ()) in runs]
    # The last first, or Slurm would remove them itself, and scancel report an error.
    ids = job_ids(reversed(live))
    if ids:
        ask("scancel", "--quiet", *ids)
    lines = [f"Cancelled {len(ids)} Slurm jobs or arrays of {stored.catalog.name.removesuffix(SEARCH_SUFFIX)}."]
    if not stored.is_narrowed and request_cancellation(stored.store.folder, stored.record_id):
        lines.append("Any command that is running it will stop. Training saves first, and finished work is kept.")
    return Outcome({"cancelled": ids}, [*lines], list(stored.notes))
