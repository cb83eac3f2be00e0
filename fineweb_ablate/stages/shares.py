"""The stages that turn a share of the tokens into a threshold: one ranks some shards' documents, and one cuts.

A cut's entry has `cuts.json`, with the value and the draw at which each side is cut: {"top": [2.5, 1844674407]}.
"""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_pipeline.masks import Bounds, Cut, read_kept, tie_draws
from data_pipeline.shares import count_tokens, find_cut, write_ranked
from data_pipeline.spill import shards_and_rows
from data_pipeline.tables import read_column, read_columns
from data_pipeline.token_sample import choose_sample
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.tasks import Counts, Output, Stage

RANKED_FILE = "ranked.bin"
CUTS_FILE = "cuts.json"


def rank_shard(out: Output, documents: Path, table: Path, mask: Path, tokens: Path, file: str, column: str) -> Counts:
    """Ranks the documents that `mask` keeps by the `column` of `table`."""
    kept = read_kept(mask / ROWS)
    values, lengths = read_column(table / file, column)[kept], read_column(tokens / ROWS, "tokens")[kept]
    write_ranked(out / RANKED_FILE, values, tie_draws(documents / ROWS)[kept], lengths, weights=np.ones(len(values)))
    return {}


def rank_sample(
    out: Output,
    documents: list[Path],
    tables: list[Path],
    masks: list[Path],
    sample: Path,
    files: Sequence[str],
    column: str,
) -> Counts:
    """The same for some shards of a large input, of which only the `sample` of these masks is tokenised."""
    sampled = read_columns(sample / ROWS, ["tokens", "weight"])
    chosen, _ = choose_sample((read_kept(mask / ROWS) for mask in masks), size=len(sampled["tokens"]))
    shards, rows = shards_and_rows(chosen["place"])
    (out / RANKED_FILE).touch()
    for shard in np.unique(shards).tolist():
        in_shard = shards == shard
        values = read_column(tables[shard] / files[shard], column)[rows[in_shard]]
        draws = tie_draws(documents[shard] / ROWS)[rows[in_shard]]
        write_ranked(out / RANKED_FILE, values, draws, sampled["tokens"][in_shard], sampled["weight"][in_shard])
    return {}


def make_cuts(out: Output, ranked: list[Path], bounds: Bounds, like: list[Path] | None = None) -> Counts:
    """Finds a threshold for each of the bounds' shares, and counts the share of the tokens that the bounds then keep.

    With `like`, the share at the top is that which those documents' tokens make of these.
    """
    files = ranked_files(ranked)
    all_tokens = count_tokens(files)
    shares = bounds.shares
    if like is not None:
        shares = {"top": count_tokens(ranked_files(like)) / all_tokens if all_tokens else 1}
    cuts, sides = {}, {}
    for side, share in shares.items():
        found = find_cut(files, share, from_top=side == "top", keeps_missing=bounds.missing == "keep")
        cuts[side] = found.cut
        threshold = found.cut.value if math.isfinite(found.cut.value) else None
        sides[side] = {"share": share, "threshold": threshold, "ties_kept": found.ties_kept}
    (out / CUTS_FILE).write_text(json.dumps(cuts))
    at_cuts = bounds.at(cuts)
    kept = count_tokens(files, lambda batch: at_cuts.allow(batch["value"], batch["draw"]))
    return {"sides": sides, "tokens_in": round(all_tokens), "tokens_kept": round(kept)}


def ranked_files(entries: Iterable[Path]) -> list[Path]:
    return [entry / RANKED_FILE for entry in entries]


def with_thresholds(all_bounds: Iterable[Bounds], cuts: Iterable[Path]) -> list[Bounds]:
    """The bounds with thresholds in place of their shares. `cuts` has an entry for each of those that have a share."""
    entries = iter(cuts)
    return [bounds.at(_read_cuts(next(entries))) if bounds.shares else bounds for bounds in all_bounds]


def _read_cuts(entry: Path) -> dict[str, Cut]:
    return {side: Cut(*place) for side, place in json.loads((entry / CUTS_FILE).read_bytes()).items()}


RANKED = Stage("ranked", version=1, function=rank_shard, activity="Finding each share's threshold")
RANKED_SAMPLE = replace(RANKED, function=rank_sample)
CUTS = Stage("cuts", version=1, function=make_cuts, activity="Finding each share's threshold")
