"""A document's perplexity under a causal language model.

Its first `max_tokens` tokens are cut into windows that fit the model's context. Each window is read as if it began a
document, so every token is predicted once. With windows of three tokens, "a b c d e" is read as

    <s> a b c        <s> d e

and its perplexity is exp(the sum of the five tokens' losses / 5).
"""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np

from data_pipeline import DataError
from data_pipeline.constraints import Constraint
from data_pipeline.models import CHARACTERS_PER_TOKEN, LanguageModel, LoadedLanguageModel

TOKENS_IN_A_BATCH = {"cpu": 2**10, "cuda": 2**15}
# A batch's logits take 4 GB at most, however large the vocabulary is.
LOGITS_IN_A_BATCH = 2**30


class Perplexity(NamedTuple):
    perplexity: float


class Window(NamedTuple):
    # The position of its document among the texts.
    document: int
    tokens: np.ndarray


def perplexity(
    texts: Sequence[str],
    device: str,
    model: LanguageModel,
    max_tokens: Annotated[int, Constraint(gt=0)] = 8192,
    window: Annotated[int, Constraint(ge=2)] = 2048,
    precision: Literal["fp32", "bf16"] = "fp32",
) -> list[Perplexity]:
    """Each text's perplexity. One with no token, such as white space, gets that of a uniform guess."""
    loaded = model(device)
    window = min(window, (loaded.context or window + len(loaded.start_tokens)) - len(loaded.start_tokens))
    windows = []
    token_counts = np.zeros(len(texts))
    for document, text in enumerate(texts):
        tokens = np.array(loaded.encode(text[: CHARACTERS_PER_TOKEN * max_tokens])[:max_tokens], np.int32)
        token_counts[document] = len(tokens)
        windows += [Window(document, tokens[start : start + window]) for start in range(0, len(tokens), window)]

    # Windows of about one length share a batch, so that little of it is padding.
    windows.sort(key=lambda window: -len(window.tokens))
    tokens_in_a_batch = min(TOKENS_IN_A_BATCH[device], LOGITS_IN_A_BATCH // loaded.vocab_size)
    losses = np.zeros(len(texts))
    done = 0
    while done < len(windows):
        batch = windows[done : done + max(1, tokens_in_a_batch // len(windows[done].tokens))]
        np.add.at(losses, [window.document for window in batch], _summed_losses(batch, loaded, precision))
        done += len(batch)

    values = np.where(token_counts > 0, np.exp(losses / np.maximum(token_counts, 1)), loaded.vocab_size)
    if not np.isfinite(values).all():
        raise DataError("the model gave a perplexity that is not a finite number.")
    return [Perplexity(value) for value in values.tolist()]


def _summed_losses(batch: Sequence[Window], model: LoadedLanguageModel, precision: str) -> list[float]:
    """The sum of the tokens' cross-entropies in each window, in nats. The first window must be the longest."""
    import torch

    device, start = model.network.device, len(model.start_tokens)
    # Padding comes last, where a causal model's earlier positions cannot see it. So no mask is needed.
    rows = np.full((len(batch), start + len(batch[0].tokens)), model.start_tokens[0], np.int64)
    for row, window in zip(rows, batch, strict=True):
        row[:start] = model.start_tokens
        row[start : start + len(window.tokens)] = window.tokens
    tokens = torch.from_numpy(rows).to(device)

    with torch.inference_mode():
        with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):
            logits = model.network(input_ids=tokens[:, :-1], use_cache=False).logits
        sums = []
        # A row at a time, since the loss makes a copy of its logits.
        for row_logits, row_tokens, window in zip(logits, tokens, batch, strict=True):
            predictions = row_logits[start - 1 :][: len(window.tokens)].float()
            targets = row_tokens[start:][: len(window.tokens)]
            sums.append(torch.nn.functional.cross_entropy(predictions, targets, reduction="sum"))
        return torch.stack(sums).tolist()
