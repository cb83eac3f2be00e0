"""Runs may differ in their data and seed, and in nothing else.

Settings are in a run's key, so runs with others are never compared, and need only be named. The device and the
library versions are not in it, and are checked here.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.stages.train import LIBRARIES
from fineweb_ablate.store.entries import MANIFEST
from fineweb_ablate.store.tasks import library_versions

Manifests = dict[str, dict[str, Any]]


def check_comparable(graph: Graph, runs: Sequence[Run], before_training: bool = False) -> list[str]:
    """Returns a note for each difference that the experiment allows."""
    trained = {run: graph.entry(graph.train(run)) for run in runs if graph.has_stream(run)}
    made = {str(run): _conditions(entry.counts) for run, entry in trained.items() if entry.manifest()}
    if before_training:
        if not made:
            return []
        # The run may be bound for another machine than this one.
        device = setting if (setting := graph.config.executor.device) != "auto" else choose_device(setting)
        made["a new run"] = _conditions({"device": device, "libraries": library_versions(*LIBRARIES)})
    from fineweb_ablate.verdicts.runs import differences, refuse_differences

    try:
        refuse_differences(made, graph.config.experiment.allow_differences)
    except ValueError as error:
        raise UserError(f"{error} Or train them all alike, in another workdir.") from error
    return [f"The runs differ in more than their data: {text}." for text in differences(made).values()]


def _conditions(counts: Mapping[str, Any]) -> dict[str, str]:
    return {"device": counts["device"], **counts["libraries"]}


def other_settings(graph: Graph, runs: Sequence[Run]) -> dict[Run, str]:
    """For each of the runs that the store holds only with other settings, the nearest such."""
    if not runs:
        return {}
    streams, trainings, evals = (_manifests(graph, stage) for stage in ("stream", "train", "eval"))
    scored = {manifest["inputs"].get("run") for manifest in evals.values()}
    found = {}
    for run in runs:
        if graph.has_stream(run) and graph.is_stored(graph.train(run)):
            if f"train/{graph.train(run).key}" in scored and (changed := _other_items(graph, run, evals)):
                found[run] = f"not scored on these items of {', '.join(changed)}"
            continue
        stream = graph.stream(run).description
        fingerprints = {m["counts"]["fingerprint"] for m in streams.values() if _documents(m) == _documents(stream)}
        if graph.has_stream(run):
            fingerprints.add(graph.entry(graph.stream(run)).counts["fingerprint"])
        changes = [
            _changes(graph, run, manifest)
            for manifest in trainings.values()
            if manifest["identity"]["stream"] in fingerprints and manifest["settings"]["seed"] == graph.seed(run)
        ]
        if nearest := min(filter(None, changes), key=len, default=None):
            found[run] = f"stored only with {'; '.join(nearest)}"
    return found


def _manifests(graph: Graph, stage: str) -> Manifests:
    return {file.parent.name: json.loads(file.read_bytes()) for file in (graph.store / stage).glob(f"*/{MANIFEST}")}


def _documents(stream: Mapping[str, Any]) -> list[str] | None:
    """What a stream was drawn from, whatever its length and tokenizer."""
    return stream["inputs"].get("masks")


def _changes(graph: Graph, run: Run, manifest: Mapping[str, Any]) -> list[str]:
    wanted = to_jsonable_python(graph.settings(run))
    changes = [
        f"scale.{group}.{key}={manifest['settings'][group].get(key)}, not {value}"
        for group in ("model", "train")
        for key, value in wanted[group].items()
        if manifest["settings"][group].get(key) != value
    ]
    if changes:
        return changes
    identity = graph.train(run).identity if graph.has_stream(run) else {}
    keys = [key for key in ("tokenizer", "start_from") if identity.get(key) != manifest["identity"].get(key)]
    return [f"another scale.{key}" for key in keys] if identity else ["another scale.tokenizer or scale.start_from"]


def _other_items(graph: Graph, run: Run, evals: Manifests) -> list[str]:
    own = (manifest for manifest in evals.values() if manifest["inputs"].get("run") == f"train/{graph.train(run).key}")
    scored = {pair for manifest in own for pair in manifest["identity"]["items"].items()}
    return [
        name
        for name, task in graph.items.items()
        if not graph.is_stored(task) or (name, graph.entry(task).counts["fingerprint"]) not in scored
    ]
