"""The tasks in which a language model rewrites a recipe's documents. A pool before them has gathered the survivors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from data_pipeline.rewriting import read_prompt
from fineweb_ablate.experiment.rewrite import Rewrite
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.stages.rewrite import REWRITE
from fineweb_ablate.store.tasks import Task, modified_times


def add_rewrite(step: Rewrite, shards: Sequence[Shard], store: Path, label: Callable[[str, Shard], str]) -> None:
    """Has each shard go on with the model's texts."""
    prompt, settings = read_prompt(step.prompt_file), step.settings
    # The server's address and key, the pace and the prices change no text.
    identity = {
        "model": settings.model,
        "request": settings.full_request,
        "piece_characters": settings.piece_characters,
        "keep_original": settings.keep_original,
        "attempt": settings.attempt,
        "outcomes": asdict(settings.outcomes),
    }
    files = modified_times([step.prompt_file])
    for shard in shards:
        task = Task(
            REWRITE,
            label(f"rewrite {step.name}", shard),
            inputs={"texts": shard.texts},
            settings={"prompt": prompt},
            identity=identity,
            context={"step": step, "store": store, "shard": shard.name},
            files=files,
        )
        shard.originals.append(shard.texts)
        shard.rewrite(step.name, task)


def rewrite_tasks(shards: Iterable[Shard]) -> dict[str, list[Task]]:
    """For each rule that rewrites, its task on each shard."""
    tasks: dict[str, list[Task]] = {}
    for shard in shards:
        for check in (check for segment in shard.segments for check in segment.checks):
            # Not `is`: a cluster job's graph has been pickled, and holds copies of the stages.
            if check.table.stage == REWRITE and check.is_edit:
                tasks.setdefault(check.name, []).append(check.table)
    return tasks
