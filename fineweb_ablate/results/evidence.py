"""The verdicts that reports have given on a recipe's documents, under any name and in any experiment."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.store.files import read_versioned, write_whole
from fineweb_ablate.store.keys import key_of

FORMAT_VERSION = 1


def as_evidence(verdict: Mapping[str, Any], experiment: Experiment) -> dict[str, Any]:
    config = experiment.config
    return {
        **{key: verdict[key] for key in ("against", "verdict", "delta", "low", "high", "seeds")},
        "metric": config.experiment.metric,
        "parameters": config.scale.model.parameters,
        "tokens": config.scale.tokens,
        "annealed": config.anneal.enabled,
        "tasks": ", ".join(config.eval.tasks) if config.experiment.metric != "held_out_bits_per_byte" else None,
    }


def record_evidence(graph: Graph, verdicts: Mapping[str, Mapping[str, Any]]) -> None:
    """A later look at one comparison replaces the earlier."""
    config = graph.config
    items = [task.key for task in graph.items.values()]
    training = [config.scale.model, config.scale.train, config.scale.tokenizer, config.scale.start_from, config.anneal]
    setting = [config.experiment.metric, items, training]
    with FileLock(graph.store / ".scratch" / "looks.lock"):
        for name, verdict in verdicts.items():
            if name in graph.experiment.recipes and verdict["delta"] is not None:
                parts = graph.experiment.parts(verdict["against"])
                subject = key_of([setting, [(_file(graph, own).stem, tokens) for own, tokens in parts]])
                found = _read(file := _file(graph, name)) | {subject: as_evidence(verdict, graph.experiment)}
                write_whole(file, json.dumps({"format": FORMAT_VERSION, "verdicts": found}).encode())


def read_evidence(graph: Graph, recipe: str) -> list[dict[str, Any]]:
    return list(_read(_file(graph, recipe)).values())


def _read(file: Path) -> dict[str, Any]:
    return read_versioned(file, FORMAT_VERSION)["verdicts"] if file.exists() else {}


def _file(graph: Graph, recipe: str) -> Path:
    variant = graph.variant(recipe)
    tasks = [task for own in variant.shards for task in (own.texts, variant.with_copies(own, own.final_mask))]
    return graph.store / "evidence" / f"{key_of([task.key for task in tasks])}.json"
