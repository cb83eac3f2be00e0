"""The stage that scores a checkpoint. The paper's tasks, each stock task and the held-out corpus get an entry each."""

import json
from collections.abc import Iterable, Iterator, Mapping
from math import fsum
from pathlib import Path
from typing import Any

from eval.benchmarks import HELD_OUT, TASKS, overall, task_scores
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.settings import Config, EvalConfig
from fineweb_ablate.inputs.pretrained import Pretrained
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.stages.items import read_items
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.tasks import Counts, Output, Stage, Task, library_versions
from fineweb_ablate.verdicts.metrics import HELD_OUT_METRIC
from training.config import export_name

RESULTS_FILE = "results.jsonl"


def score_model(
    out: Output, model: str, revision: str, items: dict[str, Path], limit: int, batch_size: int, device: str
) -> Counts:
    from eval.score import score_items, score_passages
    from eval.scorer import load_model
    from eval.stock import StockTask

    rendered = {task: read_items(entry) for task, entry in items.items()}
    scorer, first = load_model(model, revision, choose_device(device), batch_size), next(iter(items))
    counts: Counts
    if first in TASKS:
        results = list(score_items(scorer, rendered, out.report_progress))
        counts = {"tasks": task_scores(results)}
    elif first == HELD_OUT:
        results = list(score_passages(scorer, rendered[first]))
        bits, size = (fsum(result[key] for result in results) for key in ("bits", "bytes"))
        counts = {"tasks": {}, HELD_OUT_METRIC: bits / size}
    else:
        stock = StockTask(first, limit)
        if json.loads(json.dumps(stock.prompts)) != rendered[first]:
            raise UserError(f"The task {first} has changed. To score every run on it anew, delete {items[first]}.")
        results, scores = stock.score(scorer)
        counts = {"tasks": {first: scores}}
    (out / RESULTS_FILE).write_text("".join(f"{json.dumps(result, default=str)}\n" for result in results))
    return counts


def score_run(out: Output, run: Path, step: int, **context: Any) -> Counts:
    return score_model(out, str(run / export_name(step)), "main", **context)


EVAL_RUN = Stage("eval", 1, score_run, uses_accelerator=True)
EVAL_MODEL = Stage("eval", EVAL_RUN.version, score_model, uses_accelerator=True)


def read_scores(entries: Iterable[Entry], settings: EvalConfig) -> dict[str, Any]:
    """One checkpoint's tasks and means."""
    parts = [entry.counts for entry in entries]
    tasks = {task: scores for part in parts for task, scores in part["tasks"].items()}
    means = overall({task: tasks[task] for task in settings.tasks})
    return {"tasks": tasks, **means, HELD_OUT_METRIC: parts[-1].get(HELD_OUT_METRIC)}


def eval_run_tasks(label: str, run: Task, step: int, items: Mapping[str, Entry], config: Config) -> list[Task]:
    return [
        Task(EVAL_RUN, f"eval {label} step {step}{suffix}", {"run": run}, {"step": step}, identity, context)
        for suffix, identity, context in _parts(items, config)
    ]


def eval_model_tasks(model: Pretrained, items: Mapping[str, Entry], config: Config) -> list[Task]:
    return [
        Task(
            EVAL_MODEL,
            f"eval {model.location}{suffix}",
            identity=identity | {"model": model.identity},
            context=context | {"model": model.location, "revision": model.revision},
            files=model.files,
        )
        for suffix, identity, context in _parts(items, config)
    ]


def _parts(items: Mapping[str, Entry], config: Config) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """The end of each entry's label, its identity and its context."""
    parts: dict[str, dict[str, Entry]] = {}
    for task, entry in items.items():
        parts.setdefault("" if task in TASKS else f" on {task}", {})[task] = entry
    for suffix, entries in parts.items():
        identity = {
            "items": {task: entry.counts["fingerprint"] for task, entry in entries.items()},
            "libraries": library_versions("lm-eval"),
        }
        context = {
            "items": {task: entry.path for task, entry in entries.items()},
            "limit": config.eval.limit,
            "batch_size": config.eval.batch_size,
            "device": config.executor.device,
        }
        yield suffix, identity, context
