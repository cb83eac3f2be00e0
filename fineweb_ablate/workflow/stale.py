"""Why a task that was done under the same label must be done again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from pydantic_core import to_jsonable_python

from data_pipeline.select import Bounds
from fineweb_ablate.errors import UserError
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.records import Ledger, read_records
from fineweb_ablate.store.tasks import Task

# Above scale=20m, which takes an H100 a few minutes.
LARGE_RUN_FLOPS = 2e17
# What a changed digest stands for.
DIGESTS = {
    "code": "its code",
    "file": "the input file",
    "stream": "its tokens",
    "tokenizer": "the tokenizer",
    "start_from": "scale.start_from",
}
DEFAULT_BOUNDS = {field.name: field.default for field in fields(Bounds)}
FILES_LOST = "its files are missing or cut short"


class History:
    """The entries that experiments of this name have had under each label, the latest experiment's first."""

    def __init__(self, graph: Graph, ledger: Ledger | None) -> None:
        self.store, self.own = graph.store, ledger.earlier if ledger else {}
        self.others = [record.entries for record in read_records(self.store) if record.name == graph.experiment.name]

    def manifests(self, label: str, only_own: bool = False) -> list[dict[str, Any]]:
        records = (self.own, *(() if only_own else self.others))
        names = dict.fromkeys(name for entries in records for name in sorted(entries.get(label, ())))
        return list(filter(None, (Entry(self.store, *name.split("/")).manifest() for name in names)))

    def reasons(self, task: Task) -> list[str]:
        """Empty for new work, and for work that is stale only because what it reads is."""
        if task.entry(self.store).manifest():
            return [FILES_LOST]
        return min((list(_changes(old, task)) for old in self.manifests(task.label)), key=len, default=[])


def _changes(old: Mapping[str, Any], task: Task) -> Iterator[str]:
    new = to_jsonable_python(task.description)
    if old["version"] != new["version"]:
        yield "this release computes it differently"
    before, after = (dict(_flat({**own["settings"], **own["identity"]})) for own in (old, new))
    for key in dict.fromkeys([*before, *after]):
        if before.get(key) != after.get(key):
            is_digest = any(re.fullmatch(r"[0-9a-f]{16,}", str(own.get(key))) for own in (before, after))
            was, now = ("not set" if own.get(key) is None else own[key] for own in (before, after))
            yield f"{DIGESTS.get(key, key)} changed" if is_digest else f"{key} was {was}, and is {now}"
    if before == after:
        for name, inputs in new["inputs"].items():
            if isinstance(inputs, list) and len(inputs) != len(earlier := old["inputs"].get(name, ())):
                yield f"it read {len(earlier):,} inputs, and now reads {len(inputs):,}"
                return


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if key == "checks":
            # A mask's thresholds go by their signal's name.
            value, key = {}, ""
            for _, column, bounds in values["checks"]:
                own = {name: bound for name, bound in bounds.items() if bound != DEFAULT_BOUNDS[name]}
                value[f"{column} (again)" if column in value else column] = own
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}." if key else prefix)
        else:
            yield prefix + key, value


def is_guarded(graph: Graph) -> bool:
    scale, setting = graph.config.scale, graph.config.retrain
    return scale.model.flops_per_token * scale.tokens > LARGE_RUN_FLOPS if setting is None else not setting


def retrained(history: History, task: Task) -> list[str]:
    """Why a run that finished once would be trained again. Other settings on the command line make another run."""
    settings = to_jsonable_python(task.settings)
    is_same_run = any(old["settings"] == settings for old in history.manifests(task.label))
    if is_same_run or history.manifests(task.label, only_own=True) or task.entry(history.store).manifest():
        return history.reasons(task)
    return []


def check_retraining(graph: Graph, untrained: Sequence[Task], ledger: Ledger | None) -> None:
    if not is_guarded(graph):
        return
    history = History(graph, ledger)
    if stale := [f"{task.label}: {'; '.join(reasons)}." for task in untrained if (reasons := retrained(history, task))]:
        raise UserError(
            "\n".join(
                ["These runs have finished before, and are stale:", *stale, "To train them again, set retrain=true."]
            )
        )
