"""The stage that scores a checkpoint. The paper's tasks, each stock task and the held-out corpus get an entry each."""

import json
from dataclasses import replace
from math import fsum
from pathlib import Path
from typing import Any

from eval.benchmarks import HELD_OUT, TASKS, task_scores
from fineweb_ablate.errors import UserError
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.stages.items import read_items
from fineweb_ablate.store.tasks import Counts, Output, Stage
from fineweb_ablate.verdicts.metrics import HELD_OUT_METRIC
from training.config import export_name

RESULTS_FILE = "results.jsonl"


def score_model(
    out: Output,
    model: str,
    revision: str,
    items: dict[str, Path],
    limit: int,
    batch_size: int,
    device: str,
    right_only: bool = False,
) -> Counts:
    """`items` has either some of the paper's tasks, or one stock task, or the held-out corpus."""
    from eval.score import score_items, score_passages
    from eval.scorer import load_model
    from eval.stock import StockTask

    rendered = {task: read_items(entry) for task, entry in items.items()}
    scorer = load_model(model, revision, choose_device(device), batch_size)
    first = next(iter(items))
    counts: Counts
    if first in TASKS:
        results = list(score_items(scorer, rendered, out.report_progress, right_only))
        counts = {"tasks": task_scores(results)}
    elif first == HELD_OUT:
        results = list(score_passages(scorer, rendered[first]))
        bits = fsum(result["bits"] for result in results)
        size = fsum(result["bytes"] for result in results)
        counts = {"tasks": {}, HELD_OUT_METRIC: bits / size}
    else:
        stock = StockTask(first, limit)
        if json.loads(json.dumps(stock.prompts)) != rendered[first]:
            raise UserError(f"The task {first} has changed. To score every run on it anew, delete {items[first]}.")
        results, scores = stock.score(scorer, right_only)
        counts = {"tasks": {first: scores}}
    (out / RESULTS_FILE).write_text("".join(f"{json.dumps(result, default=str)}\n" for result in results))
    return counts


def score_run(out: Output, run: Path, step: int, **context: Any) -> Counts:
    return score_model(out, str(run / export_name(step)), "main", **context)


EVAL_RUN = Stage("eval", version=1, function=score_run, uses_accelerator=True)
EVAL_MODEL = replace(EVAL_RUN, function=score_model)
# Raise this, and not the stage's version, for a change that cannot touch our own runs' scores: one in how a foreign
# model's weights are loaded, or in the special tokens that its tokenizer adds.
FOREIGN_MODEL_VERSION = 2
