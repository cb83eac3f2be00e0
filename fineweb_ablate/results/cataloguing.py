"""Makes a catalog from an experiment's graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from pydantic_core import to_jsonable_python

from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.descriptions import describe_source, describe_step
from fineweb_ablate.experiment.recipe import Dedup, RandomLike, Recipe
from fineweb_ablate.experiment.runs import BASE, Run
from fineweb_ablate.experiment.scale import ScaleConfig
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.forecast import forecast_tasks
from fineweb_ablate.graph.rewrites import rewrite_tasks
from fineweb_ablate.graph.variant import VariantGraph
from fineweb_ablate.inputs.network import NotFetched
from fineweb_ablate.results import notes
from fineweb_ablate.results.catalog import (
    Catalog,
    Judging,
    RecipeEntries,
    RunEntries,
    ShardEntries,
    TaskOutline,
    Training,
)
from fineweb_ablate.results.changes import origins_of
from fineweb_ablate.results.departures import departures
from fineweb_ablate.results.other_settings import other_settings
from fineweb_ablate.store.keys import as_keyed, key_of
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Task, library_versions, walk

Errors = tuple[type[Exception], ...]


def catalog_of(graph: Graph, makes_runs: bool = False, tolerated: Errors = (NotFetched,)) -> Catalog:
    """The catalog of all of the experiment's variants and seeds, even if the command is narrowed to some.

    A part whose tasks cannot be made, for one of the `tolerated` errors, is left unknown.
    """
    experiment, store = graph.experiment, Store(graph.store)
    not_fetched: dict[str, None] = {}
    targets: list[Task] = []

    @contextmanager
    def if_known() -> Iterator[None]:
        try:
            yield
        except tolerated as error:
            if isinstance(error, NotFetched):
                not_fetched[error.what] = None

    items: dict[str, Task] = {}
    corpus = None
    with if_known():
        items, corpus = graph.items, graph.held_out()
    targets += items.values()

    recipes = {}
    whole_experiment = replace(experiment, narrowed_to=())
    for name in whole_experiment.chosen_recipes if experiment.variants else []:
        with if_known():
            variant = graph.variant(name)
            recipes[name] = recipe_entries(variant, experiment.recipes[name])
            targets += variant.funnel_tasks
            in_funnel = set(recipes[name].funnel)
            training_supply, contamination = variant.training_supply, graph.contamination(name)
            forecast = forecast_tasks(graph, [name]).get(name)
            recipes[name] = replace(
                recipes[name],
                other_targets=[task.name for task in variant.funnel_tasks if task.name not in in_funnel],
                training_supply=training_supply.name,
                contamination=contamination.name if contamination else None,
                forecast=forecast.name if forecast else None,
            )
            targets += filter(None, [training_supply, contamination, forecast])

    all_runs = graph.runs(experiment.variants, every_seed=not experiment.has_foreign_seed)
    runs, data_keys = {}, {}
    for run in [*graph.base_runs, *all_runs] if all_runs else []:
        runs[run] = RunEntries(variant=run.variant, seed=run.seed)
        with if_known():
            runs[run] = _run_entries(graph, run, store)
            targets.append(graph.stream(run))
            if run != BASE and run.variant not in data_keys:
                data_keys[run.variant] = graph.stream(Run(run.variant, 0)).key
    unscored = [run for run in all_runs if runs[run].stream and not runs[run].is_scored(store)]
    for run, settings in other_settings(graph, unscored).items():
        runs[run] = replace(runs[run], stored_otherwise=settings)

    tasks: dict[str, Task] = {}
    for task in walk(targets):
        tasks.setdefault(task.name, task)
    catalog = Catalog(
        **definition_fields(experiment),
        makes_runs=makes_runs,
        lower_rungs=[catalog_of(Graph(rung), makes_runs, tolerated) for rung in experiment.lower_rungs],
        data_keys=data_keys,
        items={name: task.name for name, task in items.items()},
        held_out_corpus=corpus.name if corpus else None,
        scorer_version=library_versions("lm-eval")["lm-eval"],
        recipes=recipes,
        runs=[runs[run] for run in all_runs],
        base_run=runs.get(BASE),
        tasks={name: _outline(task) for name, task in tasks.items()},
        not_fetched=list(not_fetched),
        origins=origins_of(experiment.as_defined, [*tasks.values(), *_one_runs_tasks(graph, runs)]),
    )
    return with_notes(catalog, experiment, store)


def definition_fields(experiment: Experiment) -> dict[str, Any]:
    """Those of a catalog's fields that the configuration alone gives."""
    config, paper = experiment.config, experiment.config.experiment.paper
    published = None
    if paper:
        figures = {name: paper.published.get(name) for name in config.experiment.variants}
        published = {name: (row.score, row.removed) if row else (None, None) for name, row in figures.items()}
    return {
        "name": experiment.name,
        "sweep_id": experiment.sweep_id,
        "sweep_position": experiment.sweep_position,
        "only_seed": config.seed if experiment.has_foreign_seed else None,
        "variants": list(experiment.variants),
        "parts": {variant: experiment.parts(variant) for variant in experiment.variants},
        "mixtures": list(experiment.mixtures),
        "sweep": dict(experiment.sweep),
        "factorial": experiment.factorial,
        "scales": list(config.experiment.scales or ()),
        "ends_ladder": experiment.ends_ladder,
        "judging": judging_of(experiment),
        "references": dict(experiment.references),
        "own_references": dict(experiment.own_references),
        "depends_on_baseline": experiment.depends_on_baseline,
        "training": training_of(config.scale),
        "counted_tasks": list(config.eval.tasks),
        "published": published,
        "settings": to_jsonable_python(config),
        "keyed_settings": as_keyed({"scale": config.scale, "eval": config.eval, "anneal": config.anneal}),
    }


def with_notes(catalog: Catalog, experiment: Experiment, store: Store) -> Catalog:
    """The catalog with what a reader must know about its set-up, as far as the store shows that yet."""
    about_items = notes.on_items(experiment.config, catalog.items, store)
    about_training = notes.on_training(experiment, catalog.recipes, catalog.held_out_corpus, store)
    return replace(catalog, notes=about_training + about_items, departures=departures(experiment, about_items))


def judging_of(experiment: Experiment) -> Judging:
    return Judging(**{key.name: getattr(experiment.config.experiment, key.name) for key in fields(Judging)})


def training_of(scale: ScaleConfig) -> Training:
    return Training(
        parameters=scale.model.parameters,
        steps=scale.train.steps,
        tokens_per_step=scale.tokens_at(1),
        checkpoint_steps=scale.train.checkpoint_steps,
        checkpoints_averaged=scale.checkpoints_averaged,
    )


def recipe_entries(variant: VariantGraph, recipe: Recipe) -> RecipeEntries:
    """The entries of a recipe's documents, without those that only training needs."""
    shards = [
        ShardEntries(
            name=shard.name,
            documents=[segment.documents.name for segment in shard.segments],
            masks=[segment.mask.name for segment in shard.segments],
        )
        for shard in variant.shards
    ]
    kept = [
        task.key for shard in variant.shards for task in (shard.texts, variant.with_copies(shard, shard.final_mask))
    ]
    return RecipeEntries(
        shards=shards,
        rules_by_segment=[[check.name for check in segment.checks] for segment in variant.shards[0].segments],
        supply=variant.supply.name,
        decontaminations={step.name: index.name for step, index in variant.steps.decontaminations.items()},
        rewrites={rule: [task.name for task in tasks] for rule, tasks in rewrite_tasks(variant.shards).items()},
        share_sampled=variant.share_sampled,
        notes_on_files=list(variant.notes_on_files),
        documents_key=key_of(kept),
        figures={
            rule: {counted: [task.name for task in tasks] for counted, tasks in of_rule.items()}
            for rule, of_rule in variant.figures.items()
        },
        step_definitions={step.name: describe_step(step) for step in recipe.steps},
        source=describe_source(recipe),
        **recipe_fields(recipe),
    )


def recipe_fields(recipe: Recipe) -> dict[str, Any]:
    """Those of RecipeEntries' fields that the configuration alone gives."""
    deduplications = sorted(repr(step) for step in recipe.steps if isinstance(step, Dedup))
    return {
        "deduplication_key": key_of(deduplications) if deduplications else None,
        "step_names": [step.name for step in recipe.steps],
        "random_steps": [step.name for step in recipe.steps if isinstance(step, RandomLike)],
        "extractor": recipe.extractor,
    }


def _run_entries(graph: Graph, run: Run, store: Store) -> RunEntries:
    stream = graph.stream(run)
    entries = RunEntries(
        variant=run.variant,
        seed=run.seed,
        stream=stream.name,
        job_keys={stage: graph.run_key(run, stage) for stage in ("train", "eval")},
    )
    if not graph.has_stream(run):
        return entries
    can_be_scored = run != BASE and store.has_counts(*graph.items.values())
    evals = graph.evals(run) if can_be_scored else {}
    return replace(
        entries,
        fingerprint=store.counts(stream)["fingerprint"],
        train=graph.train(run).name,
        evals={step: [task.name for task in tasks] for step, tasks in evals.items()},
    )


def _one_runs_tasks(graph: Graph, runs: dict[Run, RunEntries]) -> list[Task]:
    """All runs have the same starting point and the same code, so one stands for them."""
    run = next((run for run, entries in runs.items() if entries.evals), None)
    return list(walk(graph.all_evals(run))) if run else []


def _outline(task: Task) -> TaskOutline:
    return TaskOutline(task.label, list(dict.fromkeys(need.name for need in task.needs)))
