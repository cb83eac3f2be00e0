"""Scoring one model on rendered items with lm-eval."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.evaluator import evaluate

from eval import EvalError
from eval.benchmarks import HELD_OUT
from eval.harness import task_config, task_over
from eval.items import Item, Passage

# Items are rendered already, so these fields of theirs take the place of a task file's templates.
RENDERED_FIELDS = {"doc_to_text": "context", "doc_to_choice": "choices", "doc_to_target": "gold"}


def score_items(
    model: LM, items: Mapping[str, list[Item]], on_task: Callable[[str], None] = lambda task: None
) -> Iterator[dict[str, Any]]:
    """One result for each item of each task. Nothing is cached, since lm-eval's cache ignores the model."""
    for task, task_items in items.items():
        on_task(task)
        config = task_config(task) | RENDERED_FIELDS
        lm_task = task_over([dict(item) for item in task_items], config)
        results = evaluate(model, {"tasks": {config["task"]: lm_task}}, bootstrap_iters=0)
        for sample in results["samples"][config["task"]]:
            item = task_items[sample["doc_id"]]
            yield {
                "task": task,
                "subject": item["subject"],
                "index": item["index"],
                "acc": sample["acc"],
                "acc_norm": sample["acc_norm"],
                **answer_scores(sample, item["gold"], f"item {item['index'] + 1} of {task}"),
            }


def answer_scores(sample: Mapping[str, Any], gold: int, name: str) -> dict[str, Any]:
    """Each answer's log-probability, and the right answer's bits per byte.

    `sample` is lm-eval's record of an item, `gold` the position of its right answer, and `name` its name in errors.
    """
    log_probabilities = [_finite(log_probability, name) for log_probability, _ in sample["filtered_resps"]]
    context, answer = sample["arguments"][gold]
    # lm-eval scores white space at the end of the context as part of the answer.
    scored_text = context[len(context.rstrip()) :] + answer
    bits_per_byte = -log_probabilities[gold] / math.log(2) / len(scored_text.encode())
    return {"gold": gold, "log_probabilities": log_probabilities, "bits_per_byte": bits_per_byte}


def score_passages(model: LM, passages: list[Passage]) -> Iterator[dict[str, Any]]:
    """Each passage's bits and bytes. Every token is predicted once, the first from the start-of-text token."""
    requests = [Instance("loglikelihood_rolling", doc={}, arguments=(passage["text"],), idx=0) for passage in passages]
    for passage, log_probability in zip(passages, model.loglikelihood_rolling(requests), strict=True):
        bits = -_finite(log_probability, f"held-out passage {passage['index'] + 1}") / math.log(2)
        yield {"task": HELD_OUT, "index": passage["index"], "bits": bits, "bytes": len(passage["text"].encode())}


def _finite(log_probability: float, name: str) -> float:
    if not math.isfinite(log_probability):
        raise EvalError(f"The model gave a non-finite score on {name}.")
    return log_probability
