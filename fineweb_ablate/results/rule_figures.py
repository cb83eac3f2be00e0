"""What rules count besides the documents that they drop: a share's threshold, missing values, and bands' sizes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise

from fineweb_ablate.results.catalog import Catalog, RecipeEntries
from fineweb_ablate.stages.figure_names import BANDS, MISSING, SHARE
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Counts

# Whole documents cannot meet a share exactly. A note tells of one that is further off than this.
SHARE_MISSED_BY = 0.01


@dataclass(frozen=True)
class Share:
    """What one `top` or `bottom` came to."""

    rule: str
    # "top" or "bottom".
    side: str
    # Of the tokens that reach the rule.
    share: float
    # The lowest value that a top keeps, or the highest that a bottom does. None if it keeps all values, or none.
    threshold: float | None
    # Of the tokens of the documents with just that value, the share that is kept.
    ties_kept: float
    # Those that reach the rule, and those that it keeps with all of its bounds.
    tokens_in: int
    tokens_kept: int

    @property
    def share_kept(self) -> float:
        return self.tokens_kept / (self.tokens_in or 1)


@dataclass(frozen=True)
class MissingValues:
    rule: str
    column: str
    # Those that reach the rule; those of them that have no value that it can read; and those of these that it drops.
    documents: int
    missing: int
    dropped: int
    # The id of one that has no value.
    example: str | None
    # The labels that the rule lists, and that no document has.
    absent_labels: tuple[str, ...]


@dataclass(frozen=True)
class Band:
    """Those of a recipe's documents that an upsampling repeats alike."""

    rule: str
    # In words, such as "2 to 3" or "top 5% (from 3.1)".
    band: str
    copies: int
    # Without the copies.
    documents: int
    tokens: int
    # Of one pass over the recipe, with the copies and a separator after each.
    share_sampled: float


@dataclass(frozen=True)
class Passes(Band):
    # The variant itself, or one that it mixes.
    recipe: str
    # How often one run reads a document of the band, on average.
    passes: float


def read_shares(recipe: RecipeEntries, store: Store) -> list[Share]:
    return [
        Share(rule, side, **found, tokens_in=counts["tokens_in"], tokens_kept=counts["tokens_kept"])
        for rule, _, (counts,) in _stored(recipe, SHARE, store)
        for side, found in counts["sides"].items()
    ]


def read_missing_values(recipe: RecipeEntries, store: Store) -> list[MissingValues]:
    return [
        MissingValues(
            rule,
            column,
            **{name: sum(counts[name] for counts in parts) for name in ("documents", "missing", "dropped")},
            example=next((counts["example"] for counts in parts if counts["missing"]), None),
            absent_labels=tuple(sorted(set.intersection(*(set(counts["absent_labels"]) for counts in parts)))),
        )
        for rule, column, parts in _stored(recipe, MISSING, store)
    ]


def read_bands(recipe: RecipeEntries, store: Store) -> list[Band]:
    """Those that the rule names, and if they have documents, the one before them and that of the missing values."""
    bands = []
    for rule, _, (counts,) in _stored(recipe, BANDS, store):
        all_copies = [1, *counts["copies"], 1]
        sizes = list(zip(all_copies, counts["documents"], counts["tokens"], strict=True))
        one_pass = sum(copies * (tokens + documents) for copies, documents, tokens in sizes) or 1
        for number, (name, (copies, documents, tokens)) in enumerate(zip(_band_names(counts), sizes, strict=True)):
            if documents or 0 < number < len(sizes) - 1:
                bands.append(Band(rule, name, copies, documents, tokens, copies * (tokens + documents) / one_pass))
    return bands


def read_passes(catalog: Catalog, variants: Iterable[str], store: Store) -> dict[str, list[Passes]]:
    """For each of these variants that reads an upsampled recipe, how often a run reads each band."""
    passes: dict[str, list[Passes]] = {}
    for variant in variants:
        for name in catalog.recipes_of([variant]):
            recipe = catalog.recipes.get(name)
            bands = read_bands(recipe, store) if recipe else []
            if not (recipe and bands):
                continue
            tokens_read = sum(tokens for part, tokens in catalog.parts[variant] if part == name)
            if recipe.training_supply and store.has_counts(recipe.training_supply):
                # This is without the documents that hold held-out text.
                one_pass = store.counts(recipe.training_supply)["one_pass"]
            else:
                one_pass = sum(band.copies * (band.tokens + band.documents) for band in bands)
            passes.setdefault(variant, []).extend(
                Passes(**asdict(band), recipe=name, passes=band.copies * tokens_read / (one_pass or 1))
                for band in bands
            )
    return passes


def notes_on_missing_values(by_variant: Mapping[str, Iterable[MissingValues]]) -> list[str]:
    """One note for each count, however many variants have it."""
    variants_by_count: dict[MissingValues, list[str]] = {}
    for variant, counts in by_variant.items():
        for count in counts:
            if count.missing or count.absent_labels:
                variants_by_count.setdefault(count, []).append(variant)
    notes = []
    for count, variants in variants_by_count.items():
        if count.absent_labels:
            notes.append(
                f"In {', '.join(variants)}, the rule {count.rule} lists labels that no document has in the column "
                f"{count.column}: {', '.join(count.absent_labels)}. Are they misspelt?"
            )
        if not count.missing:
            continue
        fate = {0: "keeps them", count.missing: "drops them"}.get(count.dropped, f"drops {count.dropped:,} of them")
        have = "has" if count.missing == 1 else "have"
        notes.append(
            f"In {', '.join(variants)}, {count.missing:,} of the {count.documents:,} documents that reach the rule "
            f"{count.rule} {have} no usable value in the column {count.column}, and it {fate}."
        )
    return notes


def notes_on_shares(by_variant: Mapping[str, list[Share]]) -> list[str]:
    """About the rules that keep another share than they name. One with two sides does so by design."""
    notes = []
    for variant, shares in by_variant.items():
        for share in shares:
            has_one_side = sum(other.rule == share.rule for other in shares) == 1
            if has_one_side and share.tokens_in and abs(share.share_kept - share.share) > SHARE_MISSED_BY:
                notes.append(
                    f"In {variant}, the rule {share.rule} keeps {share.share_kept:.1%} of the tokens, and not "
                    f"{share.share:.1%}. Long documents, missing values or a second bound can cause that."
                )
    return notes


def notes_for_a_card(recipes: Mapping[str, RecipeEntries], store: Store) -> list[str]:
    """What an export's reader cannot tell from its recipes: each share's threshold, and the missing values."""
    notes = [
        f"In {name}, {share.side}={share.share:.4g} of {share.rule} came to the threshold {share.threshold:.6g}."
        for name, recipe in recipes.items()
        for share in read_shares(recipe, store)
        if share.threshold is not None
    ]
    return notes + notes_on_missing_values(
        {name: read_missing_values(recipe, store) for name, recipe in recipes.items()}
    )


def _stored(recipe: RecipeEntries, kind: str, store: Store) -> Iterator[tuple[str, str, list[Counts]]]:
    """The stored figures of one kind, in order: each one's rule, the rest of its name, and its entries' counts."""
    for rule in recipe.step_names:
        for counted, entries in recipe.figures.get(rule, {}).items():
            if counted.startswith(kind) and store.has_counts(*entries):
                yield rule, counted.removeprefix(kind), [store.counts(entry) for entry in entries]


def _band_names(counts: Counts) -> list[str]:
    thresholds = counts["thresholds"]
    if not counts["shares"][0]:
        between = [f"{start:.10g} to below {end:.10g}" for start, end in pairwise(thresholds)]
        return [f"below {thresholds[0]:.10g}", *between, f"from {thresholds[-1]:.10g}", "no value"]
    (side,) = counts["shares"][0]
    per_cents = [f"{100 * shares[side]:.10g}%" for shares in counts["shares"]]
    names = []
    for per_cent, narrower, threshold in zip(per_cents, [*per_cents[1:], None], thresholds, strict=True):
        name = f"{side} {narrower} to {per_cent}" if narrower else f"{side} {per_cent}"
        names.append(name if threshold is None else f"{name} ({'from' if side == 'top' else 'up to'} {threshold:.6g})")
    return ["the rest", *names, "no value"]
