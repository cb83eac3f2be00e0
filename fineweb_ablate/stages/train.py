"""The stage that trains one run."""

import json
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.inputs.pretrained import Pretrained
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.stages.formats import TOKEN_FILE
from fineweb_ablate.stages.torchrun import launch
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Counts, Output, Stage, Task, library_versions
from training.config import LOG, RunConfig, export_name

FIGURES = ("final_loss", "tokens_per_second", "mfu", "memory_gb")
LIBRARIES = ("torch", "transformers")


def read_log(run: Path) -> list[dict[str, Any]]:
    """A line that was cut short is left out."""
    return [json.loads(line) for line in (run / LOG).read_text().split("\n")[:-1]]


def train_run(out: Output, executor: ExecutorConfig, base: Path | None = None, **settings: Any) -> Counts:
    device = choose_device(executor.device)
    launch(RunConfig(**settings, device=device, out=out.folder, resume_folder=out.resume_folder), executor, out)
    log = read_log(out.folder)
    return {
        "final_loss": log[-1]["loss"],
        "seconds": sum(step["seconds"] for step in log),
        "tokens_per_second": median(step["tokens_per_second"] for step in log),
        "mfu": log[-1]["mfu"] and median(step["mfu"] for step in log if step["mfu"]),
        "memory_gb": log[-1]["memory_gb"],
        "device": device,
        "ranks": executor.gpus,
        "libraries": library_versions(*LIBRARIES),
    }


TRAIN = Stage("train", 1, train_run, uses_accelerator=True, resumable=True)


def train_task(
    label: str,
    stream: Entry,
    tokenizer: Entry,
    start: Pretrained | Task | None,
    settings: Mapping[str, Any],
    config: Config,
) -> Task:
    """Keyed on the tokens themselves, not on how they were made: equal data is trained once.

    It may start from the user's checkpoint, or from the end of another run.
    """
    fingerprints = {"stream": stream.counts["fingerprint"], "tokenizer": tokenizer.counts["fingerprint"]}
    inputs, origin, files = {}, {}, {}
    if isinstance(start, Task):
        inputs, fingerprints["start_from"] = {"base": start}, start.key
        origin = {"start_from": str(start.entry(config.store).path / export_name(start.settings["train"].steps))}
    elif start:
        files, fingerprints["start_from"] = start.files, key_of(start.identity)
        origin = {"start_from": start.location, "start_revision": start.revision}
    context = {
        "fingerprints": fingerprints,
        "tokens": stream.path / TOKEN_FILE,
        "token_dtype": stream.counts["dtype"],
        "tokenizer": tokenizer.path,
        "end_of_text": tokenizer.counts["end_of_text"],
        "runtime": config.scale.runtime,
        "executor": config.executor,
    }
    return Task(TRAIN, f"train {label}", inputs, settings, fingerprints, context | origin, files)
