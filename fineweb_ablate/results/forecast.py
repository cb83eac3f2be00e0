"""Reads forecast gains from the store, and says what a reader must know about them."""

from collections.abc import Mapping, Sequence

import numpy as np

from data_pipeline.forecast import Target, gain
from eval.benchmarks import HELD_OUT
from fineweb_ablate.stages.forecast import FEWEST_TEXTS, TARGET
from fineweb_ablate.stages.formats import VALUES_FILE
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Counts

# With no minus before a zero.
FORECAST_FORMAT = "+z.4f"
# `scale=tiny` is far below this, and `scale=20m` above it.
FEW_PARAMETERS = 5_000_000

# For each variant, the recipes that a run reads, and how many tokens of each.
Parts = Mapping[str, Sequence[tuple[str, int]]]


def forecast_gains(
    entries_by_recipe: Mapping[str, str | None], references: Mapping[str, str], store: Store, parts: Parts | None = None
) -> dict[str, float | None]:
    """For each variant of `references`, its forecast gain over its reference in bits per byte. Positive is better.

    It is None where either has no stored forecast. Without `parts`, each variant is taken to be the recipe of its name.
    """

    def score(variant: str) -> float | None:
        tokens_by_entry: dict[str | None, int] = {}
        for recipe, tokens in (parts or {}).get(variant, [(variant, 1)]):
            entry = entries_by_recipe.get(recipe)
            tokens_by_entry[entry] = tokens_by_entry.get(entry, 0) + tokens
        return _score_of_blend(tokens_by_entry, store)

    return {variant: gain(score(reference), score(variant)) for variant, reference in references.items()}


def _score_of_blend(tokens_by_entry: Mapping[str | None, int], store: Store) -> float | None:
    if not store.has_counts(*tokens_by_entry):
        return None
    entries = list(map(str, tokens_by_entry))
    counts = [store.counts(entry) for entry in entries]
    if len(entries) == 1:
        return counts[0]["bits_per_byte"]

    target = f"{TARGET.name}/{counts[0]['target']}"
    has_empty_part = any(part["bits_per_byte"] is None for part in counts)
    if has_empty_part or not all(store.is_sound(entry, VALUES_FILE) for entry in [target, *entries]):
        return None
    frequencies = [np.load(store.file(entry, VALUES_FILE)) for entry in entries]
    blend = np.average(frequencies, axis=0, weights=list(tokens_by_entry.values()))
    return Target(np.load(store.file(target, VALUES_FILE))).bits_per_byte(blend)


def forecast_notes(gains: Mapping[str, float | None], parameters: int) -> list[str]:
    """For a report with these forecast gains, on models of that many parameters."""
    notes = []
    if any(value is not None for value in gains.values()):
        notes.append(
            "A forecast is the gain in bits per byte of a unigram model, on text that is not scored. It comes from "
            "token counts alone, and is never a verdict."
        )
    if parameters < FEW_PARAMETERS:
        notes.append(
            f"A model of {parameters:,} parameters measures little besides vocabulary: it mostly learns how common "
            "each token is."
        )
    return notes


def describe_target(counts: Counts) -> str:
    """A stored target's text in a few words, such as "1,370 unscored items of arc_easy, piqa"."""
    texts = {source: count for source, count in counts["texts"].items() if count}
    if HELD_OUT in texts:
        return f"{texts[HELD_OUT]:,} unscored held-out passages"
    source = ", ".join(texts) if len(texts) <= 3 else f"{len(texts)} benchmark tasks"
    return f"{sum(texts.values()):,} unscored items of {source}"


def note_on_too_little_text(counts: Counts) -> str:
    what = "held-out passages" if HELD_OUT in counts["texts"] else "benchmark items"
    return (
        f"There is no forecast: it needs {FEWEST_TEXTS} {what} that are not scored, and eval.limit leaves "
        f"{sum(counts['texts'].values())}."
    )
