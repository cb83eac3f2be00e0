"""Scoring one model on rendered items with lm-eval."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM

from eval import EvalError
from eval.harness import task_config, task_over
from eval.items import Item

RENDERED_FIELDS = {"doc_to_text": "context", "doc_to_choice": "choices", "doc_to_target": "gold"}


class WindowedHFLM(HFLM):
    """HFLM refuses an answer that is longer than the model's context. This scores it a window at a time."""

    def loglikelihood(self, requests: Any, disable_tqdm: bool = True) -> Any:
        return super().loglikelihood(requests, disable_tqdm=disable_tqdm)

    def _loglikelihood_tokens(self, requests: Any, *args: Any, **kwargs: Any) -> list[tuple[float, bool]]:
        windows = []
        for texts, context, answer in requests:
            size = self.max_length if len(answer) <= self.max_length else max(1, self.max_length // 2)
            starts = range(0, max(len(answer), 1), size)
            windows.append([(texts, context + answer[:start], answer[start : start + size]) for start in starts])
        flat = [window for request in windows for window in request]
        scores = iter(super()._loglikelihood_tokens(flat, *args, **kwargs))
        parts = [list(islice(scores, len(request))) for request in windows]
        return [(sum(score for score, _ in part), all(greedy for _, greedy in part)) for part in parts]


def load_model(checkpoint: str, revision: str, device: str, batch_size: int) -> HFLM:
    # It warns for every prompt that is cut to the model's context, which small models see by the hundred.
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    try:
        return WindowedHFLM(checkpoint, revision=revision, device=device, dtype="float32", batch_size=batch_size)
    except Exception as error:  # Each file format has its own error types.
        raise EvalError(f"Cannot load the model {checkpoint}: {error}") from error


def score_items(
    model: HFLM, items: Mapping[str, list[Item]], on_task: Callable[[str], None] = lambda task: None
) -> Iterator[dict[str, Any]]:
    """One result for each item of each task. Nothing is cached, since lm-eval's cache ignores the model."""
    for task, task_items in items.items():
        on_task(task)
        config = task_config(task) | RENDERED_FIELDS
        lm_task = task_over([dict(item) for item in task_items], config)
        results = evaluate(model, {"tasks": {config["task"]: lm_task}}, bootstrap_iters=0)
        for sample in results["samples"][config["task"]]:
            item = task_items[sample["doc_id"]]
            log_probabilities = [log_probability for log_probability, _ in sample["filtered_resps"]]
            if not all(map(math.isfinite, log_probabilities)):
                raise EvalError(f"The model gave a non-finite score on item {item['index'] + 1} of {task}.")
            context, answer = sample["arguments"][item["gold"]]
            # lm-eval scores white space at the end of the context as part of the answer.
            scored_text = context[len(context.rstrip()) :] + answer
            yield {
                "task": task,
                "subject": item["subject"],
                "index": item["index"],
                "gold": item["gold"],
                "log_probabilities": log_probabilities,
                "acc": sample["acc"],
                "acc_norm": sample["acc_norm"],
                "bits_per_byte": -log_probabilities[item["gold"]] / math.log(2) / len(scored_text.encode()),
            }
