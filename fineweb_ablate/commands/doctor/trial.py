"""A few real steps at the experiment's scale, on random tokens: train, stop and save, resume, export and score."""

import gc
import json
import signal
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import timedelta
from statistics import median
from typing import Any

import numpy as np
from rich.filesize import decimal

from eval.benchmarks import HELD_OUT, TASKS
from fineweb_ablate.commands.doctor import collectives
from fineweb_ablate.commands.doctor.checks import Check, failed, ok, skipped
from fineweb_ablate.commands.doctor.visit import Visit
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.library_errors import FAILURES
from fineweb_ablate.results.speeds import Speed
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.stages.items import read_items
from fineweb_ablate.stages.torchrun import torchrun
from fineweb_ablate.stages.train import read_log, train_run
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.tasks import Output
from fineweb_ablate.text import counted
from training.config import TrainConfig, export_name

# These only choose the number of steps. They are round figures for one GPU, and for one thread.
ROUGH_FLOPS = {"cuda": 2e14, "cpu": 5e10}
SECONDS_OF_STEPS = 60
FEWEST_STEPS, MOST_STEPS = 6, 30
SLOWEST_STEP_ON_CPUS = 120
# The step before the save, and the first two after the resume, which fill caches and allocate.
UNTIMED_STEPS = 3
ITEMS_SCORED = 2


def check_training(visit: Visit) -> Iterator[Check]:
    """Stops at the first failure."""
    config = visit.config
    device = choose_device(config.executor.device)
    visit.trial.mkdir(exist_ok=True)
    if config.executor.gpus > 1:
        check = _check_collectives(visit, device)
        yield check
        if check.state == "failed":
            return
    if not visit.tokenizer:
        yield skipped("training", "It needs the tokenizer.")
        return
    if device == "cpu" and (seconds := _rough_step_seconds(config, device)) > SLOWEST_STEP_ON_CPUS:
        detail = f"One step of this scale would take roughly {seconds / 60:,.0f} minutes on the CPU."
        yield failed("training", detail, "Train on GPUs, or choose a smaller scale.")
        return
    yield from _train_and_resume(visit, visit.tokenizer, device)


def check_scoring(visit: Visit) -> Iterator[Check]:
    """Score a few items of each of the paper's tasks, and a few held-out passages, with the trial's checkpoint."""
    checkpoints = sorted((visit.trial / "run").glob("step-*"))
    items = {task: entry for task, entry in visit.items.items() if task in (*TASKS, HELD_OUT)}
    if not (visit.speed_file.exists() and items):
        yield skipped("scoring", "It needs the trial's checkpoint, and the paper's tasks or held-out text.")
        return
    from eval.loading import load_scorer
    from eval.score import score_items, score_passages

    config = visit.config
    few = {task: read_items(entry.path)[:ITEMS_SCORED] for task, entry in items.items()}
    scorer = load_scorer(str(checkpoints[-1]), "main", choose_device(config.executor.device), config.eval.batch_size)
    results = [*score_passages(scorer, few.pop(HELD_OUT))] if HELD_OUT in few else []
    results += score_items(scorer, few) if few else []
    yield ok("scoring", f"The trial's checkpoint has scored {len(results)} items.")


def _check_collectives(visit: Visit, device: str) -> Check:
    answer_file, logs = visit.trial / "collectives.json", visit.logs / "collectives"
    logs.mkdir(exist_ok=True)
    program = ["--module", collectives.__name__, device, str(answer_file)]
    if torchrun(program, visit.config.executor, logs, signals=set()):
        return failed(
            "collectives",
            f"The ranks could not sum a tensor. See {logs / 'torchrun.log'}",
            "Try again with NCCL_DEBUG=INFO. If the nodes have several networks, name the one that joins them in "
            "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME.",
        )
    answer = json.loads(answer_file.read_bytes())
    rate = f"{answer['bytes_per_second'] / 1e9:.2f} GB a second"
    nodes = counted(visit.config.executor.nodes, "node")
    return ok("collectives", f"{answer['ranks']} ranks on {nodes} sum {rate}.")


def _train_and_resume(visit: Visit, tokenizer: Entry, device: str) -> Iterator[Check]:
    config = visit.config
    settings = _trial_settings(visit, tokenizer, device)
    out = Output(visit.trial / "run", visit.trial / "progress", visit.trial / "checkpoints", signals=set())
    out.folder.mkdir(exist_ok=True)
    try:
        # As when a job runs out of time: the run makes one step, saves and stops.
        train_run(replace(out, signals={signal.SIGTERM}), config.executor, **settings)
    except FAILURES:
        if not (out.resume_folder / "1").is_dir():
            raise
    (first_step,) = read_log(out.folder)
    state_bytes = sum(file.stat().st_size for file in (out.resume_folder / "1").iterdir())
    yield ok("save", f"Told to stop, the run has saved {decimal(state_bytes)} after its first step.")

    # The first attempt's model must be off the card.
    gc.collect()
    counts = train_run(out, config.executor, **settings)
    log = read_log(out.folder)
    # A run that began again would have timed its first step anew.
    if log[0] != first_step or not (out.folder / export_name(len(log))).is_dir():
        remedy = "Put the workdir on a file system where every node sees the files that another has written."
        yield failed("resume", "The run began again in place of going on from its saved state.", remedy)
        return
    yield ok("resume", f"It went on from that state to step {len(log)}, and wrote its checkpoint.")

    timed = log[UNTIMED_STEPS:]
    speed = Speed(
        tokens_per_second=median(step["tokens_per_second"] for step in timed),
        mfu=median(step["mfu"] for step in timed) if timed[0]["mfu"] else None,
        device=device,
        device_name=_device_name(device),
        ranks=config.executor.gpus,
        nodes=config.executor.nodes,
        steps=len(timed),
        memory_gb=counts["memory_gb"],
    )
    visit.speed_file.write_text(json.dumps(asdict(speed)))
    run_time = timedelta(seconds=round(config.scale.tokens / speed.tokens_per_second))
    yield ok("speed", f"{speed}, in {speed.memory_gb:.1f} GB. A run's steps will take {run_time}.")


def _trial_settings(visit: Visit, tokenizer: Entry, device: str) -> dict[str, Any]:
    """The arguments of the train stage. It also writes the tokens."""
    scale = visit.config.scale
    train = _shortened(visit.config, device)
    tokens = visit.trial / "tokens.bin"
    count = train.steps * train.batch_size * scale.model.sequence_length + 1
    np.random.default_rng(0).integers(tokenizer.counts["vocab_size"], size=count, dtype="<u4").tofile(tokens)
    settings = {
        "model": scale.model,
        "train": train,
        "runtime": scale.runtime,
        "seed": 0,
        "tokens": tokens,
        "token_dtype": "<u4",
        "tokenizer": tokenizer.path,
        "end_of_text": tokenizer.counts["end_of_text"],
        "fingerprints": {},
    }
    if visit.start:
        settings |= {"start_from": visit.start.location, "start_revision": visit.start.revision}
    return settings


def _shortened(config: Config, device: str) -> TrainConfig:
    """The run's own batch, precision and optimiser. It ends as its warm-up does, and so is no likelier to diverge."""
    steps = int(np.clip(SECONDS_OF_STEPS / _rough_step_seconds(config, device), FEWEST_STEPS, MOST_STEPS))
    # An annealing's base model takes the most memory, since it may export its optimiser too.
    train = config.anneal.base or config.scale.train
    share_of_warm_up = min(1, steps / max(1, train.warmup_steps))
    return replace(
        train,
        steps=steps,
        warmup_steps=steps - 1,
        learning_rate=share_of_warm_up * train.learning_rate,
        checkpoint_every=steps,
        inherits_optimizer=False,
    )


def _rough_step_seconds(config: Config, device: str) -> float:
    settings = config.executor
    workers = settings.gpus * (settings.threads if device == "cpu" else 1)
    return config.scale.tokens_at(1) * config.scale.model.flops_per_token / (workers * ROUGH_FLOPS[device])


def _device_name(device: str) -> str:
    if device == "cpu":
        return "CPU"
    import torch

    return torch.cuda.get_device_name()
