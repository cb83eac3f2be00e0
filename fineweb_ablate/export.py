"""Writes a variant's documents to a folder of the user's."""

import json
import shutil
from pathlib import Path

from data_pipeline.select import write_survivors
from fineweb_ablate.errors import UserError
from fineweb_ablate.stages.data import ROWS
from fineweb_ablate.stages.graph import Graph

FORMAT_VERSION = 1
# Parquet readers pass over names that start with a dot.
MARKER = ".fineweb-ablate.json"
PARTIAL = ".partial"
PARTS = "part-*.parquet"


def check_destination(out: Path) -> None:
    """Only an earlier export is ever replaced."""
    if out.exists() and not (out / MARKER).exists() and any(out.iterdir()):
        raise UserError(f"out={out} is neither empty nor an earlier export. Choose another folder.")


def write_export(graph: Graph, variant: str, out: Path) -> int:
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).touch()
    shutil.rmtree(out / PARTIAL, ignore_errors=True)
    (out / PARTIAL).mkdir()
    documents = 0
    for index, shard in enumerate(graph.variant(variant).shards):
        table, texts, mask = (graph.entry(t).path / ROWS for t in (shard.documents, shard.texts, shard.final_mask))
        columns = {name: (table, name) for name in ("id", "url", "dump", "date")} | {"text": (texts, "text")}
        for name, check in shard.clusters.items():
            columns[f"{name}_cluster_size"] = graph.entry(check.table).path / check.file, "cluster_size"
        documents += write_survivors(columns, mask, out / PARTIAL / PARTS.replace("*", f"{index:05}"))

    for old in list(out.glob(PARTS)):
        old.unlink()
    for part in list((out / PARTIAL).iterdir()):
        part.rename(out / part.name)
    (out / PARTIAL).rmdir()
    (out / MARKER).write_text(json.dumps({"format": FORMAT_VERSION, "variant": variant, "documents": documents}))
    return documents
