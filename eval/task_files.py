"""Reads our task files, and renders a row of a data set by them.

They are lm-eval's task files, and a row comes out as lm-eval renders it. Its own code would take seconds to import,
and compiles each template anew for every row. Ours use only `include`, `!function` from `prompts`, and templates.
"""

import ast
from functools import cache
from typing import Any, NamedTuple

import yaml

from eval.benchmarks import TASK_FILES
from eval.tasks import prompts


class Question(NamedTuple):
    context: str
    choices: list[str]
    gold: int
    """The position of the right choice."""


class _Loader(yaml.SafeLoader):
    """Reads `!function prompts.NAME` as that function."""


_Loader.add_constructor("!function", lambda _, node: getattr(prompts, node.value.removeprefix("prompts.")))


def task_config(task: str) -> dict[str, Any]:
    """The settings in one of our task files, with its includes and functions resolved."""
    return dict(_read(f"{task}.yaml"))


def render(task: str, row: dict[str, Any]) -> Question:
    """The row as a question of the task. A row that does not fit raises an error, which may be of any type."""
    config = task_config(task)
    # A template would print a null as "None". With the column left out, it raises an error.
    row = {column: value for column, value in row.items() if value is not None}
    choices = _fill(config["doc_to_choice"], row)
    if isinstance(choices, str):
        choices = ast.literal_eval(choices)
    if not (isinstance(choices, list) and all(isinstance(choice, str) for choice in choices)):
        raise ValueError(f"its choices, {choices!r:.200}, are not a list of texts")
    gold = _fill(config["doc_to_target"], row)
    if not (gold.isdecimal() and int(gold) < len(choices)):
        raise ValueError(f"its answer, {gold!r}, is not one of its choices")
    return Question(context=_fill(config["doc_to_text"], row), choices=choices, gold=int(gold))


@cache
def _read(file_name: str) -> dict[str, Any]:
    settings = yaml.load((TASK_FILES / file_name).read_bytes(), _Loader)
    included = settings.pop("include", None)
    return (_read(included) if included else {}) | settings


def _fill(function_or_template: Any, row: dict[str, Any]) -> Any:
    if callable(function_or_template):
        return function_or_template(row)
    return _compiled(function_or_template).render(row)


@cache
def _compiled(template: str) -> Any:
    from jinja2 import StrictUndefined, Template

    return Template(template, undefined=StrictUndefined, keep_trailing_newline=True)
