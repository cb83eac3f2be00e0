"""Explains a missing run that the store holds with other settings, and so under another key."""

from collections.abc import Mapping, Sequence
from typing import Any

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.store.entries import stored_manifests
from fineweb_ablate.store.keys import as_keyed
from fineweb_ablate.store.reader import Store

Manifest = Mapping[str, Any]


def other_settings(graph: Graph, runs: Sequence[Run]) -> dict[Run, str]:
    """For each of the runs that the store holds only with other settings, a phrase that names the nearest such."""
    if not runs:
        return {}
    store = Store(graph.store)
    streams, trainings, evals = (
        list(stored_manifests(store.folder, stage).values()) for stage in ("stream", "train", "eval")
    )
    phrases = {}
    for run in runs:
        if graph.has_stream(run) and store.has_counts(graph.train(run)):
            if tasks := _tasks_with_other_items(graph, run, evals):
                phrases[run] = f"not scored on these items of {', '.join(tasks)}"
            elif _is_scored_with_other_choices(graph, run, evals):
                phrases[run] = f"not scored with eval.choices={graph.config.eval.choices}"
            continue
        fingerprints = _fingerprints_of_same_documents(graph, run, streams)
        differences = [
            _differences(graph, run, manifest)
            for manifest in trainings
            if manifest["identity"]["stream"] in fingerprints and manifest["settings"]["seed"] == graph.seed(run)
        ]
        if nearest := min(filter(None, differences), key=len, default=None):
            phrases[run] = f"stored only with {'; '.join(nearest)}"
    return phrases


def _fingerprints_of_same_documents(graph: Graph, run: Run, streams: Sequence[Manifest]) -> set[str]:
    """Of the streams that were drawn from this run's documents, whatever their length and tokenizer."""
    masks = graph.stream(run).description["inputs"].get("masks")
    fingerprints = {stream["counts"]["fingerprint"] for stream in streams if stream["inputs"].get("masks") == masks}
    if graph.has_stream(run):
        fingerprints.add(graph.stream(run).entry(graph.store).counts["fingerprint"])
    return fingerprints


def _differences(graph: Graph, run: Run, stored: Manifest) -> list[str]:
    wanted = as_keyed(graph.settings(run))
    differences = []
    for group in ("model", "train"):
        was, now = stored["settings"][group], wanted[group]
        differences += [
            f"scale.{group}.{key}={was.get(key, 'its default')}, not {now.get(key, 'its default')}"
            for key in {**now, **was}
            if was.get(key) != now.get(key)
        ]
    if differences:
        return differences
    if not graph.has_stream(run):
        return ["another scale.tokenizer or scale.start_from"]
    identity = graph.train(run).identity
    return [
        f"another scale.{key}"
        for key in ("tokenizer", "start_from")
        if identity.get(key) != stored["identity"].get(key)
    ]


def _tasks_with_other_items(graph: Graph, run: Run, evals: Sequence[Manifest]) -> list[str]:
    """Empty for a run that has not been scored at all."""
    store, trained = Store(graph.store), graph.train(run).name
    scored = {
        pair
        for manifest in evals
        if manifest["inputs"].get("run") == trained
        for pair in manifest["identity"]["items"].items()
    }
    if not scored:
        return []
    return [
        name
        for name, task in graph.items.items()
        if not store.has_counts(task) or (name, store.counts(task)["fingerprint"]) not in scored
    ]


def _is_scored_with_other_choices(graph: Graph, run: Run, evals: Sequence[Manifest]) -> bool:
    """Whether a checkpoint lacks a score that it has on more or fewer of the same items' answers."""
    store, trained = Store(graph.store), graph.train(run).name
    stored = [
        (manifest["settings"]["step"], manifest["identity"]["items"], manifest["identity"].get("choices"))
        for manifest in evals
        if manifest["inputs"].get("run") == trained
    ]
    return bool(stored) and any(
        (step, task.identity["items"], None if "choices" in task.identity else "right") in stored
        for step, tasks in graph.evals(run).items()
        for task in tasks
        if not store.has_counts(task)
    )
