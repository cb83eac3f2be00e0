"""Stages from a table of documents to a run's token stream."""

from pathlib import Path

from data_pipeline import operations, tokens
from data_pipeline.domains import write_domain_shares
from data_pipeline.select import Bounds, read_kept, read_kept_rows, write_copies, write_mask, write_survivors
from data_pipeline.stream import TokenShard, join_streams, write_stream
from data_pipeline.tables import DOCUMENTS, read_column
from data_pipeline.tokenizer import describe
from fineweb_ablate.experiment.calls import Call
from fineweb_ablate.stages.formats import ROWS, TOKEN_FILE, shard_file
from fineweb_ablate.store.tasks import Counts, Output, Stage


def apply(out: Output, call: Call, documents: Path, texts: Path) -> Counts:
    arguments = call.fetched_arguments()
    rows = operations.apply(call.name, call.operation, arguments, documents / ROWS, texts / ROWS, out / ROWS)
    return {"documents": rows}


def select(out: Output, documents: Path, tables: list[Path], checks: list[tuple[str, str, Bounds]]) -> Counts:
    """`checks` holds a (file, column, bounds) for each of `tables`."""
    located = [(table / file, column, bounds) for table, (file, column, bounds) in zip(tables, checks, strict=True)]
    return {"dropped": write_mask(documents / ROWS, located, out / ROWS)}


def pool(out: Output, documents: Path, texts: Path, mask: Path) -> Counts:
    columns = {name: ((texts if name == "text" else documents) / ROWS, name) for name in DOCUMENTS.names}
    return {"documents": write_survivors(columns, mask / ROWS, out / ROWS)}


def tokenize(out: Output, texts: Path, tokenizer: Path) -> Counts:
    return {"tokens": tokens.tokenize_shard(texts / ROWS, tokenizer, out / TOKEN_FILE, out / ROWS)}


def domain_shares(out: Output, domains: list[Path], masks: list[Path], passing: list[Path]) -> Counts:
    tables = ([entry / ROWS for entry in entries] for entries in (domains, masks, passing))
    write_domain_shares(*tables, outs=[out / shard_file(shard) for shard in range(len(domains))])  # type: ignore[misc]
    return {}


def count_copies(out: Output, mask: Path, clusters: Path, file: str, copies: tuple[tuple[int, int], ...]) -> Counts:
    write_copies(mask / ROWS, read_column(clusters / file, "cluster_size"), copies, out / ROWS)
    return {}


def supply(out: Output, masks: list[Path], shards: list[Path]) -> Counts:
    """One pass has a separator after each document, and any copies."""
    documents = token_count = one_pass = 0
    for mask, shard in zip(masks, shards, strict=True):
        lengths, kept = read_column(shard / ROWS, "tokens"), read_kept(mask / ROWS)
        documents, token_count = documents + int(kept.sum()), token_count + int(lengths[kept].sum())
        one_pass += int((lengths[read_kept_rows(mask / ROWS)] + 1).sum())
    return {"documents": documents, "tokens": token_count, "one_pass": one_pass}


def stream(
    out: Output, documents: list[Path], masks: list[Path], shards: list[Path], tokenizer: Path, seed: str, length: int
) -> Counts:
    token_shards = [
        TokenShard(table / ROWS, mask / ROWS, shard / TOKEN_FILE, shard / ROWS)
        for table, mask, shard in zip(documents, masks, shards, strict=True)
    ]
    facts = describe(tokenizer)
    fingerprint = write_stream(token_shards, seed, length, facts["end_of_text"], facts["dtype"], out / TOKEN_FILE)
    return {"fingerprint": fingerprint, "dtype": facts["dtype"]}


def mix(out: Output, streams: list[Path], tokenizer: Path) -> Counts:
    dtype = describe(tokenizer)["dtype"]
    fingerprint = join_streams([stream / TOKEN_FILE for stream in streams], dtype, out / TOKEN_FILE)
    return {"fingerprint": fingerprint, "dtype": dtype}


SIGNALS = Stage("signals", 1, apply)
EDIT = Stage("edit", 1, apply)
SELECT = Stage("select", 1, select)
POOL = Stage("pool", 1, pool)
TOKENS = Stage("tokens", 1, tokenize)
DOMAINS = Stage("domains", 1, domain_shares)
COPIES = Stage("copies", 1, count_copies)
SUPPLY = Stage("supply", 2, supply)
STREAM = Stage("stream", 1, stream)
MIX = Stage("mix", 1, mix)
