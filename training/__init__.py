"""Trains a Llama on a token stream. Needs only torch, transformers, numpy and safetensors.

Start at `loop.train`, which every rank calls with the same `config.RunConfig`:

    with join_world(run.device, under_torchrun=False) as world:
        train(run, world, signals=set(), report_progress=print, notify=print)
"""


class TrainingError(Exception):
    """The run cannot go on. The message names the cause."""


class Diverged(TrainingError):
    """The loss or its gradient is no longer finite. The fault lies with this run alone, so others may go on."""
