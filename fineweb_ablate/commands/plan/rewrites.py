"""The requests and tokens that rewrites will take. It reads stored documents and replies, and sends nothing.

Each row has a `basis`, which is the weakest of its shards':

    counted      The documents that reach the rule are stored, and their pieces are counted
    scaled       That holds for some shards, and the others are taken to be like them
    unfiltered   The earlier rules have not run, so every extracted document is counted
    file_sizes   Nothing is extracted, so the figures follow from the sizes of the input files

A reply that is stored, or that an earlier row asks for, is not counted again. But if an edit comes before the rewrite
and has not run, the pieces are not known, and all of them count.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple, cast

from data_pipeline.chat import PLACEHOLDER
from data_pipeline.masks import read_kept
from data_pipeline.tables import count_rows, iter_column
from fineweb_ablate.experiment.rewrite import Rewrite
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.rewrites import rewrite_tasks
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.stages.pool import POOL
from fineweb_ablate.stages.rewrite import keyed_pieces_of, replies_to, token_limit
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.replies import Place
from fineweb_ablate.store.tasks import Task

# The weakest comes last.
BASES = ("counted", "scaled", "unfiltered", "file_sizes")
# For one rule of one variant. The rest are taken to be like them.
MOST_DOCUMENTS_READ = 200_000
REPLIES_TO_MEASURE_TOKENS = 1000
# Of English, until stored replies give the server's own counts.
BYTES_PER_TOKEN = 4
# The text behind one of the pages that `graph.pages` estimates from a file's size.
BYTES_PER_PAGE = 8000
SUMMED = ("requests", "input_tokens", "output_tokens", "most_output_tokens", "cost", "most_cost")


class _Shard(NamedTuple):
    rewrite: Task
    extract: Task
    pages: float

    @property
    def is_edited(self) -> bool:
        """Whether a step changes the extracted texts before they reach the rewrite."""
        texts = cast(Task, self.rewrite.inputs["texts"])
        while texts.stage == POOL:
            texts = cast(Task, texts.inputs["texts"])
        return texts.key != self.extract.key


class _Texts(NamedTuple):
    """Stored documents that stand for those which reach a rewrite on one shard."""

    texts: Iterable[str]
    documents: int
    basis: str


@dataclass
class _Reading:
    """What was read of a rewrite's shards."""

    # For each shard that was read, its pieces' keys, and the factor that scales them up to all its documents.
    shards: dict[_Shard, tuple[set[str], float]] = field(default_factory=dict)
    # By a piece's key.
    piece_bytes: dict[str, int] = field(default_factory=dict)
    basis: str = "counted"


class _Work(NamedTuple):
    requests: float
    # Of the pieces, without the prompt.
    bytes: float


def plan_rewrites(graph: Graph, recipes: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each rewrite of each of these recipes."""
    store = Store(graph.store)
    rows = []
    # The tasks of earlier rows, and their pieces' keys by the replies' folder and the limit of tokens.
    planned_tasks: set[str] = set()
    planned_pieces: dict[tuple[Path, int | None], set[str]] = defaultdict(set)
    for recipe in recipes:
        if not any(isinstance(step, Rewrite) for step in graph.experiment.recipes[recipe].steps):
            continue
        variant, contents = graph.variant(recipe), graph.extracts(recipe).contents
        for rule, tasks in rewrite_tasks(variant.shards).items():
            shards = [
                _Shard(task, shard.extract, contents[shard.extract].pages)
                for task, shard in zip(tasks, variant.shards, strict=True)
            ]
            left = [
                shard for shard in shards if not (shard.rewrite.key in planned_tasks or graph.is_stored(shard.rewrite))
            ]
            planned_tasks.update(task.key for task in tasks)
            rows.append({"variant": recipe, "rule": rule, **_figures(shards, left, planned_pieces, store)})
    return rows


def totals_of_rewrites(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A sum is None if a row lacks its figure."""
    return {key: None if any(row[key] is None for row in rows) else sum(row[key] for row in rows) for key in SUMMED}


def unknown_of_rewrites(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """What the figures leave open, and how to find it out for nothing."""
    names = {basis: [f"{row['rule']} in {row['variant']}" for row in rows if row["basis"] == basis] for basis in BASES}
    if unsized := [f"{row['rule']} in {row['variant']}" for row in rows if row["shards_unsized"]]:
        yield f"The size of some input files, so the requests of {', '.join(unsized)} leave those out."
    remedy = "Run `data` on a variant that has only the earlier rules, which sends nothing, and plan again."
    if names["unfiltered"]:
        yield f"Which documents reach {', '.join(names['unfiltered'])}, so all that are extracted count. {remedy}"
    if names["file_sizes"]:
        yield f"Which documents reach {', '.join(names['file_sizes'])}, so the files' sizes stand for them. {remedy}"
    if any(row["requests"] and not row["tokens_measured"] for row in rows):
        yield (
            f"The server's counts of tokens. A token is taken as {BYTES_PER_TOKEN} bytes, and a reply as long as its "
            "piece. Rewriting a few of the files measures both."
        )


def _figures(
    shards: Sequence[_Shard],
    left: Sequence[_Shard],
    planned_pieces: dict[tuple[Path, int | None], set[str]],
    store: Store,
) -> dict[str, Any]:
    """The figures of one rewrite, of whose `shards` some are `left` to do. It adds to `planned_pieces`."""
    step: Rewrite = shards[0].rewrite.context["step"]
    prompt: str = shards[0].rewrite.settings["prompt"]
    replies, limit = replies_to(step, prompt, store.folder), token_limit(step)
    # One finished shard shows how long the replies are, and how much a page gives.
    finished = islice((shard for shard in shards if store.has_counts(shard.rewrite)), 1)
    reading = _read([*finished, *left] if left else [], step, store)
    stored = replies.find(reading.piece_bytes.keys(), limit)
    work, basis = _work_left(left, reading, stored, planned_pieces[replies.folder, limit], step)

    prompt_bytes, places_in_prompt = len(prompt.replace(PLACEHOLDER, "").encode()), prompt.count(PLACEHOLDER)
    measured = _tokens_per_byte(stored, reading.piece_bytes, prompt_bytes, places_in_prompt)
    input_rate, output_rate = measured or (1 / BYTES_PER_TOKEN, 1 / BYTES_PER_TOKEN)
    requests = round(work.requests)
    input_tokens = round(input_rate * (work.requests * prompt_bytes + places_in_prompt * work.bytes))
    output_tokens = round(output_rate * work.bytes)
    most_output_tokens = requests * limit if limit else None
    if most_output_tokens is not None:
        output_tokens = min(output_tokens, most_output_tokens)
    return {
        "model": step.settings.model,
        "basis": basis,
        "shards_unsized": sum(not shard.pages for shard in left) if basis == "file_sizes" else 0,
        "requests": requests,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "most_output_tokens": most_output_tokens,
        "tokens_measured": measured is not None,
        "cost": _cost(step, input_tokens, output_tokens),
        "most_cost": _cost(step, input_tokens, most_output_tokens),
    }


def _read(shards: Sequence[_Shard], step: Rewrite, store: Store) -> _Reading:
    """Reads the shards whose documents are best known, and none of the others."""
    reading = _Reading()
    for find_texts in (_texts_that_reach, _extracted_texts):
        documents_left = MOST_DOCUMENTS_READ
        for shard in shards:
            if documents_left and (found := find_texts(shard, store)):
                count = min(found.documents, documents_left)
                documents_left -= count
                keyed_pieces = keyed_pieces_of(islice(found.texts, count), step)
                piece_bytes = {key: len(piece.encode()) for key, piece in keyed_pieces}
                reading.shards[shard] = (set(piece_bytes), found.documents / count if count else 1)
                reading.piece_bytes |= piece_bytes
                reading.basis = found.basis
        if reading.shards:
            break
    return reading


def _texts_that_reach(shard: _Shard, store: Store) -> _Texts | None:
    texts = cast(Task, shard.rewrite.inputs["texts"])
    if store.is_sound(texts, ROWS):
        table = store.file(texts, ROWS)
        return _Texts(iter_column(table, "text"), count_rows(table), "counted")
    # A variant with just the earlier rules has stored the pool's inputs, and has had no need of the pool.
    if texts.stage == POOL:
        before, mask = cast(Task, texts.inputs["texts"]), cast(Task, texts.inputs["mask"])
        if store.is_sound(before, ROWS) and store.is_sound(mask, ROWS):
            kept = read_kept(store.file(mask, ROWS))
            return _Texts(compress(iter_column(store.file(before, ROWS), "text"), kept), int(kept.sum()), "counted")
    return None


def _extracted_texts(shard: _Shard, store: Store) -> _Texts | None:
    if not store.is_sound(shard.extract, ROWS):
        return None
    table = store.file(shard.extract, ROWS)
    return _Texts(iter_column(table, "text"), count_rows(table), "unfiltered")


def _work_left(
    left: Sequence[_Shard], reading: _Reading, stored: Mapping[str, Place], planned: set[str], step: Rewrite
) -> tuple[_Work, str]:
    """What is to be sent for these shards, and the basis of that. It adds their pieces' keys to `planned`."""
    requests = piece_bytes = 0.0
    bases = {reading.basis}
    for shard in left:
        if shard in reading.shards:
            keys, factor = reading.shards[shard]
            if reading.basis == "unfiltered" and shard.is_edited:
                new = list(keys)
            else:
                new = [key for key in keys if key not in stored and key not in planned]
                planned.update(new)
            requests += factor * len(new)
            piece_bytes += factor * sum(reading.piece_bytes[key] for key in new)
            bases.add("counted" if factor == 1 else "scaled")
    if unread := [shard for shard in left if shard not in reading.shards]:
        rest = _like_those_read(unread, reading) if reading.shards else _from_file_sizes(unread, step)
        requests, piece_bytes = requests + rest.requests, piece_bytes + rest.bytes
        bases.add("scaled" if reading.shards else "file_sizes")
    return _Work(requests, piece_bytes), max(bases, key=BASES.index)


def _like_those_read(unread: Sequence[_Shard], reading: _Reading) -> _Work:
    """In proportion to their pages, or to their number where the files' sizes are not known."""
    if all(shard.pages for shard in [*unread, *reading.shards]):
        ratio = sum(shard.pages for shard in unread) / sum(shard.pages for shard in reading.shards)
    else:
        ratio = len(unread) / len(reading.shards)
    requests = sum(factor * len(keys) for keys, factor in reading.shards.values())
    piece_bytes = sum(factor * reading.piece_bytes[key] for keys, factor in reading.shards.values() for key in keys)
    return _Work(ratio * requests, ratio * piece_bytes)


def _from_file_sizes(shards: Sequence[_Shard], step: Rewrite) -> _Work:
    pages = sum(shard.pages for shard in shards)
    # Rounding a document up to whole pieces adds half a piece, on average.
    requests = pages * max(1, BYTES_PER_PAGE / step.settings.piece_characters + 0.5)
    return _Work(max(requests, sum(shard.pages > 0 for shard in shards)), pages * BYTES_PER_PAGE)


def _tokens_per_byte(
    stored: Mapping[str, Place], piece_bytes: Mapping[str, int], prompt_bytes: int, places_in_prompt: int
) -> tuple[float, float] | None:
    """Input tokens for a byte that is sent, and output tokens for a byte of a piece. None unless the server counted."""
    bytes_of_pieces = replies = input_tokens = output_tokens = 0
    # Keys are hashes, so the first ones are a random sample.
    for key in sorted(stored)[:REPLIES_TO_MEASURE_TOKENS]:
        reply = stored[key].read()
        if reply.input_tokens and reply.output_tokens is not None:
            replies += 1
            bytes_of_pieces += piece_bytes[key]
            input_tokens += reply.input_tokens
            output_tokens += reply.output_tokens
    if not replies:
        return None
    return input_tokens / (replies * prompt_bytes + places_in_prompt * bytes_of_pieces), output_tokens / bytes_of_pieces


def _cost(step: Rewrite, input_tokens: int, output_tokens: int | None) -> float | None:
    input_price, output_price = step.settings.input_price, step.settings.output_price
    if input_price is None or output_price is None or output_tokens is None:
        return None
    return (input_tokens * input_price + output_tokens * output_price) / 1e6
