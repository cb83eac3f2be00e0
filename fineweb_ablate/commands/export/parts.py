"""An export's parts, one for each shard that keeps a document: the tasks that they need, and their writing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from data_pipeline.masks import read_kept
from data_pipeline.stream import TokenShard, shuffled_documents
from data_pipeline.tables import read_column
from fineweb_ablate.commands.export.columns import CarriedColumns
from fineweb_ablate.commands.export.formats import format_named
from fineweb_ablate.commands.export.formats.base import OpenPart, Vocabulary
from fineweb_ablate.commands.export.parquet import write_shard
from fineweb_ablate.experiment.scale import GPT2, GPT2_VOCAB_SIZE
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.graph.sources import Extracts
from fineweb_ablate.graph.tokenizer import tokenizer_task
from fineweb_ablate.graph.variant import VariantGraph
from fineweb_ablate.stages.formats import ROWS, TOKEN_FILE
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Task

# Opens a new file of the export, by its name.
OpenFile = Callable[[str], BinaryIO]


class Counts(NamedTuple):
    documents: int
    # None if they were not counted.
    tokens: int | None


@dataclass
class Parts:
    variant: VariantGraph
    extracts: Extracts
    config: Config
    # The input's columns, which all the parts of an export share.
    carried: CarriedColumns

    def __post_init__(self) -> None:
        self._store = Store(self.config.store)
        self.format = format_named(self.config.format)
        # Parquet has FineWeb's `token_count`, which counts GPT-2's tokens.
        self.tokenizer_name = GPT2 if self.format.holds_text else self.config.scale.tokenizer
        needs_tokens = self.config.count_tokens or not self.format.holds_text
        self._tokenizer = self._tokenizer_task() if needs_tokens else None

    @property
    def tasks(self) -> list[Task]:
        """All that must be stored before `write`."""
        shards = self.variant.shards
        tasks = [*self.variant.document_tasks, *self.variant.check_tasks, *map(self.mask_of, shards)]
        tasks += self.carried.tasks
        if self._tokenizer:
            tasks += map(self.tokens_of, shards)
        return tasks

    def write(self, open_file: OpenFile) -> Counts:
        counts = [self._write_part(index, shard, open_file) for index, shard in enumerate(self.variant.shards)]
        return Counts(
            documents=sum(part.documents for part in counts),
            tokens=sum(part.tokens or 0 for part in counts) if self._tokenizer else None,
        )

    def mask_of(self, shard: Shard) -> Task:
        """Which documents the recipe keeps, and how often it samples each."""
        return self.variant.with_copies(shard, shard.final_mask)

    def tokens_of(self, shard: Shard) -> Task:
        assert self._tokenizer
        return self.variant.tokens_of(shard, shard.texts, self._tokenizer, "tokens to export")

    def vocabulary(self) -> Vocabulary:
        """It is known once `tasks` are stored."""
        assert self._tokenizer
        counts = self._store.counts(self._tokenizer)
        return Vocabulary(loadable_name(self.tokenizer_name), counts["end_of_text"], counts["dtype"])

    def write_tokens(self, index: int, shard: Shard, mask: Path, open_file: OpenFile) -> None:
        """One part in a format of tokens, with the documents and the copies that `mask` has."""
        assert self.format.write_documents
        store, tokens = self._store, self.tokens_of(shard)
        documents = store.file(shard.documents, ROWS)
        files = TokenShard(documents, mask, store.file(tokens, TOKEN_FILE), store.file(tokens, ROWS))
        vocabulary = self.vocabulary()
        shuffled = shuffled_documents(files, vocabulary.end_of_text, vocabulary.dtype)
        self.format.write_documents(shuffled, vocabulary, part_opener(open_file, index))

    def _write_part(self, index: int, shard: Shard, open_file: OpenFile) -> Counts:
        store = self._store
        mask = store.file(self.mask_of(shard), ROWS)
        kept = read_kept(mask)
        if not kept.any():
            return Counts(documents=0, tokens=None)
        token_counts = read_column(store.file(self.tokens_of(shard), ROWS), "tokens")[kept] if self._tokenizer else None

        if not self.format.holds_text:
            self.write_tokens(index, shard, mask, open_file)
        else:
            with open_file(f"{part_name(index)}.parquet") as part:
                write_shard(
                    store,
                    shard,
                    part,
                    input_files=[str(file.location) for file in self.extracts.files_of(shard.extract)] or [shard.name],
                    mask=mask,
                    has_copies=self.variant.has_copies,
                    token_counts=token_counts,
                    carried=self.carried,
                )
        return Counts(documents=int(kept.sum()), tokens=None if token_counts is None else int(token_counts.sum()))

    def _tokenizer_task(self) -> Task:
        scale = self.config.scale
        if self.tokenizer_name == GPT2:
            # A small scale's cut vocabulary is of no use to another trainer.
            scale = replace(scale, tokenizer=GPT2, model=replace(scale.model, vocab_size=GPT2_VOCAB_SIZE))
        return replace(tokenizer_task(scale, self.config.store), label="tokenizer to export")


def part_name(index: int) -> str:
    return f"part-{index:05}"


def part_opener(open_file: OpenFile, index: int, folder: str = "") -> OpenPart:
    return lambda suffix: open_file(f"{folder}{part_name(index)}{suffix}")


def loadable_name(tokenizer_name: str) -> str:
    """A name by which another trainer can load the tokenizer from any folder. nanotron takes no revision."""
    folder = Path(tokenizer_name).expanduser().absolute()
    if tokenizer_name != GPT2 and folder.is_dir():
        return str(folder)
    return tokenizer_name.partition("@")[0]
