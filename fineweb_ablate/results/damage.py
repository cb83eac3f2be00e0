"""What a report must say about damage among its experiment's entries. It hashes no file."""

from fineweb_ablate.results.catalog import Catalog
from fineweb_ablate.store.damage import describe_suspects, known_damage, marked_entries, suspect_runs
from fineweb_ablate.store.reader import Store


def notes_on_damage(catalog: Catalog, store: Store) -> list[str]:
    """On the entries that are marked, on those whose counts a report reads, and on runs that are in doubt."""
    entry_names = catalog.entry_names
    marked = marked_entries(store.folder)
    counted = [name for run in catalog.runs for name in (run.train, *run.all_evals)]
    counted += [name for recipe in catalog.recipes.values() for name in (*recipe.funnel, recipe.contamination)]
    in_question = [
        *(entry.name for entry in marked if entry.name in entry_names),
        *(name for name in dict.fromkeys(counted) if name and not store.has_counts(name)),
    ]
    descriptions = (known_damage(store.entry(name)) for name in dict.fromkeys(in_question))
    notes = [f"{description} Nothing here is read from a damaged file." for description in descriptions if description]

    for stream in marked:
        suspects = suspect_runs(stream)
        runs = [f"{entries.run} ({entries.train})" for entries in catalog.runs if entries.train in suspects]
        if runs:
            notes.append(f"{stream.name} was found damaged. {describe_suspects(runs)}")
    return notes
