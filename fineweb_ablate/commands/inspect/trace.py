"""One document's way through a recipe."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_pipeline.select import KEPT, failing
from data_pipeline.tables import read_column, read_rows
from fineweb_ablate.commands.inspect.histogram import thresholds_of
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.graph.variant import VariantGraph
from fineweb_ablate.results.removed import excerpt
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.reader import Store


def trace(store: Store, variant: VariantGraph, wanted: str) -> Iterator[dict[str, Any]]:
    """For each document with that id or URL. A URL's scheme, "www." and last slash need not be typed."""
    bare = re.sub(r"^(https?://)?(www\.)?|/$", "", wanted.strip())
    urls = [f"{a}{b}{bare}{c}" for a in ("", "http://", "https://") for b in ("", "www.") for c in ("", "/")]
    for shard in variant.shards:
        table = pq.read_table(store.file(shard.extract, ROWS), columns=["id", "url"])
        is_match = pc.or_(
            pc.is_in(table["id"], pa.array([wanted, f"<{wanted}>"])), pc.is_in(table["url"], pa.array(urls))
        )
        for row in np.flatnonzero(is_match.to_numpy()).tolist():
            text = read_rows(store.file(shard.extract, ROWS), "text", [row])[row]
            found = table.slice(row, 1).to_pylist()[0] | {"file": shard.name, "text": excerpt(text)}
            yield found | _steps(store, shard, row)


def _steps(store: Store, shard: Shard, row: int) -> dict[str, Any]:
    steps: list[dict[str, Any]] = []
    for segment in shard.segments:
        for check in segment.checks:
            values = read_column(table := store.file(check.table, check.file), check.column)
            fails = bool(failing(values, check.column, check.bounds, store.file(segment.documents, ROWS))[row])
            value = float(values[row]) if np.isfinite(values[row]) else None
            steps.append({"rule": check.name, "signal": check.column, "value": value, "passes": not fails})
            steps[-1]["bounds"] = thresholds_of(check.bounds)
            if check.column == "duplicate":
                steps[-1]["cluster_size"] = int(read_column(table, "cluster_size")[row])
            if check.is_edit and fails:
                break
        dropped_by = read_column(store.file(segment.mask, ROWS), "dropped_by")
        if dropped_by[row] != KEPT:
            return {"dropped_by": segment.checks[dropped_by[row]].name, "steps": steps}
        row = int((dropped_by[:row] == KEPT).sum())
    return {"dropped_by": None, "steps": steps}
