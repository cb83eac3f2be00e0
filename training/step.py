"""One optimiser step, and the reading of the next step's batch meanwhile."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from transformers import LlamaForCausalLM

from training.batches import Batches
from training.config import RuntimeConfig, TrainConfig
from training.optimizers import ScheduledOptimizer
from training.parallel import accumulating, prepare, unsharded
from training.world import World


class Stepper:
    """Holds one rank's model and optimiser, and trains them on a batch at a time."""

    def __init__(self, llama: LlamaForCausalLM, train: TrainConfig, runtime: RuntimeConfig, world: World) -> None:
        self.gradient_clip = train.gradient_clip
        self.micro_batch_size = runtime.micro_batch_size
        self.model = prepare(llama, train.precision, runtime, world)
        # Only after `prepare`, since sharding replaces the weights.
        self.weights = dict(llama.named_parameters())
        self.optimizer = ScheduledOptimizer(self.weights, train)

    @property
    def state(self) -> dict[str, Any]:
        """Each weight with its optimiser state. These are the live tensors, so loading into them restores a run."""
        return {
            name: {"weight": weight.detach(), **self.optimizer.state_by_weight[weight]}
            for name, weight in self.weights.items()
        }

    @property
    def optimizer_state(self) -> dict[str, Tensor]:
        """The optimiser's live tensors alone, under the names that `optimizer_state.py` gives."""
        return {
            f"{name}/{kind}": tensor
            for name, weight in self.weights.items()
            for kind, tensor in self.optimizer.state_by_weight[weight].items()
        }

    def warm_up(self, rows: Tensor) -> None:
        """Make one pass and throw its gradients away, so that a resumed run rounds as an unbroken one does.

        DDP regroups its gradient buckets after its first pass, which changes the order of its sums.
        """
        self.accumulate(rows[: self.micro_batch_size])
        self.optimizer.zero_grad()

    def accumulate(self, rows: Tensor) -> Tensor:
        """Add the gradients of the mean loss over all ranks, and return this rank's mean loss."""
        target_count = rows[:, 1:].numel()
        micro_batches = rows.split(self.micro_batch_size)
        loss = torch.zeros((), device=rows.device)
        for micro_batch in micro_batches:
            with accumulating(self.model, is_last=micro_batch is micro_batches[-1]):
                share_of_loss = self.model(micro_batch) / target_count
                share_of_loss.backward()
            loss += share_of_loss.detach()
        return loss

    def step(self, step: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Train on this rank's rows, and return its loss and the gradient's norm before clipping.

        Both stay on the device, so that the host need not wait for it here.
        """
        loss = self.accumulate(rows)
        gradient_norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), self.gradient_clip)
        self.optimizer.step(step)
        self.optimizer.zero_grad()
        return loss, unsharded(gradient_norm)


def prefetch(batches: Batches, steps: range, world: World) -> Iterator[tuple[int, Tensor]]:
    """Yield each step with this rank's rows on its device. A thread reads them during the step before."""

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
            rows = upcoming.result()
            if step + 1 in steps:
                upcoming = reader.submit(read, step + 1)
            yield step, rows.to(world.device, non_blocking=True)
