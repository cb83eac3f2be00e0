"""Stages from a table of documents to a run's token stream."""

from pathlib import Path

from data_pipeline import operations, tokens
from data_pipeline.select import Bounds, read_kept, write_mask, write_survivors
from data_pipeline.stream import TokenShard, join_streams, write_stream
from data_pipeline.tables import DOCUMENTS, read_column
from data_pipeline.tokenizer import describe
from fineweb_ablate.calls import Call
from fineweb_ablate.tasks import Counts, Output, Stage

ROWS = "rows.parquet"
TOKEN_FILE = "tokens.bin"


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


def supply(out: Output, masks: list[Path], shards: list[Path]) -> Counts:
    documents = token_count = 0
    for mask, shard in zip(masks, shards, strict=True):
        lengths = read_column(shard / ROWS, "tokens")[read_kept(mask / ROWS)]
        documents, token_count = documents + len(lengths), token_count + int(lengths.sum())
    return {"documents": documents, "tokens": token_count}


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
SUPPLY = Stage("supply", 1, supply)
STREAM = Stage("stream", 1, stream)
MIX = Stage("mix", 1, mix)
