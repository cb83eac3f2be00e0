"""Finds a recipe's entries by following manifests, for a record that has no catalog."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from fineweb_ablate.experiment.plugins import PLUGIN_COLUMN
from fineweb_ablate.experiment.recipe import Filter, Recipe, Repeat, Step
from fineweb_ablate.results.catalog import RecipeEntries, ShardEntries
from fineweb_ablate.results.cataloguing import recipe_fields
from fineweb_ablate.store.entries import MANIFEST, stored_manifests
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import Record

# What a key is the hash of.
DESCRIPTION = ("stage", "version", "settings", "identity", "inputs")


class RecordedEntries:
    """A record's entries, with their manifests.

    A label has several entries if a later command did not finish. The oldest are of the last one that did.
    """

    def __init__(self, record: Record, store: Store) -> None:
        self.record = record
        self.store = store
        self._manifests: dict[str, Mapping[str, Any]] = {}
        self.labels: dict[str, str] = {}
        for label, names in record.entries.items():
            for name in sorted(names):
                self.labels.setdefault(name, label)

    def manifest(self, name: str) -> Mapping[str, Any]:
        """Empty for an entry that is not stored."""
        if name not in self._manifests:
            self._manifests[name] = self.store.entry(name).manifest() or {}
        return self._manifests[name]

    def oldest_first(self, names: Iterable[str]) -> list[str]:
        """Those that are not stored come last."""

        def time_made(name: str) -> float:
            return self.store.file(name, MANIFEST).stat().st_mtime if self.manifest(name) else float("inf")

        return sorted(sorted(names), key=time_made)

    def first(self, label: str) -> str | None:
        return next(iter(self.oldest_first(self.record.entries.get(label, ()))), None)

    def inputs_of(self, name: str) -> list[str]:
        inputs = self.manifest(name).get("inputs", {}).values()
        return list(dict.fromkeys(need for value in inputs for need in ([value] if isinstance(value, str) else value)))

    @cached_property
    def supplies(self) -> Mapping[str, Mapping[str, Any]]:
        """All of the store's, since a later `data` may have taken the one that the runs read out of the record."""
        return stored_manifests(self.store.folder, "supply")


@dataclass
class TracedRecipe:
    entries: RecipeEntries
    # Of its input files, and of each plug-in's file.
    file_digests: list[str] = field(default_factory=list)
    plugin_digests: dict[str, str] = field(default_factory=dict)


def trace_recipe(name: str, recipe: Recipe | None, recorded: RecordedEntries) -> TracedRecipe:
    """The entries behind the recipe's runs. `recipe` gives the rules' names, if it still fits those entries."""
    supply, training_supply = _supplies(name, recorded)
    traced = TracedRecipe(RecipeEntries(shards=[], rules_by_segment=[], supply=supply, training_supply=training_supply))
    try:
        _trace_shards(name, recipe, traced, recorded)
    except KeyError:
        # Some of its entries were never made, or were deleted. It has no funnel, and its runs are judged all the same.
        return TracedRecipe(traced.entries)
    return traced


def _supplies(name: str, recorded: RecordedEntries) -> tuple[str, str | None]:
    """The recipe's supply and its supply for training: those that its first stream was drawn from, if it has one."""
    stream_label = re.compile(rf"stream {re.escape(name)} seed \S+( after \w+)?")
    streams = [
        entry for label, names in recorded.record.entries.items() if stream_label.fullmatch(label) for entry in names
    ]
    supply = str(recorded.first(f"supply {name}"))
    stream = next((recorded.manifest(entry) for entry in recorded.oldest_first(streams)), None)
    if not stream:
        return supply, recorded.first(f"supply {name} for training")

    def supply_of(masks: list[str]) -> str | None:
        wanted = {"masks": masks, "shards": stream["inputs"]["shards"]}
        return next((entry for entry, manifest in recorded.supplies.items() if manifest["inputs"] == wanted), None)

    training_masks = stream["inputs"]["masks"]
    return supply_of([_recipes_mask(mask, recorded) for mask in training_masks]) or supply, supply_of(training_masks)


def _recipes_mask(training_mask: str, recorded: RecordedEntries) -> str:
    """Training's mask is the recipe's, perhaps less the held-out text, perhaps with the copies of a rehydration."""
    manifest = recorded.manifest(training_mask)
    if manifest.get("stage") == "copies":
        return _recipes_mask(manifest["inputs"]["mask"], recorded)
    checks = manifest.get("settings", {}).get("checks")
    return manifest["inputs"]["tables"][0] if checks and checks[0][1] == "dropped_by" else training_mask


def _trace_shards(name: str, recipe: Recipe | None, traced: TracedRecipe, recorded: RecordedEntries) -> None:
    supply_inputs = recorded.manifest(traced.entries.supply)["inputs"]
    shards = [_shard(mask, recorded) for mask in supply_inputs["masks"]]
    traced.file_digests = [recorded.manifest(shard.extract)["identity"].get("file", "") for shard in shards]

    masks = [recorded.manifest(mask) for mask in shards[0].masks]
    steps_by_segment = _steps_by_segment(recipe) if recipe else []
    rules_by_segment, decontaminations = [], {}
    if _fit(steps_by_segment, masks):
        for steps, mask in zip(steps_by_segment, masks, strict=True):
            rules_by_segment.append([step.name for step in steps])
            for step, table in zip(steps, map(recorded.manifest, mask["inputs"]["tables"]), strict=True):
                if step.call and ":" in step.call.name and "code" in table.get("identity", {}):
                    traced.plugin_digests[step.call.name.rpartition(":")[0]] = table["identity"]["code"]
                if table.get("stage") == "shared":
                    decontaminations[step.name] = table["inputs"]["index"]
    else:
        rules_by_segment = _names_from_signals(masks, recorded)

    summaries = recorded.record.entries.get(f"contamination {name}", ())
    fitting = [
        entry
        for entry in summaries
        if recorded.manifest(entry).get("inputs", {}).get("masks") == supply_inputs["masks"]
    ]
    traced.entries = replace(
        traced.entries,
        shards=shards,
        rules_by_segment=rules_by_segment,
        contamination=next(iter(recorded.oldest_first(fitting)), None),
        decontaminations=decontaminations,
        documents_key=_documents_key(traced.entries, recorded),
        **(recipe_fields(recipe) if recipe else {}),
    )


def _shard(final_mask: str, recorded: RecordedEntries) -> ShardEntries:
    masks, documents = [final_mask], [recorded.manifest(final_mask)["inputs"]["documents"]]
    while documents[0].startswith("pool/"):
        masks.insert(0, recorded.manifest(documents[0])["inputs"]["mask"])
        documents.insert(0, recorded.manifest(masks[0])["inputs"]["documents"])
    label = recorded.labels.get(documents[0], documents[0])
    name = re.sub(r"^extract | with (trafilatura|resiliparse|math|whole_page)$", "", label)
    return ShardEntries(name=name, documents=documents, masks=masks)


def _steps_by_segment(recipe: Recipe) -> list[list[Step]]:
    ends = [0, *recipe.pools, len(recipe.steps)]
    return [[step for step in recipe.steps[start:end] if not isinstance(step, Repeat)] for start, end in pairwise(ends)]


def _fit(steps_by_segment: list[list[Step]], masks: list[Mapping[str, Any]]) -> bool:
    """Whether the steps can be those that made the masks."""
    checks_by_segment = [mask["settings"]["checks"] for mask in masks]
    if list(map(len, steps_by_segment)) != list(map(len, checks_by_segment)):
        return False
    return all(
        not isinstance(step, Filter) or step.column == column
        for steps, checks in zip(steps_by_segment, checks_by_segment, strict=True)
        for step, (_, column, _) in zip(steps, checks, strict=True)
    )


def _names_from_signals(masks: list[Mapping[str, Any]], recorded: RecordedEntries) -> list[list[str]]:
    """A distinct name for each check: its signal's, or its function's where that says more."""
    taken: set[str] = set()
    rules_by_segment: list[list[str]] = []
    for mask in masks:
        rules_by_segment.append([])
        for table, (_, column, _) in zip(mask["inputs"]["tables"], mask["settings"]["checks"], strict=True):
            function = recorded.manifest(table).get("identity", {}).get("function")
            name = function if function and column in (PLUGIN_COLUMN, "characters") else column
            while name in taken:
                name += " again"
            taken.add(name)
            rules_by_segment[-1].append(name)
    return rules_by_segment


def _documents_key(entries: RecipeEntries, recorded: RecordedEntries) -> str:
    """As `cataloguing.recipe_entries` works it out: of each shard's texts and its mask, with any copies."""
    inputs = recorded.manifest(entries.supply)["inputs"]
    training_masks = recorded.manifest(entries.training_supply or entries.supply)["inputs"]["masks"]
    keys = []
    for tokens, mask, training_mask in zip(inputs["shards"], inputs["masks"], training_masks, strict=True):
        keys.append(recorded.manifest(tokens)["inputs"]["texts"].partition("/")[2])
        if training_mask.startswith("copies/"):
            copies = {part: recorded.manifest(training_mask)[part] for part in DESCRIPTION}
            keys.append(key_of(copies | {"inputs": copies["inputs"] | {"mask": mask}}))
        else:
            keys.append(mask.partition("/")[2])
    return key_of(keys)
