"""Speed and memory, and the line that is logged for a step.

A run's log.jsonl has a line for each step, in order: a JSON object with the fields of `Record`.
"""

import json
import resource
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import torch

from training.config import RunConfig
from training.world import World

# Dense bf16 rates from NVIDIA's data sheets. The first name found in the card's name counts.
PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
    "A100": 312,
}
# The weight of the past in the moving average of a step's time.
SMOOTHING = 0.9


class Record(NamedTuple):
    """What is known after one step."""

    step: int
    tokens: int
    """Trained on so far."""
    loss: float
    gradient_norm: float
    """Before clipping."""
    learning_rate: float
    seconds: float
    """Since the end of the step before, so any saving is included."""
    tokens_per_second: float
    """Over all ranks."""
    mfu: float | None
    """Model FLOPs utilisation, from 0 to 1, or None where the device's peak is unknown."""
    memory_gb: float
    """This rank's peak so far."""
    seconds_left: float

    def append_to(self, log: Path) -> None:
        with log.open("a") as file:
            print(json.dumps(self._asdict()), file=file)

    def describe(self, steps: int) -> str:
        """The line that the user sees, in a run of `steps` steps."""
        mfu = "" if self.mfu is None else f", MFU {self.mfu:.1%}"
        return (
            f"step {self.step} of {steps}, loss {self.loss:.3f}, gradient norm {self.gradient_norm:.2f}, "
            f"rate {self.learning_rate:.1e}, {self.tokens_per_second:,.0f} tokens/s{mfu}, {self.memory_gb:.1f} GB, "
            f"{timedelta(seconds=round(self.seconds_left))} left"
        )


class Meter:
    """Times a run's steps. Call `record` once at the end of each."""

    def __init__(self, run: RunConfig, world: World) -> None:
        self.run = run
        self.world = world
        self.peak_tflops = run.runtime.peak_tflops or peak_tflops(world.device)
        self.last_time = time.perf_counter()
        self.average_seconds = 0.0

    def record(self, step: int, loss: float, gradient_norm: float) -> Record:
        now = time.perf_counter()
        seconds = now - self.last_time
        self.last_time = now
        self.average_seconds = SMOOTHING * (self.average_seconds or seconds) + (1 - SMOOTHING) * seconds

        train = self.run.train
        tokens_per_step = train.batch_size * self.run.model.sequence_length
        tokens_per_second = tokens_per_step / seconds
        tflops_per_rank = tokens_per_second * self.run.model.flops_per_token / self.world.ranks / 1e12
        return Record(
            step=step,
            tokens=step * tokens_per_step,
            loss=loss,
            gradient_norm=gradient_norm,
            learning_rate=train.learning_rate_at(step),
            seconds=seconds,
            tokens_per_second=tokens_per_second,
            mfu=tflops_per_rank / self.peak_tflops if self.peak_tflops else None,
            memory_gb=peak_memory_gb(self.world.device),
            seconds_left=(train.steps - step) * self.average_seconds,
        )


def peak_tflops(device: torch.device) -> float | None:
    """The device's peak rate, if it is a GPU that `PEAK_TFLOPS` lists."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((peak for card, peak in PEAK_TFLOPS.items() if card in name), None)


def peak_memory_gb(device: torch.device) -> float:
    """The most that this process has held: on its GPU, or else in the host's memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9
