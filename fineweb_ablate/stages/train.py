"""The stage that trains one run."""

import json
import time
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import numpy as np

from fineweb_ablate.config.schema import Config
from fineweb_ablate.stages.data import TOKEN_FILE, TOKENIZER_FILE
from fineweb_ablate.stages.data_graph import tokenizer_task
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.store import Entry
from fineweb_ablate.tasks import Counts, Output, Stage, Task
from training.config import ModelConfig, TrainConfig

LOG = "log.jsonl"


def checkpoint_name(step: int) -> str:
    return f"step-{step}"


def train_run(
    out: Output,
    model: ModelConfig,
    train: TrainConfig,
    seed: int,
    stream: Entry,
    tokenizer: Path,
    micro_batch_size: int,
    device: str,
) -> Counts:
    import torch

    from training import loop
    from training.batches import Batches
    from training.checkpoints import save_checkpoint
    from training.model import build_model

    tokens = np.memmap(stream.path / TOKEN_FILE, stream.counts["dtype"], "r")
    batches = Batches(tokens, model.sequence_length, train.batch_size, train.steps)
    llama = build_model(model, end_of_text=model.vocab_size - 1, seed=seed)
    device, started = choose_device(device), time.monotonic()
    with (out / LOG).open("w") as log:
        for step in loop.train(llama, batches, train, micro_batch_size, torch.device(device)):
            print(json.dumps(step._asdict()), file=log)
            left = timedelta(seconds=round((time.monotonic() - started) * (train.steps / step.step - 1)))
            out.report_progress(f"step {step.step} of {train.steps}, loss {step.loss:.3f}, {left} left")
            if step.step in train.checkpoint_steps:
                save_checkpoint(llama, tokenizer / TOKENIZER_FILE, out / checkpoint_name(step.step))
    return {
        "final_loss": step.loss,
        "seconds": time.monotonic() - started,
        "device": device,
        "libraries": {name: version(name) for name in ("torch", "transformers")},
    }


TRAIN = Stage("train", 1, train_run, uses_accelerator=True)


def train_task(label: str, stream: Entry, seed: int, config: Config) -> Task:
    """Keyed on the tokens themselves, not on how they were made: equal data is trained once."""
    scale, tokenizer = config.scale, tokenizer_task(config.scale).entry(config.store)
    return Task(
        TRAIN,
        f"train {label}",
        settings={"model": scale.model, "train": scale.train, "seed": seed},
        identity={"stream": stream.counts["fingerprint"], "tokenizer": tokenizer.counts["fingerprint"]},
        context={
            "stream": stream,
            "tokenizer": tokenizer.path,
            "micro_batch_size": scale.micro_batch_size,
            "device": config.executor.device,
        },
    )
