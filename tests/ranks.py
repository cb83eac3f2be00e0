"""Small runs, with each rank in a process of its own, and mishaps at chosen steps."""

import json
import multiprocessing
import os
import resource
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from training import TrainingError
from training.config import LOG, ModelConfig, RunConfig, RuntimeConfig, TrainConfig

MODEL = ModelConfig(layers=2, width=16, heads=2, mlp_width=32, vocab_size=515, sequence_length=8)
TRAIN = TrainConfig(steps=12, batch_size=12, learning_rate=1e-2, warmup_steps=3, checkpoint_every=5, precision="fp32")
RUNTIME = RuntimeConfig(micro_batch_size=2, compile=False)

# Forked from one server, a rank need not import torch again.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["training.loop", "transformers.models.llama.modeling_llama"])


def small_run(folder, tokenizer, train=TRAIN, device="cpu", **runtime):
    (folder / "out").mkdir(parents=True)
    # Skewed, so that there is something to learn.
    tokens = np.random.default_rng(0).zipf(1.5, train.steps * train.batch_size * MODEL.sequence_length + 1)
    (tokens % MODEL.vocab_size).astype("<u2").tofile(folder / "tokens")
    paths = {"tokens": folder / "tokens", "out": folder / "out", "resume_folder": folder / "saved"}
    stream = {"token_dtype": "<u2", "tokenizer": tokenizer, "end_of_text": 511, "fingerprints": {"stream": "a"}}
    return RunConfig(MODEL, train, replace(RUNTIME, **runtime), 1, device, **paths, **stream)


def curve(run, key="loss"):
    return [json.loads(line)[key] for line in (run.out / LOG).read_text().splitlines()]


def saved_steps(run):
    return sorted(int(path.name) for path in run.resume_folder.glob("*") if path.name.isdigit())


def train_on(run, ranks=1, nodes=1, mishaps=None):
    """Returns what the first rank said: its notices, then any error. `mishaps` maps steps to names."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks // nodes}
    said = context.SimpleQueue()
    processes = [
        context.Process(target=_rank, args=(run, world | {"RANK": n, "LOCAL_RANK": n}, mishaps or {}, said))
        for n in range(ranks)
    ]
    for process in processes:
        process.start()
    with ThreadPoolExecutor(ranks) as threads:
        list(threads.map(lambda process: process.join(200), processes))
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    assert codes[0] == -signal.SIGKILL if "kill" in (mishaps or {}).values() else codes == [0] * ranks
    return "\n".join(iter(lambda: None if said.empty() else said.get(), None))


def _rank(run, environment, mishaps, said):
    from training.loop import train
    from training.world import join_world

    os.environ |= {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)} | {k: str(v) for k, v in environment.items()}
    signals = set()

    def after_step(text):
        step = int(text.split()[1])
        if step in mishaps and not run.runtime.save_minutes:
            while step - 1 not in saved_steps(run):
                time.sleep(0.01)
        match mishaps.get(step):
            case "kill":
                signal.raise_signal(signal.SIGKILL)
            case "fill the disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
            case signal.Signals() as number:
                signals.add(number)

    with join_world(run.device, under_torchrun=True) as world:
        try:
            train(run, world, signals, after_step, said.put)
        except TrainingError as error:
            said.put(f"Error: {error}")
