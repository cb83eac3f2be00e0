"""The tasks that train a run and score checkpoints. They are keyed on what their stored inputs hold."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from eval.benchmarks import TASKS
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.inputs.models import Pretrained
from fineweb_ablate.stages.evaluate import EVAL_MODEL, EVAL_RUN, FOREIGN_MODEL_VERSION
from fineweb_ablate.stages.formats import TOKEN_FILE
from fineweb_ablate.stages.train import TRAIN
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Part, Task, library_versions
from training.config import export_name


def train_task(
    label: str,
    stream: Entry,
    tokenizer: Entry,
    start: Pretrained | Task | None,
    settings: Mapping[str, Any],
    config: Config,
) -> Task:
    """One run, from scratch, from the user's checkpoint, or from the end of another run.

    It is keyed on the tokens themselves, not on how they were made, so equal data is trained once.
    """
    fingerprints = {"stream": stream.counts["fingerprint"], "tokenizer": tokenizer.counts["fingerprint"]}
    context = {
        "fingerprints": fingerprints,
        "tokens": stream.path / TOKEN_FILE,
        "token_dtype": stream.counts["dtype"],
        "tokenizer": tokenizer.path,
        "end_of_text": tokenizer.counts["end_of_text"],
        "runtime": config.scale.runtime,
        "executor": config.executor,
    }
    inputs: dict[str, Task] = {}
    files: dict[Path, int] = {}
    reads = [Part(stream), Part(tokenizer)]
    if isinstance(start, Task):
        last_checkpoint = export_name(start.settings["train"].steps)
        inputs["base"] = start
        reads.append(Part(start, last_checkpoint))
        fingerprints["start_from"] = start.key
        context["start_from"] = str(start.entry(config.store).path / last_checkpoint)
    elif start:
        files = start.files
        fingerprints["start_from"] = key_of(start.identity)
        context["start_from"] = start.location
        context["start_revision"] = start.revision
    return Task(
        TRAIN,
        f"train {label}",
        inputs=inputs,
        settings=settings,
        identity=fingerprints,
        context=context,
        files=files,
        reads=reads,
    )


def eval_run_tasks(label: str, run: Task, step: int, items: Mapping[str, Entry], config: Config) -> list[Task]:
    """The tasks that score one of a run's checkpoints."""
    return [
        Task(
            EVAL_RUN,
            f"eval {label} step {step}{group.label_suffix}",
            inputs={"run": run},
            settings={"step": step},
            identity=group.identity,
            context=group.context,
            reads=[Part(run, export_name(step)), *group.reads],
        )
        for group in _item_groups(items, config)
    ]


def eval_model_tasks(model: Pretrained, items: Mapping[str, Entry], config: Config) -> list[Task]:
    """The tasks that score a model that the user names."""
    return [
        Task(
            EVAL_MODEL,
            f"eval {model.location}{group.label_suffix}",
            identity=group.identity | {"model": model.identity, "loader": FOREIGN_MODEL_VERSION},
            context=group.context | {"model": model.location, "revision": model.revision},
            files=model.files,
            reads=group.reads,
        )
        for group in _item_groups(items, config)
    ]


class _ItemGroup(NamedTuple):
    """The benchmarks that one task scores."""

    label_suffix: str
    identity: dict[str, Any]
    context: dict[str, Any]
    reads: list[Part]


def _item_groups(items: Mapping[str, Entry], config: Config) -> Iterator[_ItemGroup]:
    """The paper's benchmarks are scored together. Any other is scored alone, so adding one repeats no scoring."""
    groups: dict[str, dict[str, Entry]] = {}
    for benchmark, entry in items.items():
        label_suffix = "" if benchmark in TASKS else f" on {benchmark}"
        groups.setdefault(label_suffix, {})[benchmark] = entry
    for label_suffix, entries in groups.items():
        identity = {
            "items": {benchmark: entry.counts["fingerprint"] for benchmark, entry in entries.items()},
            "libraries": library_versions("lm-eval"),
        }
        context = {
            "items": {benchmark: entry.path for benchmark, entry in entries.items()},
            "limit": config.eval.limit,
            "batch_size": config.eval.batch_size,
            "device": config.executor.device,
        }
        yield _ItemGroup(label_suffix, identity, context, [Part(entry) for entry in entries.values()])
