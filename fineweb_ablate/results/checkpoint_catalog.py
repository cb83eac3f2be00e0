"""Makes a catalog of another trainer's checkpoints, so that they are read and judged as our own runs are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.checkpoints import OutsideGraph, label_of
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.inputs.digests import file_digests
from fineweb_ablate.inputs.network import NotFetched
from fineweb_ablate.results import notes
from fineweb_ablate.results.catalog import (
    Catalog,
    CheckpointFiles,
    InputFiles,
    Origins,
    OutsideRuns,
    RunEntries,
    TaskOutline,
    Training,
)
from fineweb_ablate.results.cataloguing import Errors, catalog_of, definition_fields, judging_of
from fineweb_ablate.results.changes import code_versions
from fineweb_ablate.results.comparable import Conditions
from fineweb_ablate.results.joined import MATCHED_BY_NAME, Joined, notes_on_join, stored_data
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Task, library_versions, walk

NOT_CHECKED = (
    "Another trainer made these checkpoints. Their models, tokenizers and steps are checked to be alike, and the rest "
    "of their training is not. Nor is it known that they never read the scored text."
)


def current_catalog(graph: Graph, makes_runs: bool = False, tolerated: Errors = (NotFetched,)) -> Catalog:
    """The catalog of the experiment's own runs, or of the checkpoints that take their place."""
    if graph.config.checkpoints:
        return catalog_of_checkpoints(graph, makes_runs)
    return catalog_of(graph, makes_runs, tolerated)


def catalog_of_checkpoints(graph: Graph, makes_runs: bool = False) -> Catalog:
    experiment, config, outside, store = graph.experiment, graph.config, graph.outside, Store(graph.store)
    facts = list(dict.fromkeys(outside.facts.values()))
    is_described = store.has_counts(*facts)
    # Scores count only once it is known whether the models are alike.
    can_be_scored = is_described and store.has_counts(*graph.items.values())
    evals = {run: outside.evals(run, graph.item_entries) if can_be_scored else {} for run in outside.runs}
    tasks = {task.name: task for task in walk([*graph.items.values(), *facts])}
    last_facts = store.counts(outside.facts[next(iter(outside.runs)), outside.steps[-1]]) if is_described else {}
    joined = stored_data(experiment, lambda: experiment)
    private_notes = [*outside.notes, *notes_on_join(experiment, joined, outside.variants)]
    if not config.experiment.baseline and outside.references:
        private_notes.append(f"The baseline is taken to be {outside.baseline}. Name another with baseline=NAME.")
    items = {name: task.name for name, task in graph.items.items()}
    corpus = graph.held_out()
    catalog = Catalog(
        **definition_fields(experiment) | _definition_of_runs(graph, last_facts.get("parameters", 0)),
        makes_runs=makes_runs,
        outside=OutsideRuns(
            model_type=last_facts.get("config", {}).get("model_type"),
            conditions=conditions_of_checkpoints(outside, store) if is_described else {},
            tokens_by_step=_tokens_by_step(outside),
            private_notes=private_notes,
        ),
        items=items,
        held_out_corpus=corpus.name if corpus else None,
        scorer_version=library_versions("lm-eval")["lm-eval"],
        recipes={},
        runs=_run_entries(outside, evals),
        tasks={name: TaskOutline(task.label, [need.name for need in task.needs]) for name, task in tasks.items()},
        other_targets=[task.name for task in facts],
        notes=[NOT_CHECKED, *private_notes, *notes.on_items(config, items, store)],
        origins=_origins(graph, [task for steps in evals.values() for of_step in steps.values() for task in of_step]),
    )
    return _with_recipes(catalog, joined, graph) if joined else catalog


def conditions_of_checkpoints(outside: OutsideGraph, store: Store) -> Conditions:
    """What must be alike in all checkpoints, for the first of each kind."""
    facts = {task: store.counts(task) for task in dict.fromkeys(outside.facts.values())}
    configs = [counts["config"] for counts in facts.values()]
    differing = [
        key for key in configs[0] if any(config.get(key, configs[0][key]) != configs[0][key] for config in configs)
    ]
    kinds: dict[str, tuple[str, dict[str, str]]] = {}
    for (run, step), task in outside.facts.items():
        counts, checkpoint = facts[task], outside.runs[run][step]
        config = counts["config"]
        model = f"{config['model_type']} with {counts['parameters']:,} parameters"
        if details := [f"{key}={config[key]}" for key in differing if key in config and key != "model_type"]:
            model += f" ({', '.join(details)})"
        # A table's own column of either name stays, since it may tell more than the files do.
        given = dict(checkpoint.settings)
        tokenizer = f"one of {counts['vocabulary_size']:,} tokens ({counts['tokenizer'][:8]})"
        conditions = given | {
            "model": ", ".join(filter(None, [given.get("model"), model])),
            "tokenizer": ", ".join(filter(None, [given.get("tokenizer"), tokenizer])),
        }
        if (tokens := outside.runs[run][outside.steps[-1]].tokens) is not None:
            conditions["tokens"] = f"{tokens:,}"
        kinds.setdefault(key_of(conditions), (label_of(run, step), conditions))
    return dict(kinds.values())


def _definition_of_runs(graph: Graph, parameters: int) -> dict[str, Any]:
    """The fields in which the checkpoints take the place of what the configuration defines."""
    experiment, outside = graph.experiment, graph.outside
    return {
        "variants": outside.variants,
        "parts": {},
        "mixtures": [],
        "sweep": {name: swept for name, swept in experiment.sweep.items() if name in outside.variants},
        "scales": [],
        "judging": replace(judging_of(experiment), baseline=outside.baseline),
        "references": outside.references,
        "own_references": {
            name: reference for name, reference in experiment.own_references.items() if reference in outside.variants
        },
        "depends_on_baseline": False,
        "training": Training(
            parameters=parameters,
            steps=outside.steps[-1],
            tokens_per_step=0,
            checkpoint_steps=outside.steps,
            checkpoints_averaged=graph.config.scale.checkpoints_averaged,
        ),
        "published": None,
    }


def _run_entries(outside: OutsideGraph, evals: Mapping[Run, Mapping[int, list[Task]]]) -> list[RunEntries]:
    # That module loads pandas, which `status` does without.
    from fineweb_ablate.verdicts.runs import likely_gaps

    scored = [
        RunEntries(
            variant=run.variant,
            seed=run.seed,
            weights=outside.weights_key(run),
            evals={step: [task.name for task in tasks] for step, tasks in evals[run].items()},
        )
        for run in outside.runs
    ]
    gaps = likely_gaps([*outside.runs, *outside.unfinished])
    reasons = outside.unfinished | {Run(*run): "it has no checkpoint" for run in gaps}
    return scored + [RunEntries(variant=name, seed=seed, stored_otherwise=why) for (name, seed), why in reasons.items()]


def _tokens_by_step(outside: OutsideGraph) -> dict[int, int]:
    """Empty unless the table gives all runs the same, and they rise with the steps."""
    distinct = {tuple(checkpoint.tokens for checkpoint in steps.values()) for steps in outside.runs.values()}
    tokens = [count for count in distinct.pop() if count is not None]
    is_usable = not distinct and tokens == sorted(set(tokens))
    return dict(zip(outside.steps, tokens, strict=False)) if is_usable else {}


def _origins(graph: Graph, evals: list[Task]) -> Origins:
    table, typed = graph.outside.path, str(graph.config.checkpoints)
    files = []
    if table.is_file():
        files.append(InputFiles(path=typed, digests=file_digests([table], graph.store)))
    checkpoints = CheckpointFiles(path=typed, weights=graph.outside.weights_as_listed)
    return Origins(files=files, checkpoints=checkpoints, **code_versions(task.description for task in evals))


def _with_recipes(catalog: Catalog, joined: Joined, graph: Graph) -> Catalog:
    """The catalog with the recipes that its variants stand for. It leaves out all that only our own runs use."""
    data = joined.catalog
    funnels = joined.funnels_of(catalog.variants)
    recipes = {
        name: replace(
            data.recipes[name],
            training_supply=None,
            forecast=None,
            contamination=data.recipes[name].contamination if data.items == catalog.items else None,
        )
        for name in funnels
    }
    return replace(
        catalog,
        recipes=recipes,
        parts={variant: data.parts[variant] for variant in catalog.variants if variant in data.parts},
        mixtures=[name for name in data.mixtures if name in catalog.variants],
        # They say what the funnels' tokens are counted with.
        keyed_settings=catalog.keyed_settings | {"scale": data.keyed_settings["scale"]},
        notes=[MATCHED_BY_NAME, *catalog.notes, *notes.on_data(graph.experiment, funnels)],
    )
