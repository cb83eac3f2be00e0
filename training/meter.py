"""Speed and memory, and the line that is logged for a step."""

import resource
import sys
import time
from datetime import timedelta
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
SMOOTHING = 0.9


class Record(NamedTuple):
    step: int
    tokens: int
    loss: float
    gradient_norm: float
    learning_rate: float
    seconds: float
    tokens_per_second: float
    mfu: float | None
    memory_gb: float
    seconds_left: float

    def describe(self, steps: int) -> str:
        mfu = "" if self.mfu is None else f", MFU {self.mfu:.1%}"
        return (
            f"step {self.step} of {steps}, loss {self.loss:.3f}, gradient norm {self.gradient_norm:.2f}, "
            f"rate {self.learning_rate:.1e}, {self.tokens_per_second:,.0f} tokens/s{mfu}, {self.memory_gb:.1f} GB, "
            f"{timedelta(seconds=round(self.seconds_left))} left"
        )


class Meter:
    """A step's time runs from the end of the step before, so it includes any saving."""

    def __init__(self, run: RunConfig, world: World) -> None:
        self.run, self.world = run, world
        self.peak_tflops = run.runtime.peak_tflops or peak_tflops(world.device)
        self.last_time, self.usual_seconds = time.perf_counter(), 0.0

    def record(self, step: int, loss: float, gradient_norm: float) -> Record:
        now, train = time.perf_counter(), self.run.train
        seconds, self.last_time = now - self.last_time, now
        self.usual_seconds = SMOOTHING * (self.usual_seconds or seconds) + (1 - SMOOTHING) * seconds
        tokens = train.batch_size * self.run.model.sequence_length
        tflops = tokens / seconds * self.run.model.flops_per_token / self.world.ranks / 1e12
        return Record(
            step=step,
            tokens=step * tokens,
            loss=loss,
            gradient_norm=gradient_norm,
            learning_rate=train.learning_rate_at(step),
            seconds=seconds,
            tokens_per_second=tokens / seconds,
            mfu=tflops / self.peak_tflops if self.peak_tflops else None,
            memory_gb=peak_memory_gb(self.world.device),
            seconds_left=(train.steps - step) * self.usual_seconds,
        )


def peak_tflops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((peak for card, peak in PEAK_TFLOPS.items() if card in name), None)


def peak_memory_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
