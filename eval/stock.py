"""lm-eval's stock tasks, with their prompts and metrics unchanged, on our seeded sample.

A name may stand for several lm-eval tasks, as a group or a tag does. Those are its "members".
"""

import logging
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from lm_eval.api.model import LM
from lm_eval.evaluator import evaluate
from lm_eval.tasks import TaskManager

from eval import EvalError
from eval.benchmarks import STOCK_PREFIX, TASKS
from eval.items import sample_of
from eval.score import answer_scores, right_answer_scores

# The default seeds of lm-eval's command line.
PYTHON_SEED, NUMPY_SEED, FEWSHOT_SEED = 0, 1234, 1234

_manager = cache(TaskManager)


@contextmanager
def _loading(name: str) -> Iterator[dict[str, Any]]:
    """Load the members of a task, a group, a tag or a YAML file. An error in the block is reported as the task's."""
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    spec = name.removeprefix(STOCK_PREFIX)
    if spec not in _manager().all_tasks and not Path(spec).is_file():
        close = get_close_matches(spec.lower(), [*TASKS, *_manager().all_tasks], n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "`lm-eval ls tasks` lists them."
        raise EvalError(f"Unknown task {name!r}. {hint}")
    random.seed(PYTHON_SEED)
    np.random.seed(NUMPY_SEED)
    try:
        yield dict(_manager().load(spec)["tasks"])
    except Exception as error:  # A task runs its own code, and the hub's clients have no common error type.
        raise EvalError(f"Cannot load the task {name}: {type(error).__name__}: {error}") from error


def item_texts(name: str, limit: int) -> list[str]:
    """Each sampled item's question and right answer, without few-shot examples."""
    texts = []
    with _loading(name) as members:
        for task in members.values():
            docs = task.eval_docs
            texts += [_question_and_answer(task, docs[index]) for index in sample_of(range(len(docs)), limit)]
    return texts


def _question_and_answer(task: Any, doc: dict[str, Any]) -> str:
    question = task.doc_to_text(doc)
    answer = task.doc_to_target(doc)
    gold = _gold(task, doc) if task.OUTPUT_TYPE == "multiple_choice" else None
    if gold is not None:
        right_choice = task.doc_to_choice(doc)[gold]
        if task.multiple_input:
            question = right_choice
        else:
            answer = right_choice
    return f"{question} {answer}"


class StockTask:
    """A sample of one stock task, ready to be scored. Its members count as its subjects."""

    def __init__(self, name: str, limit: int) -> None:
        self.name = name
        with _loading(name) as members:
            self.members = members
            # Sorted, because lm-eval numbers its results as if the indices were in order.
            self.sampled_indices = {
                member: sorted(sample_of(range(len(task.eval_docs)), limit)) for member, task in members.items()
            }
            self.prompts = [prompt for member in members for prompt in self._render(member)]

    def _render(self, member: str) -> list[Any]:
        """Each request that a member will make of a model, as [member, the request's arguments, its target]."""
        task = self.members[member]
        if getattr(task, "UNSAFE_CODE", False) or getattr(task, "MULTIMODAL", False):
            raise ValueError("it runs a model's code, or needs more than text")
        task.set_fewshot_seed(FEWSHOT_SEED)
        task.build_all_requests(samples=self.sampled_indices[member])
        return [[member, request.args, str(task.doc_to_target(request.doc))] for request in task.instances]

    @property
    def has_answers(self) -> bool:
        """Whether every item has an accuracy and one right answer, as the means over benchmarks need."""
        return all(
            {"acc", "acc_norm"} & task.aggregation().keys()
            and all(_gold(task, request.doc) is not None for request in task.instances)
            for task in self.members.values()
        )

    def score(self, model: LM, right_only: bool = False) -> tuple[list[dict[str, Any]], dict[str, float]]:
        """Return each item's results, and the mean over the members of each metric that all of them have.

        `right_only` leaves out the wrong answers of a multiple-choice task. Any other task is scored whole.
        """
        is_multiple_choice = all(task.OUTPUT_TYPE == "multiple_choice" for task in self.members.values())
        if right_only and is_multiple_choice and self.has_answers:
            return self._score_right_answers(model)

        for task in self.members.values():
            task.set_fewshot_seed(FEWSHOT_SEED)
        try:
            results = evaluate(model, {"tasks": self.members}, samples=self.sampled_indices, bootstrap_iters=0)
        except (AssertionError, ValueError, ImportError) as error:
            raise EvalError(f"Cannot score the task {self.name}: {error}") from error

        items = []
        member_scores = []
        for member in self.members:
            member_items = [self._item_result(member, sample) for sample in results["samples"][member]]
            scores = _numeric_metrics(results["results"][member])
            if all("gold" in item for item in member_items):
                scores["bits_per_byte"] = fmean(item["bits_per_byte"] for item in member_items)
            items += member_items
            member_scores.append(scores)
        shared_metrics = [metric for metric in member_scores[0] if all(metric in scores for scores in member_scores)]
        means = {metric: fmean(scores[metric] for scores in member_scores) for metric in shared_metrics}
        item_count = sum(len(indices) for indices in self.sampled_indices.values())
        return items, {"n": item_count, **means}

    def _score_right_answers(self, model: LM) -> tuple[list[dict[str, Any]], dict[str, float]]:
        items = []
        member_means = []
        for member, task in self.members.items():
            right_requests: dict[int, Any] = {}
            for request in task.instances:
                # For mutual information, an item's answers come a second time, without their question.
                if request.idx == _gold(task, request.doc):
                    right_requests.setdefault(request.doc_id, request)
            responses = model.loglikelihood(list(right_requests.values()))
            member_items: list[dict[str, Any]] = [
                {"task": self.name, "subject": member, "index": index}
                | right_answer_scores(request.args, response, request.idx, f"item {index + 1} of {member}")
                for index, request, response in zip(
                    self.sampled_indices[member], right_requests.values(), responses, strict=True
                )
            ]
            items += member_items
            member_means.append(fmean(item["bits_per_byte"] for item in member_items))
        return items, {"n": len(items), "bits_per_byte": fmean(member_means)}

    def _item_result(self, member: str, sample: Mapping[str, Any]) -> dict[str, Any]:
        """What we store of `sample`, which is lm-eval's record of an item."""
        item = {"task": self.name, "subject": member, "index": sample["doc_id"], "filter": sample["filter"]}
        item |= {metric: float(sample[metric]) for metric in sample["metrics"] if _is_number(sample[metric])}
        gold = _gold(self.members[member], sample["doc"])
        if gold is None:
            return item | {"responses": sample["filtered_resps"]}
        name = f"item {sample['doc_id'] + 1} of {member}"
        return item | answer_scores(sample["arguments"], sample["filtered_resps"], gold, name)


def _gold(task: Any, doc: dict[str, Any]) -> int | None:
    """The position of the right answer among an item's requests, or None if it has not exactly one."""
    if task.OUTPUT_TYPE == "loglikelihood":
        return 0 if task.doc_to_target(doc) else None
    if task.OUTPUT_TYPE != "multiple_choice":
        return None
    # Where the choices are contexts, as in WinoGrande, lm-eval takes the answer from doc_to_text.
    gold = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    choices = task.doc_to_choice(doc)
    if isinstance(gold, str):
        return choices.index(gold) if gold in choices else None
    return int(gold) if gold in range(len(choices)) else None


def _numeric_metrics(results: Mapping[str, Any]) -> dict[str, float]:
    """The metrics in lm-eval's results for a task. It names each with its filter, and "acc,none" becomes "acc"."""
    metrics = {key: value for key, value in results.items() if "," in key and "_stderr," not in key}
    return {key.removesuffix(",none"): float(value) for key, value in metrics.items() if _is_number(value)}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and bool(np.isfinite(value))
