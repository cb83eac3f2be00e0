"""Forecasts the gain of each rule that `discover` finds, over the sample of the bad corpus without it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_pipeline.forecast import TokenizedDocuments, gain
from data_pipeline.tables import read_column
from fineweb_ablate.config.compose import compose
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.stages.forecast import SAMPLE_TOKENS
from fineweb_ablate.stages.formats import ROWS, TOKEN_FILE
from fineweb_ablate.store.reader import Store
from fineweb_ablate.workflow.documents import tasks_on_texts
from fineweb_ablate.workflow.forecast import prepare_target
from fineweb_ablate.workflow.order import Workflow

# The `eval` of the experiment that `discover` writes.
EVAL_GROUP = "by_scale"
# No more of a sample is tokenized.
MOST_CHARACTERS = 25_000_000


class Forecasts(NamedTuple):
    # By the rule's signal, in bits per byte. Positive is better, and None means that the rule leaves no tokens.
    gains: dict[str, float | None]
    # The target text, in a few words.
    target: str


def forecast_rules(
    workflow: Workflow, texts: Sequence[str], kept_by_signal: Mapping[str, np.ndarray], notes: list[str]
) -> Forecasts | None:
    """`texts` are in a random order, and each rule has which of them it keeps. Without a target, `notes` gets why."""
    graph = workflow.graph
    stored = prepare_target(_config_of_the_test(graph.experiment), graph.tokenizer, workflow.ensure, notes)
    if not stored:
        return None
    count = 1 + int(np.cumsum([len(text) for text in texts]).searchsorted(MOST_CHARACTERS))
    documents = _tokenize(workflow, texts[:count], stored.dtype)
    gains = {}
    for signal, is_kept in kept_by_signal.items():
        removed, kept = stored.target.count(documents, groups=is_kept[:count].astype(int), group_count=2)
        gains[signal] = gain(stored.target.score(removed + kept), stored.target.score(kept))
    return Forecasts(gains, stored.description)


def _config_of_the_test(experiment: Experiment) -> Config:
    """The target must leave out what the written experiment scores, unless the user gives another `eval`."""
    line = experiment.command_line
    if line.only("eval").overrides:
        return experiment.config
    (composed,), _ = compose(replace(line, overrides=(f"eval={EVAL_GROUP}",), multirun=False))
    return replace(experiment.config, eval=composed.experiment.config.eval)


def _tokenize(workflow: Workflow, texts: Sequence[str], dtype: str) -> TokenizedDocuments:
    tasks = tasks_on_texts(SAMPLE_TOKENS, texts, inputs={"tokenizer": workflow.graph.tokenizer})
    workflow.ensure(tasks)
    store = Store(workflow.graph.store)
    return TokenizedDocuments(
        tokens=np.concatenate([np.fromfile(store.file(task, TOKEN_FILE), dtype) for task in tasks]),
        lengths=np.concatenate([read_column(store.file(task, ROWS), "tokens") for task in tasks]),
        halves=np.arange(len(texts)) % 2,
    )
