"""Our task files as lm-eval tasks."""

from functools import cache
from typing import Any

from eval.benchmarks import TASK_FILES


def task_config(task: str) -> dict[str, Any]:
    """The settings in one of our task files, with its includes and functions resolved."""
    from lm_eval.tasks._yaml_loader import load_yaml

    return load_yaml(TASK_FILES / f"{task}.yaml")


@cache
def answer_delimiter(task: str) -> str:
    """What stands between a context and each of its answers."""
    return task_config(task)["target_delimiter"]


def task_over(rows: list[dict[str, Any]], config: dict[str, Any]) -> Any:
    """An lm-eval task that reads `rows` in place of its data set on the hub."""
    from datasets import Dataset
    from lm_eval.api.task import ConfigurableTask

    class TaskOverRows(ConfigurableTask):
        def download(self, *_: Any, **__: Any) -> None:
            self.dataset = {config["test_split"]: Dataset.from_list(rows)}

    return TaskOverRows(config=config)
