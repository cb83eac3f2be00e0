"""A mixture's export: as many of each ingredient's documents as give it its share of the tokens.

Each part holds one ingredient. Parquet has the same columns in all parts, whatever steps the ingredients have:

    text, id, dump, url, date, token_count, ingredient, and then the input's columns

A document that is to be read twice is there twice, so that any reader gets the shares.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from data_pipeline.masks import read_copies
from data_pipeline.tables import iter_column, read_column, write_rows
from fineweb_ablate.commands.export.columns import CarriedColumns
from fineweb_ablate.commands.export.formats.base import Vocabulary
from fineweb_ablate.commands.export.parts import Counts, OpenFile, Parts, part_name
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.mixing import ingredient_name
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.stages.portion import PORTION, SPREAD
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Part, Task

DOCUMENT_COLUMNS = ("id", "dump", "url", "date")
SCHEMA = pa.schema(
    {**dict.fromkeys(("text", *DOCUMENT_COLUMNS), pa.string()), "token_count": pa.int64(), "ingredient": pa.string()}
)
# Whole documents cannot meet a share exactly. A note tells of one that is further off than this share of itself.
SHARE_MISSED_BY = 0.05
ON_ORDER = "Each part holds one ingredient, so shuffle across all parts for training."


class Portion(NamedTuple):
    """What an export holds of one ingredient."""

    ingredient: str
    recipe: str
    weight: float
    documents: int
    tokens: int
    # Of all the export's tokens.
    share: float
    # Its tokens here, over all that it has.
    epochs: float


class MixtureParts:
    """Does for a mixture what `Parts` does for a recipe. Shares are of the export's own tokens."""

    def __init__(self, graph: Graph, mixture: str) -> None:
        self._store = Store(graph.store)
        self._config = config = graph.config
        self._shares = graph.experiment.mixtures[mixture]
        self._names = {recipe: recipe.removeprefix(ingredient_name(mixture, "")) for recipe in self._shares}
        counting = replace(config, count_tokens=True)
        self.carried = CarriedColumns(list(map(graph.variant, self._shares)), config)
        self._parts = {
            recipe: Parts(graph.variant(recipe), graph.extracts(recipe), counting, self.carried)
            for recipe in self._shares
        }
        self.tokenizer_name = next(iter(self._parts.values())).tokenizer_name
        self._spreads = {recipe: self._spread(recipe) for recipe in self._shares}
        # Filled by `write`.
        self.portions: list[Portion] = []

    @property
    def tasks(self) -> list[Task]:
        """All that must be stored before `write`."""
        tasks = []
        for recipe, parts in self._parts.items():
            tasks += [
                *parts.tasks,
                self._spreads[recipe],
                *(self._portion(recipe, shard) for shard in parts.variant.shards),
            ]
        return tasks

    def vocabulary(self) -> Vocabulary:
        return next(iter(self._parts.values())).vocabulary()

    def write(self, open_file: OpenFile) -> Counts:
        supplies = {recipe: self._store.counts(spread)["tokens"] for recipe, spread in self._spreads.items()}
        for recipe, supply in supplies.items():
            if not supply:
                raise UserError(f"The ingredient {recipe} keeps no documents. `data` shows what drops them.")
        documents, tokens = dict.fromkeys(self._shares, 0), dict.fromkeys(self._shares, 0)
        shards = [(recipe, shard) for recipe, parts in self._parts.items() for shard in parts.variant.shards]
        for index, (recipe, shard) in enumerate(shards):
            parts, mask = self._parts[recipe], self._store.file(self._portion(recipe, shard), ROWS)
            copies = read_copies(mask)
            if not copies.any():
                continue
            lengths = read_column(self._store.file(parts.tokens_of(shard), ROWS), "tokens")
            documents[recipe] += int(copies.sum())
            tokens[recipe] += int(lengths @ copies)
            if not parts.format.holds_text:
                parts.write_tokens(index, shard, mask, open_file)
            else:
                with open_file(f"{part_name(index)}.parquet") as part:
                    schema = pa.schema([*SCHEMA, *self.carried.types(SCHEMA.names).items()])
                    write_rows(part, schema, self._rows(shard, copies, lengths, self._names[recipe]))

        total = sum(tokens.values())
        self.portions = [
            Portion(
                ingredient=self._names[recipe],
                recipe=recipe,
                weight=weight,
                documents=documents[recipe],
                tokens=tokens[recipe],
                share=tokens[recipe] / max(total, 1),
                epochs=tokens[recipe] / supplies[recipe],
            )
            for recipe, weight in self._shares.items()
        ]
        return Counts(documents=sum(documents.values()), tokens=total)

    def _spread(self, recipe: str) -> Task:
        parts = self._parts[recipe]
        shards = parts.variant.shards
        tokens = list(map(parts.tokens_of, shards))
        inputs = {
            "documents": [shard.documents for shard in shards],
            "masks": list(map(parts.mask_of, shards)),
            "shards": tokens,
        }
        reads = [Part(task, ROWS) for task in tokens]
        return Task(SPREAD, f"spread {recipe}", inputs, settings={"salt": self._salt(recipe)}, reads=reads)

    def _portion(self, recipe: str, shard: Shard) -> Task:
        """The mask of the shard's documents that the mixture takes, with their copies."""
        parts, tokens = self._parts[recipe], self._config.mix.tokens
        inputs: dict[str, Task | list[Task]] = {
            "documents": shard.documents,
            "mask": parts.mask_of(shard),
            "spreads": list(self._spreads.values()),
        }
        settings = {
            "shares": list(self._shares.values()),
            "position": list(self._shares).index(recipe),
            "tokens": round(tokens) if tokens else None,
            "salt": self._salt(recipe),
        }
        return Task(PORTION, parts.variant.label("portion", shard), inputs, settings=settings)

    def _salt(self, recipe: str) -> str:
        """Ingredients that overlap are sampled independently, as they are for a run."""
        return f"export {self._names[recipe]}"

    def _rows(self, shard: Shard, copies: np.ndarray, lengths: np.ndarray, ingredient: str) -> Iterator[dict[str, Any]]:
        """Pass after pass, so that a document's copies lie far apart."""
        for earlier_passes in range(copies.max()):
            columns = {name: iter_column(self._store.file(shard.documents, ROWS), name) for name in DOCUMENT_COLUMNS}
            columns["text"] = iter_column(self._store.file(shard.texts, ROWS), "text")
            columns["token_count"] = iter(lengths.tolist())
            rows = zip(zip(*columns.values(), strict=True), self.carried.rows(shard, SCHEMA.names), strict=False)
            for values, carried in compress(rows, copies > earlier_passes):
                yield dict(zip(columns, values, strict=True), ingredient=ingredient) | carried


def notes_on_portions(portions: Sequence[Portion], is_size_given: bool) -> list[str]:
    notes = [ON_ORDER]
    if not is_size_given:
        scarcest = max(portions, key=lambda portion: portion.epochs)
        notes.append(f"The export ends where {scarcest.ingredient} would be repeated. mix.tokens=N gives another size.")
    for portion in portions:
        if portion.epochs > 1:
            notes.append(f"The export repeats {portion.ingredient}: it makes {portion.epochs:.2f} passes over it.")
        if abs(portion.share - portion.weight) > SHARE_MISSED_BY * portion.weight:
            notes.append(
                f"{portion.ingredient} has {portion.share:.2%} of the tokens, and its weight is {portion.weight:.2%}: "
                "its documents are long for an export of this size."
            )
    return notes
