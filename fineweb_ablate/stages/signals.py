"""The stage that measures each document of a shard with a built-in function or a plug-in."""

from pathlib import Path

from data_pipeline import operations
from fineweb_ablate.experiment.calls import Call
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.tasks import Cost, Counts, Output, Stage


def apply_call(out: Output, call: Call, documents: Path, texts: Path) -> Counts:
    """Writes a row for each document, with the columns that the function returns."""
    arguments = call.fetched_arguments()
    rows = operations.apply(call.name, call.operation, arguments, documents / ROWS, texts / ROWS, out / ROWS)
    return {"documents": rows}


SIGNALS = Stage("signals", version=1, function=apply_call, cost_per_page=Cost(seconds=1.5e-3, bytes=55))
