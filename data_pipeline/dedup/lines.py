"""Removes the lines that occur earlier, or in a document of lower rank."""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.dedup.matches import matches_in
from data_pipeline.tables import iter_column, write_rows

EDITED = pa.schema({"text": pa.string(), "characters": pa.float64()})


def remove_matched_lines(texts: Path, shard: int, matches: Sequence[Path], span: int, out: Path) -> int:
    """Write the shard's new text version, and return how many lines went."""
    # Positions count the lines that are not blank, as the keys do.
    starts = np.cumsum([0, *(len(_filled(text.split("\n"))) for text in iter_column(texts, "text"))])
    removed = np.zeros(starts[-1], bool)
    for batch in matches_in(shard, matches):
        for offset in range(span):
            removed[starts[batch["row"]] + batch["position"] + offset] = True

    def rows() -> Iterator[dict[str, Any]]:
        for text, start, stop in zip(iter_column(texts, "text"), starts, starts[1:], strict=False):
            if removed[start:stop].any():
                lines = text.split("\n")
                gone = set(compress(_filled(lines), removed[start:stop]))
                text = "\n".join(line for number, line in enumerate(lines) if number not in gone).strip()
            yield {"text": text, "characters": len(text.strip())}

    write_rows(out, EDITED, rows())
    return int(removed.sum())


def _filled(lines: list[str]) -> list[int]:
    return [number for number, line in enumerate(lines) if line.strip()]
