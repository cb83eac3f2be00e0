"""The stages that run a classifier or an encoder, on a GPU if the worker has one."""

import multiprocessing
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data_pipeline.classifiers.score import fasttext_file, score_texts
from data_pipeline.models import Model
from data_pipeline.tables import batched, iter_column, write_columns
from fineweb_ablate.experiment.calls import Call
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.stages.formats import ROWS, VALUES_FILE
from fineweb_ablate.store.tasks import Counts, Output, Stage

# They are sorted by length together.
TEXTS_AT_ONCE = 4096


def device_setting(config: Config) -> str:
    """A data job may be on another kind of node than training is."""
    return "cpu" if config.executor.device == "cpu" else "auto"


def classify(out: Output, call: Call, documents: Path, texts: Path, device: str) -> Counts:
    parts = [np.zeros(0)]
    for batch in batched(iter_column(texts / ROWS, "text"), TEXTS_AT_ONCE):
        # An edit has emptied the others, and so dropped them.
        filled, scores = np.flatnonzero(list(map(len, batch))), np.zeros(len(batch))
        if len(filled):
            scores[filled] = _scores([batch[row] for row in filled], call, device)
        parts.append(scores)
        out.report_progress(f"{sum(map(len, parts)):,} documents")
    write_columns(out / ROWS, classifier=np.concatenate(parts))
    return {"documents": sum(map(len, parts))}


def score(out: Output, texts: Sequence[str], call: Call, device: str) -> Counts:
    np.save(out / VALUES_FILE, _scores(texts, call, device))
    return {"documents": len(texts)}


def embed(out: Output, texts: Sequence[str], encoder: Model, max_tokens: int, device: str) -> Counts:
    from data_pipeline.classifiers import head

    np.save(out / VALUES_FILE, head.embed(texts, _own_device(device), encoder, max_tokens))
    return {"documents": len(texts)}


def _scores(texts: Sequence[str], call: Call, device: str) -> Any:
    arguments = call.fetched_arguments()
    return score_texts(texts, "cpu" if fasttext_file(arguments["model"]) else _own_device(device), **arguments)


def _own_device(setting: str) -> str:
    """A pool's workers are numbered in a row, so each takes another GPU."""
    if choose_device(setting) == "cpu":
        return "cpu"
    import torch

    number = re.sub(r"\D", "", multiprocessing.current_process().name.rpartition(":")[2])
    return f"cuda:{int(number or 0) % torch.cuda.device_count()}"


CLASSIFY = Stage("classify", 1, classify, uses_accelerator=True)
CLASSIFY_ON_CPU = Stage(CLASSIFY.name, CLASSIFY.version, classify)
SCORE = Stage("score", 1, score, uses_accelerator=True)
EMBED = Stage("embed", 2, embed, uses_accelerator=True)


def stage_for(model: Model) -> Stage:
    return CLASSIFY_ON_CPU if fasttext_file(model) else CLASSIFY
