"""The stage that rehydrates: it adds to a mask how often each document is sampled, by the size of its cluster."""

from pathlib import Path

from data_pipeline.masks import write_copies
from data_pipeline.tables import read_column
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.tasks import Counts, Output, Stage


def count_copies(out: Output, mask: Path, clusters: Path, file: str, copies: tuple[tuple[int, int], ...]) -> Counts:
    write_copies(mask / ROWS, read_column(clusters / file, "cluster_size"), copies, out / ROWS)
    return {}


COPIES = Stage("copies", version=1, function=count_copies)
