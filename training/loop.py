"""The training loop."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy

from training import TrainingError
from training.batches import Batches
from training.config import TrainConfig


class Step(NamedTuple):
    step: int
    tokens: int
    loss: float
    gradient_norm: float
    learning_rate: float


def train(
    model: torch.nn.Module, batches: Batches, config: TrainConfig, micro_batch_size: int, device: torch.device
) -> Iterator[Step]:
    """Yield after each optimiser step. Weights and gradients stay in fp32 at either precision."""
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), eps=1e-8, weight_decay=config.weight_decay)
    tokens_per_step = config.batch_size * batches.sequence_length

    for step in range(1, config.steps + 1):
        loss = torch.zeros((), device=device)
        for rows in torch.from_numpy(batches.at(step)).to(device).split(micro_batch_size):
            with torch.autocast(device.type, torch.bfloat16, enabled=config.precision == "bf16"):
                logits = model(input_ids=rows[:, :-1], use_cache=False).logits
            share = cross_entropy(logits.float().flatten(0, 1), rows[:, 1:].flatten(), reduction="sum")
            share = share / tokens_per_step
            share.backward()
            loss += share.detach()

        gradient_norm = torch.nn.utils.clip_grad_norm_(model.parameters(), config.gradient_clip)
        record = Step(step, step * tokens_per_step, loss.item(), gradient_norm.item(), config.learning_rate_at(step))
        if not math.isfinite(record.loss + record.gradient_norm):
            raise TrainingError(
                f"Training diverged at step {step}: loss {record.loss}, gradient norm {record.gradient_norm}. "
                "Try a lower learning rate."
            )
        for group in optimizer.param_groups:
            group["lr"] = record.learning_rate
        optimizer.step()
        optimizer.zero_grad()
        yield record
