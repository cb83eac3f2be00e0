"""The output layer and cross-entropy as one operation, which holds the logits of only a chunk of tokens."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

# Tensor cores are slow on a vocabulary such as 50,257.
VOCAB_MULTIPLE = 128
# Smaller chunks save memory, and make slower products.
LOGITS_IN_A_CHUNK = {"cpu": 2**24, "cuda": 2**28}

ChunkLoss = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]


def chunk_loss(logits: Tensor, targets: Tensor, vocab_size: int) -> tuple[Tensor, Tensor]:
    """The summed loss, and its gradient by the logits. Works in place, since fresh memory is slow on a CPU."""
    scores, answers = logits.float(), targets[:, None]
    scores[:, vocab_size:] = -torch.inf
    # The answer's probability may round to zero, so the loss goes by way of the likeliest token's.
    below_top = scores.amax(1) - scores.gather(1, answers)[:, 0]
    probabilities = torch.softmax(scores, 1, out=scores)
    loss = (below_top - probabilities.amax(1).log()).sum()
    return loss, probabilities.scatter_add_(1, answers, scores.new_full(answers.shape, -1)).to(logits.dtype)


def fusable_chunk_loss(logits: Tensor, targets: Tensor, vocab_size: int) -> tuple[Tensor, Tensor]:
    """The same for torch.compile, which fuses comparisons into one kernel with the rest, and scatters not."""
    tokens, answers = torch.arange(logits.shape[1], device=logits.device), targets[:, None]
    log_probabilities = logits.masked_fill(tokens >= vocab_size, -torch.inf).log_softmax(1, torch.float32)
    gradient = log_probabilities.exp() - (tokens == answers).float()
    return -log_probabilities.gather(1, answers).sum(), gradient.to(logits.dtype)


class OutputLoss(torch.autograd.Function):
    """The summed loss of `hidden @ weight.T`. Gradients are made with the loss, so no logit is computed twice."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, targets: Tensor, loss_of: ChunkLoss) -> Tensor:
        vocab_size = len(weight)
        padded = pad(weight.to(hidden.dtype), (0, 0, 0, -vocab_size % VOCAB_MULTIPLE))
        loss = hidden.new_zeros((), dtype=torch.float32)
        by_hidden, by_weight = torch.empty_like(hidden), torch.zeros_like(padded, dtype=torch.float32)
        chunks = -(-len(hidden) * len(padded) // LOGITS_IN_A_CHUNK[hidden.device.type])
        room = hidden.new_empty(-(-len(hidden) // chunks), len(padded))
        for rows, answers, by_rows in zip(*(part.chunk(chunks) for part in (hidden, targets, by_hidden)), strict=True):
            part, by_logits = loss_of(torch.mm(rows, padded.T, out=room[: len(rows)]), answers, vocab_size)
            loss += part
            torch.mm(by_logits, padded, out=by_rows)
            if rows.dtype == by_weight.dtype:
                by_weight.addmm_(by_logits.T, rows)
            else:
                by_weight += by_logits.T @ rows
        context.save_for_backward(by_hidden, by_weight[:vocab_size])
        return loss

    @staticmethod
    def backward(context: Any, by_loss: Tensor) -> tuple[Tensor, Tensor, None, None]:
        by_hidden, by_weight = context.saved_tensors
        return by_hidden * by_loss, by_weight * by_loss, None, None
