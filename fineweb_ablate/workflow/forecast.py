"""Gets the target text for a command's forecasts. No command fails for want of one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from data_pipeline.forecast import Target
from eval.benchmarks import TASKS
from fineweb_ablate.errors import Cancelled, StageFailed
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.forecast import target_task
from fineweb_ablate.library_errors import USER_ERRORS
from fineweb_ablate.results.forecast import describe_target, note_on_too_little_text
from fineweb_ablate.stages.formats import VALUES_FILE
from fineweb_ablate.store.damage import DamagedEntry
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.text import first_line_of


class StoredTarget(NamedTuple):
    target: Target
    # Its text, in a few words.
    description: str
    # Of the tokenizer's ids.
    dtype: str


def prepare_target(
    config: Config, tokenizer: Task, ensure: Callable[[list[Task]], None], notes: list[str]
) -> StoredTarget | None:
    """Have `ensure` store the target. If there can be none, add the reason to `notes`."""
    try:
        task = target_task(config, tokenizer)
        ensure([task])
    except (Cancelled, DamagedEntry):
        raise
    except (*USER_ERRORS, StageFailed) as error:
        notes.append(f"There is no forecast, since its target text cannot be read. {first_line_of(error)}")
        return None

    store = Store(config.store)
    counts = store.counts(task)
    if not counts["is_enough"]:
        notes.append(note_on_too_little_text(counts))
        return None
    is_on_english_tasks = all(source in TASKS for source in counts["texts"])
    if is_on_english_tasks and config.language and not config.language.startswith("eng"):
        notes.append(f"Forecasts are of English benchmarks. For {config.language}, set eval=language or eval=held_out.")
    return StoredTarget(Target(np.load(store.file(task, VALUES_FILE))), describe_target(counts), counts["dtype"])
