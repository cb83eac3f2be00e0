"""Trains a Llama on a token stream. Needs only torch, transformers, numpy and safetensors."""


class TrainingError(Exception):
    """The run cannot go on. The message names the cause."""
