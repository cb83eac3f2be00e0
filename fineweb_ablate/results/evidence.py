"""The verdicts that reports have given on a recipe's documents, under any name and in any experiment.

An export's card shows them. `store/evidence/KEY.json` is named for the documents, and holds one verdict for each
comparison: {"format": 1, "verdicts": {KEY: {"against": "raw", "verdict": "keep", "delta": 0.02, ...}}}
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fineweb_ablate.results.catalog import Catalog
from fineweb_ablate.store.files import read_versioned, write_whole
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.locks import locked
from fineweb_ablate.verdicts.metrics import METRICS

FORMAT_VERSION = 1


def as_evidence(verdict: Mapping[str, Any], catalog: Catalog) -> dict[str, Any]:
    """The verdict, with what a reader needs to weigh it."""
    metric = catalog.judging.metric
    return {
        **{key: verdict[key] for key in ("against", "verdict", "delta", "low", "high", "seeds")},
        "metric": metric,
        "parameters": catalog.training.parameters,
        "tokens": catalog.training.tokens,
        "annealed": catalog.keyed_settings["anneal"]["enabled"],
        "tasks": ", ".join(catalog.counted_tasks) if METRICS[metric].scored_on == "tasks" else None,
    }


def record_evidence(verdicts: Mapping[str, Mapping[str, Any]], catalog: Catalog, store: Path) -> None:
    """Keep each verdict with its variant's documents. A later look at one comparison replaces the earlier."""
    for variant, verdict in verdicts.items():
        documents_key = catalog.recipes[variant].documents_key if variant in catalog.recipes else None
        comparison = _comparison_key(verdict["against"], catalog)
        if not documents_key or not comparison or verdict["delta"] is None:
            continue
        file, evidence = _file(documents_key, store), as_evidence(verdict, catalog)
        if _read(file).get(comparison) != evidence:
            with locked(store / ".scratch" / "looks.lock"):
                content = {"format": FORMAT_VERSION, "verdicts": _read(file) | {comparison: evidence}}
                write_whole(file, json.dumps(content).encode())


def read_evidence(documents_key: str | None, store: Path) -> list[dict[str, Any]]:
    return list(_read(_file(documents_key, store)).values()) if documents_key else []


def _comparison_key(reference: str, catalog: Catalog) -> str | None:
    """Of the metric, the items, the training and the reference's data. None if any of those is not known."""
    parts = catalog.parts.get(reference, [])
    if not catalog.settings or not parts or any(recipe not in catalog.recipes for recipe, _ in parts):
        return None
    scale = catalog.keyed_settings["scale"]
    training = [
        scale["model"],
        scale["train"],
        scale["tokenizer"],
        scale["start_from"],
        catalog.keyed_settings["anneal"],
    ]
    item_keys = [name.partition("/")[2] for name in catalog.items.values()]
    data = [(catalog.recipes[recipe].documents_key, tokens) for recipe, tokens in parts]
    return key_of([[catalog.judging.metric, item_keys, training], data])


def _read(file: Path) -> dict[str, Any]:
    return read_versioned(file, FORMAT_VERSION)["verdicts"] if file.exists() else {}


def _file(documents_key: str, store: Path) -> Path:
    return store / "evidence" / f"{documents_key}.json"
