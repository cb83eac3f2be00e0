"""A few of the documents that a variant removes, to read."""

import numpy as np

from data_pipeline.edits.pii import mask_pii
from data_pipeline.masks import KEPT, read_kept
from data_pipeline.tables import hash_ids, read_column, read_rows
from fineweb_ablate.results.catalog import Catalog, ShardEntries
from fineweb_ablate.results.findings import Removed
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.reader import Store

DOCUMENTS_SHOWN = 4
FILES_READ = 4
CHARACTERS_SHOWN = 400


def sample_removed(variant: str, catalog: Catalog, store: Store) -> list[Removed]:
    """Documents that the variant drops. If its reference starts from the same ones, only those that it keeps."""
    recipe, reference = catalog.recipes[variant], catalog.recipes.get(catalog.references.get(variant, ""))
    reference_masks = {shard.documents[-1]: shard.masks[-1] for shard in reference.shards} if reference else {}
    removed: list[Removed] = []
    for shard in recipe.shards[:FILES_READ]:
        if len(removed) < DOCUMENTS_SHOWN:
            for position, url, text in _dropped_in(shard, reference_masks.get(shard.documents[-1]), store):
                removed.append(Removed(variant, recipe.rules_by_segment[-1][position], url, excerpt(text)))
    return removed[:DOCUMENTS_SHOWN]


def excerpt(text: str) -> str:
    """The start of a document. Pages get passed around, so addresses are masked even where the recipe leaves them."""
    masked = mask_pii(text[: 2 * CHARACTERS_SHOWN]).text
    return masked if len(masked) <= CHARACTERS_SHOWN else f"{masked[:CHARACTERS_SHOWN]}..."


def _dropped_in(shard: ShardEntries, reference_mask: str | None, store: Store) -> list[tuple[int, str | None, str]]:
    """For a seeded few: the position of the rule that dropped it, its URL and its text."""
    needed = filter(None, [shard.documents[-1], shard.masks[-1], reference_mask])
    if not all(map(store.is_sound, needed)):
        return []
    documents = store.file(shard.documents[-1], ROWS)
    dropped_by = read_column(store.file(shard.masks[-1], ROWS), "dropped_by")
    is_candidate = dropped_by != KEPT
    if reference_mask:
        is_candidate &= read_kept(store.file(reference_mask, ROWS))
    candidates = np.flatnonzero(is_candidate)
    rows = sorted(candidates[np.argsort(hash_ids(documents)[candidates])[:DOCUMENTS_SHOWN]].tolist())
    urls, texts = read_rows(documents, "url", rows), read_rows(documents, "text", rows)
    return [(int(dropped_by[row]), urls[row], texts[row]) for row in rows]
