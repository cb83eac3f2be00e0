"""The tasks that give each of a shard's documents a label, and tell which have the labels that a step names."""

from dataclasses import replace

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.labels import BUILT_IN_LABELS, LabelFilter
from fineweb_ablate.graph.columns import FORMATS_WITH_COLUMNS
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.stages.labels import LABELS
from fineweb_ablate.store.tasks import Task


def label_task(step: LabelFilter, shard: Shard, computed: Task | None, label: str) -> Task:
    """`computed` is the step's call on this shard, if it has one. Steps with other values share the labels' table."""
    if computed:
        table, column = computed, step.label
    elif step.name_in_input:
        table, column = _labels_of_input(step.name_in_input, shard), "text"
    else:
        table, column = shard.documents, "dump"
    return Task(
        LABELS,
        label,
        inputs={"documents": shard.documents, "table": table},
        settings={"column": column, "from_input": bool(step.name_in_input), "values": sorted(step.values)},
    )


def _labels_of_input(column: str, shard: Shard) -> Task:
    """Reads the shard's files once more, for that column alone. So its documents and their signals keep their keys."""
    extraction = shard.extract.settings["extraction"]
    if extraction.format not in FORMATS_WITH_COLUMNS:
        raise UserError(
            f"{column} would be a column of the input, and only JSONL and Parquet have columns. "
            f"Every input has the labels {', '.join(BUILT_IN_LABELS)}."
        )
    settings = {**shard.extract.settings, "extraction": replace(extraction, label_column=column)}
    context = dict(shard.extract.context)
    # A sieve comes in an extraction of the context, which takes the setting's place.
    if "extraction" in context:
        context["extraction"] = replace(context["extraction"], label_column=column)
    return replace(shard.extract, label=f"extract {column} of {shard.name}", settings=settings, context=context)
