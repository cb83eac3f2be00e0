"""The task that trains a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.inputs.models import Pretrained
from fineweb_ablate.stages.formats import TOKEN_FILE
from fineweb_ablate.stages.train import TRAIN
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Part, Task
from training.config import export_name


def train_task(
    label: str,
    stream: Entry,
    tokenizer: Entry,
    start: Pretrained | Task | None,
    settings: Mapping[str, Any],
    config: Config,
) -> Task:
    """One run, from scratch, from the user's checkpoint, or from the end of another run.

    It is keyed on the tokens themselves, not on how they were made, so equal data is trained once.
    """
    fingerprints = {"stream": stream.counts["fingerprint"], "tokenizer": tokenizer.counts["fingerprint"]}
    context = {
        "fingerprints": fingerprints,
        "tokens": stream.path / TOKEN_FILE,
        "token_dtype": stream.counts["dtype"],
        "tokenizer": tokenizer.path,
        "end_of_text": tokenizer.counts["end_of_text"],
        "runtime": config.scale.runtime,
        "executor": config.executor,
    }
    inputs: dict[str, Task] = {}
    files: dict[Path, int] = {}
    reads = [Part(stream), Part(tokenizer)]
    if isinstance(start, Task):
        last_checkpoint = export_name(start.settings["train"].steps)
        inputs["base"] = start
        reads.append(Part(start, last_checkpoint))
        fingerprints["start_from"] = start.key
        context["start_from"] = str(start.entry(config.store).path / last_checkpoint)
    elif start:
        files = start.files
        fingerprints["start_from"] = key_of(start.identity)
        context["start_from"] = start.location
        context["start_revision"] = start.revision
    return Task(
        TRAIN,
        f"train {label}",
        inputs=inputs,
        settings=settings,
        identity=fingerprints,
        context=context,
        files=files,
        reads=reads,
    )
