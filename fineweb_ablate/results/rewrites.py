"""What a recipe's rewrites did, read from the counts in the store.

For each rule that rewrites, the JSON of `data` and `report` has:

    model                        Who wrote the text
    documents                    Those that reached the rule
    rewritten, dropped           Those that now hold model-written text, and those that it dropped
    pieces                       One reply each
    cut_off, empty, refused      The replies with each fault
    outcomes                     For each fault, what was done: drop, skip, original or keep
    rejection                    The server's message about one request that it rejected, or null
"""

from collections.abc import Iterator, Mapping
from typing import Any

from data_pipeline.rewriting import FAULTS
from fineweb_ablate.results.catalog import RecipeEntries
from fineweb_ablate.store.reader import Store
from fineweb_ablate.text import BEFORE_QUOTATION, counted

SUMMED = ("documents", "rewritten", "dropped", "pieces", *FAULTS)
OUTCOME_WORDS = {
    "drop": "the document is dropped",
    "skip": "the piece is left out",
    "original": "the piece stays as it was",
    "keep": "kept as far as it came",
}


def read_rewrites(recipe: RecipeEntries, store: Store) -> dict[str, dict[str, Any]]:
    """The counts of each of the recipe's rewrites, over all shards."""
    rewrites = {}
    for rule, entries in recipe.rewrites.items():
        by_shard = [store.counts(entry) for entry in entries]
        totals = {name: sum(counts[name] for counts in by_shard) for name in SUMMED}
        rewrites[rule] = {"model": by_shard[0]["model"], **totals, "outcomes": by_shard[0]["outcomes"]}
        rewrites[rule]["rejection"] = next(filter(None, (counts["rejection"] for counts in by_shard)), None)
    return rewrites


def on_rewrites(by_recipe: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> list[str]:
    """That text is model-written, and what became of the faulty replies. It takes each recipe's `read_rewrites`."""
    return [_note(name, rule, counts) for name, rewrites in by_recipe.items() for rule, counts in rewrites.items()]


def on_rejections(by_recipe: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> list[str]:
    """Why a server gave no reply, and how to ask again."""
    notes = (
        f"Some requests of {rule} got no reply. To send them again, raise rules.{rule}.args.attempt by one."
        f"{BEFORE_QUOTATION}{counts['rejection']}"
        for rewrites in by_recipe.values()
        for rule, counts in rewrites.items()
        if counts["rejection"]
    )
    return list(dict.fromkeys(notes))


def _note(recipe: str, rule: str, counts: Mapping[str, Any]) -> str:
    return (
        f"The text of {recipe} is model-written: {counts['model']} rewrote {counts['rewritten']:,} of the "
        f"{counted(counts['documents'], 'document')} that reached {rule}. "
        f"Of {counted(counts['pieces'], 'reply', 'replies')}, {', '.join(_faults(counts))}."
    )


def _faults(counts: Mapping[str, Any]) -> Iterator[str]:
    for fault in FAULTS:
        text = f"{counts[fault]:,} {'was' if counts[fault] == 1 else 'were'} {fault.replace('_', ' ')}"
        yield f"{text} ({OUTCOME_WORDS[counts['outcomes'][fault]]})" if counts[fault] else text
