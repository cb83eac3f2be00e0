"""Scoring one model on rendered items, through lm-eval's interface to models.

The requests and the metrics are those of lm-eval's `evaluate` on our task files. Calling it would build a data set and
a task and render every prompt again for each checkpoint, which is a sixth of the time for a small model.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from eval import EvalError
from eval.benchmarks import CORPUS_PREFIX, HELD_OUT
from eval.items import Item, Passage
from eval.task_files import task_config
from eval.text_scorer import Scorer


class Query(NamedTuple):
    """What a model reads of one of lm-eval's requests."""

    args: tuple[str, ...]
    """A context and its answer, or a whole passage."""


def score_items(
    model: Scorer,
    items: Mapping[str, list[Item]],
    on_task: Callable[[str], None] = lambda task: None,
    right_only: bool = False,
) -> Iterator[dict[str, Any]]:
    """One result for each item of each task.

    With `right_only` the wrong answers are not scored. Bits per byte are the same, and there is no accuracy.
    """
    for task, task_items in items.items():
        on_task(task)
        delimiter = task_config(task)["target_delimiter"]
        requests = [_requests_of(item, delimiter, right_only) for item in task_items]
        responses = iter(model.loglikelihood([request for of_item in requests for request in of_item]))
        for item, item_requests in zip(task_items, requests, strict=True):
            name = f"item {item['index'] + 1} of {task}"
            item_responses = list(islice(responses, len(item_requests)))
            result = {"task": task, "subject": item["subject"], "index": item["index"]}
            if right_only:
                yield result | right_answer_scores(item_requests[0].args, item_responses[0], item["gold"], name)
            else:
                scores = answer_scores([request.args for request in item_requests], item_responses, item["gold"], name)
                yield result | _accuracies(item, scores["log_probabilities"]) | scores


def _requests_of(item: Item, delimiter: str, right_only: bool) -> list[Query]:
    return [
        Query((item["context"], delimiter + choice))
        for position, choice in enumerate(item["choices"])
        if position == item["gold"] or not right_only
    ]


def _accuracies(item: Item, log_probabilities: list[float]) -> dict[str, float]:
    """As in lm-eval, the first of equal answers wins, and an empty answer never does by `acc_norm`."""
    characters = np.array([len(choice) for choice in item["choices"]])
    with np.errstate(divide="ignore", invalid="ignore"):
        per_character = np.array(log_probabilities) / characters
    return {
        "acc": float(np.argmax(log_probabilities) == item["gold"]),
        "acc_norm": float(np.argmax(per_character) == item["gold"]),
    }


def answer_scores(texts: Sequence[Any], responses: Sequence[Any], gold: int, name: str) -> dict[str, Any]:
    """Each answer's log-probability, and the right answer's bits per byte.

    For each answer, `texts` has its context and its text, and `responses` has the model's response. `gold` is the
    position of the right one, and `name` the item's name in errors.
    """
    log_probabilities = [_finite(log_probability, name) for log_probability, _ in responses]
    return {"log_probabilities": log_probabilities} | right_answer_scores(texts[gold], responses[gold], gold, name)


def right_answer_scores(texts: Sequence[str], response: Sequence[Any], gold: int, name: str) -> dict[str, Any]:
    """What `answer_scores` gives from the right answer alone."""
    context, answer = texts
    # lm-eval scores white space at the end of the context as part of the answer.
    scored_text = context[len(context.rstrip()) :] + answer
    return {"gold": gold, "bits_per_byte": -_finite(response[0], name) / math.log(2) / len(scored_text.encode())}


def score_passages(model: Scorer, passages: list[Passage]) -> Iterator[dict[str, Any]]:
    """Each passage's bits and bytes. Every token is predicted once, the first from the start-of-text token."""
    requests = [Query((passage["text"],)) for passage in passages]
    for passage, log_probability in zip(passages, model.loglikelihood_rolling(requests), strict=True):
        bits = -_finite(log_probability, f"held-out passage {passage['index'] + 1}") / math.log(2)
        task = CORPUS_PREFIX + passage["corpus"] if "corpus" in passage else HELD_OUT
        yield {"task": task, "index": passage["index"], "bits": bits, "bytes": len(passage["text"].encode())}


def _finite(log_probability: float, name: str) -> float:
    if not math.isfinite(log_probability):
        raise EvalError(f"The model gave a non-finite score on {name}.")
    return log_probability
