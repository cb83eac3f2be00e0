"""The time that rules with a model will take: classifiers, perplexity, and plug-ins that take `device`.

Once the store has finished tasks of a rule's model and arguments, their rate decides. Until then a built-in signal is
priced by its model's size, as 2 FLOPs for each parameter and token, if the weights are on this machine.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from data_pipeline.models import Model
from fineweb_ablate.experiment.calls import Call
from fineweb_ablate.experiment.command_settings import PlanConfig
from fineweb_ablate.stages.token_sample import TOKENS_PER_DOCUMENT
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.text import counted

# Both are for one core. docs/perplexity.md has a measured time to set beside them.
CPU_FLOPS = 36e9
TOKENISING_SECONDS_PER_TOKEN = 4.3e-6
# An H100's peak in fp32 is 67 TFLOP/s, against 989 in bf16.
SHARE_OF_PEAK = {"fp32": 67 / 989, "bf16": 1.0}


class ModelWork(NamedTuple):
    """What is left to do of one function with one set of arguments."""

    function: str
    model: str | None
    pages: int
    # At this store's rate, on whatever device measured it. The stage's CPU-hours include them.
    measured_hours: float | None = None
    # By the model's size: on GPUs, or else without any. No total includes them.
    gpu_hours: float | None = None
    cpu_hours: float | None = None


def runs_a_model(task: Task) -> bool:
    return "call" in task.context and task.context["call"].runs_a_model


def work_of_models(
    missing: Sequence[Task], pages: Mapping[str, float], stored_rate: Callable[[Task], float | None], plan: PlanConfig
) -> list[ModelWork]:
    """`pages` goes by a task's key. `stored_rate` gives the seconds that a page has taken in tasks like that one."""
    tasks_by_call: dict[str, list[Task]] = {}
    for task in filter(runs_a_model, missing):
        tasks_by_call.setdefault(key_of(task.identity), []).append(task)
    rows = []
    for tasks in tasks_by_call.values():
        call: Call = tasks[0].context["call"]
        model = call.arguments.get("model")
        work = ModelWork(call.name, model and str(model), round(sum(pages.get(task.key, 0) for task in tasks)))
        if (rate := stored_rate(tasks[0])) is not None:
            work = work._replace(measured_hours=work.pages * rate / 3600)
        elif not call.plugin and call.can_use_gpu and (parameters := _count_parameters(call.arguments["model"])):
            tokens = work.pages * min(call.arguments["max_tokens"], TOKENS_PER_DOCUMENT)
            flops, tokenising = 2 * parameters * tokens, tokens * TOKENISING_SECONDS_PER_TOKEN
            gpu_flops = plan.mfu * plan.peak_tflops * 1e12 * SHARE_OF_PEAK[call.arguments["precision"]]
            # The GPU waits while its worker tokenises.
            work = work._replace(
                gpu_hours=(tokenising + flops / gpu_flops) / 3600, cpu_hours=(tokenising + flops / CPU_FLOPS) / 3600
            )
        rows.append(work)
    return rows


def display_models(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for work in (ModelWork(**row) for row in rows):
        if work.measured_hours is not None:
            yield f"{_title(work)}: {work.measured_hours:,.2f} worker-hours, at this store's own rate."
        elif work.gpu_hours is not None:
            yield (
                f"{_title(work)}: about {work.gpu_hours:,.2f} GPU-hours more, by the model's size, "
                f"or {work.cpu_hours:,.2f} CPU-hours without a GPU."
            )


def unknown_of_models(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for work in (ModelWork(**row) for row in rows):
        if work.measured_hours is None and work.gpu_hours is None:
            yield f"The time of {_title(work)}, so it is not counted. Run `data` on a few files, and plan again."


def _title(work: ModelWork) -> str:
    under = f" under {work.model}" if work.model else ""
    return f"{work.function}{under}, on about {counted(work.pages, 'page')}"


def _count_parameters(model: Model) -> int:
    """From the headers of its weights' files. 0 if they are not on this machine, or are in another format."""
    folder = _folder_here(model)
    count = 0
    with suppress(OSError, SafetensorError):
        for file in folder.glob("model*.safetensors") if folder else ():
            with safe_open(file, framework="numpy") as weights:
                count += sum(math.prod(weights.get_slice(name).get_shape()) for name in weights.keys())  # noqa: SIM118
        return count
    return 0


def _folder_here(model: Model) -> Path | None:
    if isinstance(model, Path):
        return model
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(model.repository, "config.json", revision=model.revision)
    return Path(config).parent if isinstance(config, str) else None
