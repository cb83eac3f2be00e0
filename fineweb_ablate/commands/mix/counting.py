"""Counts a variant's text by the label or the signal that its last step reads, on any executor."""

from dataclasses import replace
from itertools import islice
from typing import cast

import pyarrow.parquet as pq

from data_pipeline.columns import ROW_COLUMNS, names_in, read_rows
from data_pipeline.sources.rows import METADATA
from data_pipeline.tables import BATCH_ROWS
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import COMMANDS
from fineweb_ablate.experiment.labels import LabelFilter
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.stages.bands import BANDS
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.stages.labels import LABEL_COUNTS
from fineweb_ablate.stages.lengths import LENGTHS
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.workflow.order import Workflow

DEFAULT_LABELS = 16
DEFAULT_BANDS = 4

# `data`, which goes on to the counts. On Slurm, its last job prints the funnel as `data` does.
COUNT_GROUPS = replace(COMMANDS["data"], work="mix.counting:make_counts", answer="mix.counting:counts")


def make_counts(workflow: Workflow) -> None:
    graph = workflow.graph
    targets = [*graph.funnel_tasks, _counting_task(graph)]
    workflow.ensure([graph.tokenizer])
    workflow.make_data(targets, graph.experiment.variants, catalogued=True)


def counts(workflow: Workflow) -> Outcome:
    graph = workflow.graph
    found = dict(Store(graph.store).counts(_counting_task(graph)))
    if [label for label, _ in found.get("largest", ())] == [""]:
        found["columns"] = _columns_of_first_rows(graph)
    return Outcome(json=found, display=[], notes=[])


def _columns_of_first_rows(graph: Graph) -> list[str]:
    """The input's columns that could serve as labels, for a user who has named one that no document has."""
    (name,) = graph.experiment.variants
    store, extract = Store(graph.store), graph.variant(name).shards[0].extract
    if not store.is_sound(extract, ROWS):
        return []
    table = store.file(extract, ROWS)
    # An earlier release's extraction kept no columns.
    if ROW_COLUMNS not in pq.read_schema(table).names:
        return []
    columns: dict[str, None] = {}
    for row in islice(read_rows(table, table), BATCH_ROWS):
        for column in names_in({key: value for key, value in row.items() if value is not None}):
            # A label is a column of the row or of its metadata, and reaches no deeper.
            columns[column.removeprefix(f"{METADATA}.").partition(".")[0]] = None
    # Every document gets these two, whether or not the input has them.
    return [column for column in columns if column not in ("id", "dump")]


def _counting_task(graph: Graph) -> Task:
    (name,) = graph.experiment.variants
    variant = graph.variant(name)
    checks = [shard.segments[-1].checks[-1] for shard in variant.shards]
    lengths = [Task(LENGTHS, variant.label("lengths", shard), {"texts": shard.texts}) for shard in variant.shards]
    inputs = {"masks": [shard.final_mask for shard in variant.shards], "lengths": lengths}

    if isinstance(graph.experiment.recipes[name].steps[-1], LabelFilter):
        inputs["documents"] = [shard.documents for shard in variant.shards]
        inputs["tables"] = [cast(Task, check.table.inputs["table"]) for check in checks]
        settings = {key: checks[0].table.settings[key] for key in ("column", "from_input")}
        return Task(LABEL_COUNTS, f"label_counts {name}", inputs, settings=settings)
    inputs["tables"] = [check.table for check in checks]
    settings = {"column": checks[0].column, "bands": graph.config.mix.groups or DEFAULT_BANDS}
    return Task(BANDS, f"bands {name}", inputs, settings=settings)
