"""The tasks that give a recipe's rules the columns that they read, of the input or of a joined table.

    extract -> input_columns -> column score -> numbers score -> survivors, for each pool before the rule
    the joined table's files -> join_index -> join_column score -> numbers score -> ...

A column is read for all of a shard's extracted documents, so every variant of the source shares it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from data_pipeline import DataError
from data_pipeline.columns import Reduction
from data_pipeline.sources.files import list_files
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.columns import InputColumn
from fineweb_ablate.experiment.labels import BUILT_IN_LABELS
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.inputs.digests import file_digests
from fineweb_ablate.stages.columns import COLUMN, INPUT_COLUMNS, NUMBERS, SURVIVORS
from fineweb_ablate.stages.exchange import divide
from fineweb_ablate.stages.join import JOIN_COLUMN, JOIN_INDEX, MERGE_JOIN_INDEX
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Task, modified_times

FORMATS_WITH_COLUMNS = ("jsonl", "parquet")
# The tasks among which a joined table's files are divided.
MOST_INDEX_PARTS = 64


class Columns:
    """Makes one recipe's tasks for its columns, each once. A table's rows are those of its shard's latest pool."""

    def __init__(self, shards: Sequence[Shard], store: Path, label: Callable[[str, Shard], str]) -> None:
        self._shards = shards
        self._store = store
        self.label = label
        # These have a task for each shard, on all of its extracted documents.
        self.as_values: dict[InputColumn, list[Task]] = {}
        self.as_numbers: dict[tuple[InputColumn, Reduction | None], list[Task]] = {}
        # For each joined column, the tasks that read the table's files.
        self.index_parts: dict[InputColumn, list[Task]] = {}

    @property
    def tasks(self) -> list[Task]:
        """All that it takes to tell whether the columns exist."""
        by_column = (*self.index_parts.values(), *self.as_values.values(), *self.as_numbers.values())
        return [task for tasks in by_column for task in tasks]

    def values(self, column: InputColumn) -> list[Task]:
        """For each shard, a column table."""
        return self._in_latest_pool(self._values(column), str(column))

    def numbers(self, column: InputColumn, reduction: Reduction | None) -> list[Task]:
        """For each shard, a table with the signal `column.signal`."""
        what = f"{reduction or 'numbers'} of {column}"
        if (column, reduction) not in self.as_numbers:
            self.as_numbers[column, reduction] = [
                Task(
                    NUMBERS,
                    self.label(f"numbers {what if reduction else column}", shard),
                    inputs={"documents": shard.extract, "values": values},
                    settings={"name": column.signal, "reduction": reduction},
                )
                for shard, values in zip(self._shards, self._values(column), strict=True)
            ]
        return self._in_latest_pool(self.as_numbers[column, reduction], what)

    def _values(self, column: InputColumn) -> list[Task]:
        if column not in self.as_values:
            self.as_values[column] = self._joined(column) if column.join else self._of_input(column)
        return self.as_values[column]

    def _of_input(self, column: InputColumn) -> list[Task]:
        tasks = []
        for shard in self._shards:
            row_columns = input_columns_task(shard)
            if not row_columns:
                raise UserError(
                    f"{column} would be a column of the input, and only JSONL and Parquet have columns. Every input "
                    f"has the labels {', '.join(BUILT_IN_LABELS)}, and can take a `join`. "
                    f"A function that takes it as a setting needs args.{column}."
                )
            inputs = {"documents": shard.extract, "row_columns": row_columns}
            tasks.append(Task(COLUMN, self.label(f"column {column}", shard), inputs, {"column": column.column}))
        return tasks

    def _joined(self, column: InputColumn) -> list[Task]:
        parts = self.index_parts[column] = _index_parts(column, self._store)
        index = parts[0] if len(parts) == 1 else Task(MERGE_JOIN_INDEX, f"join_index {column}", {"parts": parts})
        tasks = []
        for shard in self._shards:
            inputs = {"documents": shard.extract, "index": index}
            if row_columns := input_columns_task(shard):
                inputs["row_columns"] = row_columns
            label = self.label(f"join_column {column}", shard)
            tasks.append(Task(JOIN_COLUMN, label, inputs, context={"table": column.join}))
        return tasks

    def _in_latest_pool(self, tables: Sequence[Task], what: str) -> list[Task]:
        pooled = []
        for shard, table in zip(self._shards, tables, strict=True):
            for number, segment in enumerate(shard.segments, 1):
                label = self.label(f"survivors {what} in pool {number}", shard)
                table = Task(SURVIVORS, label, inputs={"table": table, "mask": segment.mask})
            pooled.append(table)
        return pooled


def input_columns_task(shard: Shard) -> Task | None:
    """The task that has all of the input's columns for a shard. None if its format has none."""
    extract = shard.extract
    if extract.settings["extraction"].format not in FORMATS_WITH_COLUMNS:
        return None
    # It has all that the extraction had, in case that is from a release which kept no columns.
    return replace(
        extract,
        stage=INPUT_COLUMNS,
        label=f"input_columns {shard.name}",
        inputs={**extract.inputs, "documents": extract},
        context={**extract.context, "extract": extract.stage.function},
    )


def joined_files(path: str, store: Path) -> list[Path]:
    """The Parquet and JSON Lines files that a rule's `join` names."""
    files: list[Path] = []
    problems = []
    for table_format in FORMATS_WITH_COLUMNS:
        try:
            files += list_files(path, table_format, store).files
        except DataError as error:
            problems.append(str(error))
    if not files:
        raise UserError(problems[0].replace("source.path", "join").replace("no jsonl file", "no Parquet or jsonl file"))
    return list(dict.fromkeys(files))


def _index_parts(column: InputColumn, store: Path) -> list[Task]:
    files = joined_files(str(column.join), store)
    # In the order of their contents, so that no key depends on how they are named.
    by_digest = sorted(zip(file_digests(files, store), files, strict=True))
    parts = []
    for number, positions in enumerate(divide(range(len(files)), min(len(files), MOST_INDEX_PARTS)), 1):
        digests, paths = zip(*by_digest[positions.start : positions.stop], strict=True)
        parts.append(
            Task(
                JOIN_INDEX,
                f"join_index {column}, part {number}",
                settings={"column": column.column, "id_column": column.join_id},
                identity={"joined": key_of(digests)},
                context={"files": paths},
                files=modified_times(paths),
            )
        )
    return parts
