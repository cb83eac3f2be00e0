"""Whether each recipe keeps enough tokens, from all of its files or from those that a trial has read."""

from typing import Any

from fineweb_ablate.graph.experiment import Graph


def supply_of(graph: Graph, recipe: str, is_listed: bool) -> dict[str, Any]:
    experiment = graph.experiment
    needed = max(experiment.tokens_from(variant).get(recipe, 0) for variant in experiment.chosen_variants)
    row = dict.fromkeys(("tokens", "enough", "files", "files_read", "files_needed")) | {"tokens_needed": needed}
    if not is_listed:
        return row
    extracts = graph.extracts(recipe)
    row["files"] = len(extracts.tasks)
    # A larger sample of files holds a smaller one, so a trial's tasks can be found again.
    trial = extracts._replace(tasks=[pair for pair in extracts.tasks if graph.is_stored(pair[1])])
    for variant in (graph.variant(recipe), *([graph.variant_on(recipe, trial)] if trial.tasks else [])):
        if supply := next(filter(graph.is_stored, (variant.training_supply, variant.supply)), None):
            counts, read = graph.entry(supply).counts, len(variant.shards)
            found = counts["one_pass"]
            tokens = found * len(extracts.tasks) // read
            files_needed = needed * read // found + 1 if found else None
            return row | {"tokens": tokens, "enough": tokens > needed, "files_read": read, "files_needed": files_needed}
    return row
