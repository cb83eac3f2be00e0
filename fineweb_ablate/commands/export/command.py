"""The export command: a variant's documents as Parquet or as nanotron's token files, with a data set card."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from data_pipeline.select import read_kept
from data_pipeline.stream import TokenShard, write_nanotron
from data_pipeline.tables import read_column
from fineweb_ablate.commands.export.card import card
from fineweb_ablate.commands.export.destination import CARD, destination
from fineweb_ablate.commands.export.parquet import write_shard
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.scale import GPT2, GPT2_VOCAB_SIZE
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report import notes
from fineweb_ablate.results.funnel import read_problems
from fineweb_ablate.stages.formats import TOKEN_FILE
from fineweb_ablate.stages.tokenizer import tokenizer_task
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.workflow.order import Pipeline


def export_tasks(graph: Graph) -> list[Task]:
    """Also checks the command and its destination."""
    variants, out = graph.experiment.chosen_variants, graph.config.out
    if not out or len(variants) > 1:
        raise UserError("export writes one variant to a folder: give variant=NAME and out=DIR.")
    if variants[0] in graph.experiment.mixtures:
        raise UserError(f"{variants[0]} is a mixture, which only a run samples. Export each variant that it mixes.")
    with destination(out):
        variant = graph.variant(variants[0])
    return [
        *variant.document_tasks,
        *variant.check_tasks,
        *(variant.with_copies(shard, shard.final_mask) for shard in variant.shards),
        *filter(None, _tokens(graph, variants[0])),
    ]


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


def export(pipeline: Pipeline) -> Outcome:
    graph, config = pipeline.graph, pipeline.config
    targets, name = export_tasks(graph), graph.experiment.chosen_variants[0]
    pipeline.ensure_data(targets, [name])
    variant, documents, tokens = graph.variant(name), 0, 0
    with destination(str(config.out)) as folder:
        folder.begin()
        for index, (shard, own) in enumerate(zip(variant.shards, _tokens(graph, name), strict=True)):
            mask = graph.rows(variant.with_copies(shard, shard.final_mask))
            if not (kept := read_kept(mask)).any():
                continue
            documents += int(kept.sum())
            tokens += int(read_column(graph.rows(own), "tokens")[kept].sum()) if own else 0
            if config.format == "parquet" or not own:
                with folder.open(index, ".parquet") as part:
                    write_shard(graph, name, shard, mask, own, part)
            else:
                files = TokenShard(graph.rows(shard.documents), mask, graph.rows(own, TOKEN_FILE), graph.rows(own))
                write_nanotron(
                    files, graph.entry(own.needs[1]).path, _tokenizer_name(config), partial(folder.open, index)
                )
        counted = tokens if config.count_tokens or config.format == "nanotron" else None
        card_name = folder.finish(card(graph, name, documents, counted), variant=name, documents=documents)
    remarks = notes.on_source(pipeline.experiment, read_problems(graph, name)) + notes.on_decontamination(graph, [name])
    remarks += [f"You have edited {CARD}, so the new card is {card_name}."] * (card_name != CARD)
    remarks += [f"Variant {name} keeps no documents, so there is only the card."] * (not documents)
    summary = {"documents": documents, "tokens": counted, "out": folder.location, "card": card_name}
    return Outcome(summary, [f"Wrote {documents:,} documents to {folder.location}"], remarks)


def _tokenizer_name(config: Config) -> str:
    """nanotron loads it, from wherever it runs."""
    name = config.scale.tokenizer
    return str(folder) if name != GPT2 and (folder := Path(name).expanduser().absolute()).is_dir() else name
