"""A regression head on a frozen encoder, saved as a plain sequence classifier.

A view is one vector for a text. View 0 is what the architecture's own head reads, usually the first token. For models
like BERT, views 1 to 3 are the mean of all tokens after a third, two thirds and all of the layers.

    embeddings = embed(texts, "cpu", encoder, max_tokens=512)   # texts x views x width
    head = fit_head(embeddings, labels)                         # on the view that predicts best
    save_student(encoder, head, max_tokens=512, out=folder)     # AutoModelForSequenceClassification opens it
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from data_pipeline import DataError
from data_pipeline.classifiers.transformer import load, longest_input, read_in_batches
from data_pipeline.models import Model

# The standard head applies tanh, which is nearly linear for inputs this small.
HEAD_SCALE = 0.1
# A layer's residual connection adds the first token to the mean. With this weight, the mean drowns it out.
MEAN_WEIGHT = 256
LIKE_BERT = ("bert", "roberta", "xlm-roberta")


class Head(NamedTuple):
    """A linear function of one view. `error` is its mean squared error in leave-one-out cross-validation."""

    error: float
    view: int
    weights: np.ndarray
    bias: float

    def score(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings[:, self.view] @ self.weights + self.bias


def embed(texts: Sequence[str], device: str, encoder: Model, max_tokens: int) -> np.ndarray:
    """For each text and view, what the student's last layer would read."""
    tokenizer, network, last_layer = _cached_student(encoder, device)
    last_layer_inputs: list[torch.Tensor] = []

    def read_views(batch: Any) -> torch.Tensor:
        states = network(**batch, output_hidden_states=True).hidden_states
        standard_view = last_layer_inputs.pop()
        if standard_view.ndim != 2:
            raise DataError(f"{encoder} is not an encoder: it gives no one vector for a text.")
        means = [_mean_view(states[depth], batch["attention_mask"]) for depth in _depths(network.config)]
        return torch.stack([standard_view, *means], dim=1)

    with last_layer.register_forward_pre_hook(lambda _, inputs: last_layer_inputs.append(inputs[0])):
        return read_in_batches(texts, tokenizer, network, max_tokens, read_views).numpy()


def fit_head(embeddings: np.ndarray, labels: np.ndarray) -> Head:
    """Ridge regression, with the view and the penalty that do best on each document left out in turn."""
    heads = [_fit_view(view, embeddings[:, view].astype(float), labels) for view in range(embeddings.shape[1])]
    return min(heads, key=lambda head: head.error)


def _fit_view(view: int, features: np.ndarray, labels: np.ndarray) -> Head:
    from sklearn.linear_model import RidgeCV

    penalties = features.var(axis=0).mean() * np.logspace(0, 5, 21)
    ridge = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True).fit(features, labels)
    # Regression pulls scores towards their mean, and a high threshold would keep far less than the teacher does.
    left_out_scores = ridge.cv_results_[:, penalties.searchsorted(ridge.alpha_)]
    stretch = labels.std() / left_out_scores.std()
    bias = labels.mean() + stretch * (ridge.intercept_ - labels.mean())
    return Head(error=-ridge.best_score_, view=view, weights=stretch * ridge.coef_, bias=bias)


def save_student(encoder: Model, head: Head, max_tokens: int, out: Path) -> None:
    """Save the encoder with `head` as its last layer, in the folder `out`."""
    # Not the cached one, since this changes its weights.
    tokenizer, network, last_layer = _student(encoder, "cpu")
    last_layer.weight.data[0] = torch.from_numpy(head.weights)
    last_layer.bias.data[0] = head.bias
    if head.view > 0:
        _end_with_mean(network, depth=_depths(network.config)[head.view - 1])
    network.save_pretrained(out)
    tokenizer.model_max_length = longest_input(tokenizer, network, max_tokens)
    tokenizer.save_pretrained(out)


def _depths(config: Any) -> list[int]:
    """The layers after which views 1 to 3 take their mean."""
    if config.model_type not in LIKE_BERT:
        return []
    return [math.ceil(config.num_hidden_layers * thirds / 3) for thirds in (1, 2, 3)]


def _mean_view(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The mean of the tokens, just as it reaches the last layer of a network that `_end_with_mean` has changed."""
    mixed = states[:, 0] + MEAN_WEIGHT * (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    return torch.tanh(HEAD_SCALE * torch.nn.functional.layer_norm(mixed, mixed.shape[1:]))


def _end_with_mean(network: Any, depth: int) -> None:
    """Cut the network after `depth` layers, and add one that puts the mean of all tokens where the head reads.

    The standard head reads only the first token. With queries and keys of zero, a layer attends to all tokens alike.
    """
    layers = network.base_model.encoder.layer
    mean_layer = type(layers[0])(network.config)
    for name, parameter in mean_layer.named_parameters():
        parameter.data.fill_(1 if name.endswith("LayerNorm.weight") else 0)
    identity = torch.eye(network.config.hidden_size)
    mean_layer.attention.self.value.weight.data = identity
    mean_layer.attention.output.dense.weight.data = MEAN_WEIGHT * identity
    network.base_model.encoder.layer = torch.nn.ModuleList([*layers[:depth], mean_layer])
    network.config.num_hidden_layers = depth + 1


def _student(encoder: Model, device: str) -> tuple[Any, Any, Any]:
    """The tokenizer, the network and its last layer, before any training.

    The network has the architecture's own head, with all but its last layer set to pass the encoder's vector on.
    """
    tokenizer, network, missing = load(encoder, num_labels=1, problem_type="regression", ignore_mismatched_sizes=True)

    def is_in_head(name: str) -> bool:
        return "pooler" in name or not name.startswith(f"{network.base_model_prefix}.")

    if lacking := [name for name in missing if not is_in_head(name)]:
        raise DataError(f"{encoder} lacks weights, such as {min(lacking)}.")
    head = [layer for name, layer in network.named_modules() if isinstance(layer, torch.nn.Linear) and is_in_head(name)]
    for layer in head:
        layer.weight.data = HEAD_SCALE * torch.eye(*layer.weight.shape)
        if layer.bias is not None:
            layer.bias.data.zero_()
    return tokenizer, network.to(device), head[-1]


_cached_student = lru_cache(1)(_student)
