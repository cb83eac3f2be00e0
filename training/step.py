"""One optimiser step."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers import LlamaForCausalLM

from training.batches import Batches
from training.config import RuntimeConfig, TrainConfig
from training.parallel import accumulating, prepare
from training.world import World


class Stepper:
    def __init__(self, llama: LlamaForCausalLM, train: TrainConfig, runtime: RuntimeConfig, world: World) -> None:
        self.train, self.micro_batch_size = train, runtime.micro_batch_size
        self.model = prepare(llama, train.precision, runtime, world)
        self.weights = dict(llama.named_parameters())
        self.optimizer = torch.optim.AdamW(
            self.weights.values(), betas=(0.9, 0.95), eps=1e-8, weight_decay=train.weight_decay, fused=True
        )
        # Made here so that a saved state has tensors to load into. torch's helper makes them by taking a step.
        for weight in self.weights.values():
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.optimizer.state[weight] = {"step": torch.zeros((), device=world.device), **moments}

    @property
    def state(self) -> dict[str, Any]:
        """The live tensors that decide every later step."""
        return {name: {"weight": value.detach(), **self.optimizer.state[value]} for name, value in self.weights.items()}

    def warm_up(self, rows: Tensor) -> None:
        """DDP regroups its sums after its first pass. With that pass thrown away, resuming changes no rounding."""
        self.accumulate(rows[: self.micro_batch_size])
        self.optimizer.zero_grad()

    def accumulate(self, rows: Tensor) -> Tensor:
        """Add the gradients of the mean loss over all ranks, and return this rank's mean loss."""
        loss, parts = torch.zeros((), device=rows.device), rows.split(self.micro_batch_size)
        for part in parts:
            with accumulating(self.model, is_last=part is parts[-1]):
                share = self.model(part) / rows[:, 1:].numel()
                share.backward()
            loss += share.detach()
        return loss

    def step(self, step: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        """This rank's loss and the gradient's norm, left on the device: nothing here waits for it."""
        loss = self.accumulate(rows)
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), self.train.gradient_clip)
        self.optimizer.param_groups[0]["lr"] = self.train.learning_rate_at(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss, whole(norm)


def whole(tensor: Tensor) -> Tensor:
    """Every rank must call this, since it may gather shards."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def prefetch(batches: Batches, steps: range, world: World) -> Iterator[tuple[int, Tensor]]:
    """Each step with this rank's rows, which a thread read during the step before."""

    def read(step: int) -> Tensor:
        rows = torch.from_numpy(batches.at(step, world.rank, world.ranks))
        if world.device.type == "cuda":
            # A new thread would pin through the first GPU.
            torch.cuda.set_device(world.device)
            return rows.pin_memory()
        return rows

    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(read, steps.start)
        for step in steps:
            rows, upcoming = upcoming.result(), reader.submit(read, min(step + 1, steps[-1]))
            yield step, rows.to(world.device, non_blocking=True)
