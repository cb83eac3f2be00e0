"""The seeded sample of a benchmark, rendered once into the exact text that every model is scored on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from random import Random
from typing import Any, NotRequired, TypedDict

from eval import EvalError
from eval.task_files import render

SAMPLE_SEED = 42


class Item(TypedDict):
    """One multiple-choice question."""

    index: int
    """Its row in the data set, from 0."""
    subject: str
    """Such as one of MMLU's. Empty where a task has none, or they are pooled."""
    context: str
    choices: list[str]
    gold: int
    """The position of the right choice."""


class Passage(TypedDict):
    """One text of the held-out corpus."""

    index: int
    text: str
    corpus: NotRequired[str]
    """Its corpus's name, where the corpora have names."""


def sample_of(indices: Iterable[int], limit: int) -> list[int]:
    """The paper's sample: shuffle, and take the first `limit`."""
    shuffled = list(indices)
    Random(SAMPLE_SEED).shuffle(shuffled)
    return shuffled[:limit]


def sampled_rows(rows: list[dict[str, Any]], limit: int, pool_subjects: bool) -> Iterator[tuple[str, int]]:
    """The subject and the index of up to `limit` rows of each subject, or of the whole task with `pool_subjects`."""
    indices_by_subject = defaultdict(list)
    for index, row in enumerate(rows):
        subject = "" if pool_subjects else row.get("subject", "")
        indices_by_subject[subject].append(index)
    for subject, indices in indices_by_subject.items():
        for index in sample_of(indices, limit):
            yield subject, index


def sample_items(task: str, rows: list[dict[str, Any]], limit: int, pool_subjects: bool = False) -> list[Item]:
    """Render the `sampled_rows` as questions of the task."""
    if not rows:
        raise EvalError(f"The task {task} has no items.")
    items = []
    for subject, index in sampled_rows(rows, limit, pool_subjects):
        try:
            context, choices, gold = render(task, rows[index])
        except Exception as error:  # Templates and prompts raise many types for a missing or mistyped column.
            raise EvalError(
                f"Item {index + 1} of {task} does not fit the task: {error}. Its columns are {list(rows[index])}."
            ) from error
        items.append(Item(index=index, subject=subject, context=context, choices=choices, gold=gold))
    return items
