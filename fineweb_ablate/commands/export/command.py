"""The export command: a variant's documents as Parquet or as nanotron's token files, with a data set card."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from data_pipeline.select import read_kept
from data_pipeline.stream import TokenShard, write_nanotron
from data_pipeline.tables import read_column
from fineweb_ablate.commands.export.card import card
from fineweb_ablate.commands.export.parquet import write_shard
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.scale import GPT2, GPT2_VOCAB_SIZE
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.tokenizer import tokenizer_task
from fineweb_ablate.results import notes
from fineweb_ablate.results.cataloguing import recipe_entries
from fineweb_ablate.results.evidence import read_evidence
from fineweb_ablate.results.funnel import read_dropped, read_problems
from fineweb_ablate.stages.formats import ROWS, TOKEN_FILE
from fineweb_ablate.store.files import check_is_folder
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.store.user_files import EXPORT_CARD, EXPORT_PART, Folder, spare_name, user_folder
from fineweb_ablate.workflow.order import Workflow


def export_tasks(graph: Graph) -> list[Task]:
    """Also checks the command and its destination."""
    variants, out = graph.experiment.chosen_variants, graph.config.out
    if not out or len(variants) > 1:
        raise UserError("export writes one variant to a folder: give variant=NAME and out=DIR.")
    if variants[0] in graph.experiment.mixtures:
        raise UserError(f"{variants[0]} is a mixture, which only a run samples. Export each variant that it mixes.")
    check_is_folder("out", Path(out))
    with user_folder(out) as folder:
        _check_destination(folder)
    variant = graph.variant(variants[0])
    return [
        *variant.document_tasks,
        *variant.check_tasks,
        *(variant.with_copies(shard, shard.final_mask) for shard in variant.shards),
        *filter(None, _tokens(graph, variants[0])),
    ]


def _check_destination(folder: Folder) -> None:
    """Readers take every part in the folder, so none may be the user's. An edited card is kept."""
    folder.check_empty_or_earlier("export", allow_additions=True)
    folder.check_replaceable(name for name in folder.names() if re.fullmatch(EXPORT_PART, name))
    if not folder.is_replaceable(EXPORT_CARD):
        folder.check_replaceable([spare_name(EXPORT_CARD)])


def _open_part(folder: Folder, shard: int, suffix: str) -> BinaryIO:
    return folder.open(f"part-{shard:05}{suffix}")


def _tokens(graph: Graph, name: str) -> list[Task | None]:
    """FineWeb counts GPT-2's. A small scale's cut vocabulary is of no use to another trainer."""
    config, variant = graph.config, graph.variant(name)
    if config.format == "parquet" and not config.count_tokens:
        return [None] * len(variant.shards)
    scale = config.scale
    if config.format == "parquet" or scale.tokenizer == GPT2:
        scale = replace(scale, tokenizer=GPT2, model=replace(scale.model, vocab_size=GPT2_VOCAB_SIZE))
    tokenizer = replace(tokenizer_task(scale, graph.store), label="tokenizer to export")
    return [variant.tokens_of(shard, shard.texts, tokenizer, "tokens to export") for shard in variant.shards]


def make_documents(workflow: Workflow) -> None:
    graph = workflow.graph
    workflow.make_data(export_tasks(graph), graph.experiment.chosen_variants, catalogued=True)


def export(workflow: Workflow) -> Outcome:
    graph, config = workflow.graph, workflow.graph.config
    name = graph.experiment.chosen_variants[0]
    store, variant = Store(config.store), graph.variant(name)
    entries = recipe_entries(variant, graph.experiment.recipes[name])
    documents = tokens = 0
    decontamination = notes.on_decontamination(graph.experiment, {name: entries}, store)
    with user_folder(str(config.out)) as folder:
        # Making the data may have taken hours since the first check.
        _check_destination(folder)
        folder.begin()
        for index, (shard, token_task) in enumerate(zip(variant.shards, _tokens(graph, name), strict=True)):
            mask = store.file(variant.with_copies(shard, shard.final_mask), ROWS)
            if not (kept := read_kept(mask)).any():
                continue
            documents += int(kept.sum())
            tokens += int(read_column(store.file(token_task, ROWS), "tokens")[kept].sum()) if token_task else 0
            if config.format == "parquet" or not token_task:
                with _open_part(folder, index, ".parquet") as part:
                    write_shard(
                        store,
                        shard,
                        file=graph.extracts(name).files.get(shard.extract),
                        mask=mask,
                        has_copies=bool(variant.rehydration),
                        tokens=token_task,
                        out=part,
                    )
            else:
                files = TokenShard(
                    store.file(shard.documents, ROWS),
                    mask,
                    store.file(token_task, TOKEN_FILE),
                    store.file(token_task, ROWS),
                )
                tokenizer = store.entry(token_task.needs[1]).path
                write_nanotron(files, tokenizer, _tokenizer_name(config), partial(_open_part, folder, index))
        counted = tokens if config.count_tokens or config.format == "nanotron" else None
        text = card(
            variant,
            graph.experiment.recipes[name],
            documents=documents,
            tokens=counted,
            dropped=read_dropped(entries, store),
            notes=decontamination,
            evidence=read_evidence(entries.documents_key, store.folder),
        )
        folder.write_text(EXPORT_CARD, text)
        card_name = folder.finish(variant=name, documents=documents)[EXPORT_CARD]
    remarks = notes.on_source(graph.experiment, read_problems(entries, store)) + decontamination
    if card_name != EXPORT_CARD:
        remarks.append(f"You have edited {EXPORT_CARD}, so the new card is {card_name}.")
    remarks += [f"Variant {name} keeps no documents, so there is only the card."] * (not documents)
    summary = {"documents": documents, "tokens": counted, "out": folder.location, "card": card_name}
    return Outcome(summary, [f"Wrote {documents:,} documents to {folder.location}"], remarks)


def _tokenizer_name(config: Config) -> str:
    """nanotron loads it, from wherever it runs."""
    name = config.scale.tokenizer
    folder = Path(name).expanduser().absolute()
    if name != GPT2 and folder.is_dir():
        return str(folder)
    # nanotron takes no revision.
    return name.partition("@")[0]
