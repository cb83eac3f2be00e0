"""The output layer and cross-entropy as one operation, which holds the logits of only a chunk of tokens."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

# Tensor cores are slow on a vocabulary such as 50,257.
VOCAB_MULTIPLE = 128
# A CPU wants a chunk near its cache's size, and a GPU wants large products.
LOGITS_IN_A_CHUNK = {"cpu": 2**22, "cuda": 2**28}

ChunkLoss = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]


def chunk_loss(logits: Tensor, targets: Tensor, vocab_size: int) -> tuple[Tensor, Tensor]:
    """The summed loss, and its gradient by the logits. Overwrites `logits`."""
    logits[:, vocab_size:] = -torch.inf
    log_probabilities = logits.log_softmax(1, torch.float32)
    loss = -log_probabilities.gather(1, targets[:, None]).sum()
    gradient = log_probabilities.exp_()
    if torch.compiler.is_compiling():
        # A comparison fuses into one kernel with the rest, and a scatter does not.
        gradient = gradient - (torch.arange(logits.shape[1], device=logits.device) == targets[:, None]).float()
    else:
        gradient.scatter_add_(1, targets[:, None], gradient.new_full((len(targets), 1), -1))
    return loss, gradient.to(logits.dtype)


class OutputLoss(torch.autograd.Function):
    """The summed loss of `hidden @ weight.T`. Gradients are made with the loss, so no logit is computed twice."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, targets: Tensor, loss_of: ChunkLoss) -> Tensor:
        vocab_size = len(weight)
        padded = pad(weight.to(hidden.dtype), (0, 0, 0, -vocab_size % VOCAB_MULTIPLE))
        loss = hidden.new_zeros((), dtype=torch.float32)
        by_hidden, by_weight = torch.empty_like(hidden), torch.zeros_like(padded, dtype=torch.float32)
        chunks = -(-len(hidden) * len(padded) // LOGITS_IN_A_CHUNK[hidden.device.type])
        for rows, answers, by_rows in zip(*(part.chunk(chunks) for part in (hidden, targets, by_hidden)), strict=True):
            part, by_logits = loss_of(rows @ padded.T, answers, vocab_size)
            loss += part
            torch.mm(by_logits, padded, out=by_rows)
            if rows.dtype == by_weight.dtype:
                by_weight.addmm_(by_logits.T, rows)
            else:
                by_weight += by_logits.T @ rows
        context.save_for_backward(by_hidden, by_weight[:vocab_size])
        return loss

    @staticmethod
    def backward(context: Any, by_loss: Tensor) -> tuple[Tensor, Tensor, None, None]:  # type: ignore[override]
        by_hidden, by_weight = context.saved_tensors
        return by_hidden * by_loss, by_weight * by_loss, None, None
