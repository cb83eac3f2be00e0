"""What became of a variant's documents, read from the store."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fineweb_ablate.graph.experiment import Graph


@dataclass(frozen=True)
class Funnel:
    """`documents_in` equals `documents_kept` plus all of `dropped`, which is in the recipe's order."""

    documents_in: int
    documents_kept: int
    tokens_kept: int
    dropped: dict[str, int]
    without_url: int
    problems: list[str]
    share_sampled: float | None


class Supply(NamedTuple):
    """`tokens` is what one pass gives a run, with a separator after each document."""

    tokens: int
    held_out_documents: int


def read_supplies(graph: Graph, recipes: Iterable[str]) -> dict[str, Supply]:
    """For those that are stored."""
    supplies = {}
    for name in recipes:
        tasks = graph.variant(name).supply, graph.variant(name).training_supply
        if graph.is_stored(*tasks):
            kept, left = (graph.entry(task).counts for task in tasks)
            supplies[name] = Supply(left["one_pass"], kept["documents"] - left["documents"])
    return supplies


def read_dropped(graph: Graph, variant: str) -> dict[str, int]:
    shards, dropped = graph.variant(variant).shards, Counter[str]()
    for shard in shards:
        dropped.update(graph.entry(shard.extract).counts["dropped"])
    for segment in (segment for shard in shards for segment in shard.segments):
        names = (check.name for check in segment.checks)
        dropped.update(dict(zip(names, graph.entry(segment.mask).counts["dropped"], strict=True)))
    return dict(dropped)


def read_funnel(graph: Graph, variant: str) -> Funnel:
    extracts = [graph.entry(shard.extract).counts for shard in graph.variant(variant).shards]
    supply = graph.entry(graph.variant(variant).supply).counts
    return Funnel(
        documents_in=sum(extract["records"] for extract in extracts),
        documents_kept=supply["documents"],
        tokens_kept=supply["tokens"],
        dropped=read_dropped(graph, variant),
        without_url=sum(extract["without_url"] for extract in extracts),
        problems=read_problems(graph, variant),
        share_sampled=graph.variant(variant).share_sampled,
    )


def read_problems(graph: Graph, variant: str) -> list[str]:
    """Where the first unreadable records of each input file are."""
    shards = graph.variant(variant).shards
    return [f"{shard.name}, {problem}" for shard in shards for problem in graph.entry(shard.extract).counts["problems"]]
