"""Refuses a column that no document has, before any rule is applied. Such a name is misspelt, or the join is wrong."""

from collections.abc import Sequence
from difflib import get_close_matches

from data_pipeline.operations import SIGNALS
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.columns import InputColumn
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Counts, Task

NAMES_SHOWN = 30


def column_tasks(graph: Graph, recipes: Sequence[str]) -> list[Task]:
    """What `check_columns` reads."""
    return [task for name in recipes for task in graph.variant(name).columns.tasks]


def check_columns(graph: Graph, recipes: Sequence[str]) -> None:
    store = Store(graph.store)
    for name in recipes:
        columns = graph.variant(name).columns
        for column, tasks in columns.as_values.items():
            shards = list(map(store.counts, tasks))
            if not _all_are_missing(shards):
                continue
            if column.join:
                problem = _why_nothing_is_joined(column, list(map(store.counts, columns.index_parts[column])), shards)
            else:
                problem = f"no document has a column {column}. {_advice(column, shards)}"
                problem += _other_meanings(column, graph.experiment.recipes[name])
            raise UserError(f"Variant {name}: {problem}")
        for (column, _), tasks in columns.as_numbers.items():
            shards = list(map(store.counts, tasks))
            if _all_are_missing(shards):
                example = next(filter(None, (counts["not_a_number"] for counts in shards)))
                raise UserError(
                    f"Variant {name}: no document has a number in the column {column}. One value starts: {example}\n"
                    "one_of and none_of read a column as labels, and a dotted name reaches into an object."
                )


def _all_are_missing(shards: Sequence[Counts]) -> bool:
    documents = sum(counts["documents"] for counts in shards)
    return documents > 0 and sum(counts["missing"] for counts in shards) == documents


def _why_nothing_is_joined(column: InputColumn, parts: Sequence[Counts], shards: Sequence[Counts]) -> str:
    if not any(counts["values"] for counts in parts):
        return f"no row of {column.join} has a column {column.column}. {_advice(column, parts)}"
    its_id, document_id = (next(filter(None, (counts["first_id"] for counts in side))) for side in (parts, shards))
    return (
        f"no id in {column.join} is a document's. It has ids such as {its_id!r:.80}, and the documents such as "
        f"{document_id!r:.80}. join_id names its column of ids."
    )


def _advice(column: InputColumn, tables: Sequence[Counts]) -> str:
    names = list(dict.fromkeys(name for counts in tables for name in counts.get("names", ())))
    more = ", and more" if len(names) > NAMES_SHOWN else ""
    listed = f"The columns are: {', '.join(names[:NAMES_SHOWN]) or 'none'}{more}."
    # It may be a signal's name that is misspelt, where either would do.
    nearest = get_close_matches(column.column, [*names, *([] if column.join else SIGNALS)], n=1)
    if nearest == [column.column]:
        return (
            f"There is a signal of that name. {listed}" if column.column in SIGNALS else "All its values are missing."
        )
    return f"Did you mean {nearest[0]!r}? {listed}" if nearest else listed


def _other_meanings(column: InputColumn, recipe: Recipe) -> str:
    calls = filter(None, (step.call for step in recipe.steps))
    function = next((call.name for call in calls if call.columns.get(column.column) == column), None)
    return f" If it is a setting of {function}, that needs args.{column}." if function else ""
