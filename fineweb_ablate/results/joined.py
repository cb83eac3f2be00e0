"""Finds what the store holds of an experiment's data, for runs that another trainer has made on it.

Only the experiment that the command line defines will do. One that merely fits it, as `status` would take, might have
other documents under the same names.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.inputs.network import offline
from fineweb_ablate.library_errors import USER_ERRORS
from fineweb_ablate.results.catalog import Catalog
from fineweb_ablate.results.cataloguing import catalog_of
from fineweb_ablate.results.changes import change_notes
from fineweb_ablate.results.funnel import Funnel, read_funnels
from fineweb_ablate.results.recorded import catalog_for, id_of
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import read_record

OUTSIDE_KEYS = ("scores", "checkpoints")
MATCHED_BY_NAME = (
    "These scores come from another trainer. Its runs are tied to the documents only by their variants' names: "
    "what they read was not checked."
)


class Joined(NamedTuple):
    catalog: Catalog
    # Of the recipes that are built.
    funnels: dict[str, Funnel]
    # What has changed since they were.
    notes: list[str]

    def funnels_of(self, variants: list[str]) -> dict[str, Funnel]:
        """Those of these variants and of what they mix, as far as they are built."""
        names = [*variants, *self.catalog.recipes_of(variants)]
        return {name: self.funnels[name] for name in names if name in self.funnels}


def stored_data(experiment: Experiment, ready_to_run: Callable[[], Experiment]) -> Joined | None:
    """None if no funnel is stored. `ready_to_run` gives the experiment in a form whose keys can be worked out."""
    if not experiment.variants:
        return None
    store = Store(experiment.config.store)
    found = []
    on_its_own = replace(experiment, command_line=experiment.command_line.without(*OUTSIDE_KEYS))
    record = read_record(store.folder, id_of(on_its_own))
    if catalog := record and catalog_for(record, store, needs_results=False):
        # A ladder's smallest scale has every variant's data.
        catalog = catalog.rungs[0]
        changes = change_notes(catalog.origins, on_its_own, experiment.command_line.folder, store.folder)
        found.append(Joined(catalog, read_funnels(catalog.recipes, store), changes))
        if len(found[0].funnels) == len(catalog.recipes) > 0:
            return found[0]
    # Another command line may have built the same documents.
    with suppress(*USER_ERRORS, OSError), offline():
        catalog = catalog_of(Graph(ready_to_run()), tolerated=USER_ERRORS)
        found.append(Joined(catalog, read_funnels(catalog.recipes, store), []))
    return max((joined for joined in found if joined.funnels), key=lambda joined: len(joined.funnels), default=None)


def notes_on_join(experiment: Experiment, joined: Joined | None, variants: list[str]) -> list[str]:
    """What the user must know of how these variants' runs were tied to the experiment's data."""
    if not experiment.variants:
        return []
    if not joined:
        return [
            "The store has none of this experiment's data, so the tokens removed are not known, and no card gets "
            "these verdicts. Give the overrides that `export` or `data` had."
        ]
    notes = list(joined.notes)
    if unbuilt := [name for name in joined.catalog.recipes_of(variants) if name not in joined.funnels]:
        notes.append(f"The store lacks the data of {', '.join(unbuilt)}. `data` builds it.")
    if absent := [name for name in experiment.variants if name not in variants]:
        notes.append(f"These variants of the experiment have no runs here: {', '.join(absent)}.")
    return notes
