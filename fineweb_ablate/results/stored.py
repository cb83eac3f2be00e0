"""An experiment's scores and verdicts, as far as the store holds them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eval.benchmarks import HELD_OUT
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results import notes
from fineweb_ablate.results.catalog import Catalog, RunEntries, StoredExperiment
from fineweb_ablate.results.comparable import check_checkpoints_comparable, check_comparable, conditions_of
from fineweb_ablate.results.damage import notes_on_damage
from fineweb_ablate.results.factorial import judge_factorial
from fineweb_ablate.results.findings import Findings, Overlap, RunResult
from fineweb_ablate.results.forecast import forecast_gains, forecast_notes
from fineweb_ablate.results.funnel import Funnel, read_funnels
from fineweb_ablate.results.held_out_check import notes_on_missed_harm
from fineweb_ablate.results.item_error import item_errors
from fineweb_ablate.results.judge import Verdicts, judge, pairs_of
from fineweb_ablate.results.removed import sample_removed
from fineweb_ablate.results.rule_figures import read_passes
from fineweb_ablate.results.scores import notes_on_corpora, read_run
from fineweb_ablate.results.task_checks import with_checks_of_stored_tasks
from fineweb_ablate.results.token_costs import token_costs
from fineweb_ablate.results.tokenizer import tokenizer_of_catalog
from fineweb_ablate.store.damage import known_damage
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.reader import Store


def collect(experiment: StoredExperiment) -> Findings:
    """Judge the experiment. Every variant is read even if one is chosen, so that narrowing changes no interval."""
    catalog, store, chosen = experiment.catalog, experiment.store, experiment.chosen_variants
    finished: list[RunResult] = []
    unfinished: list[RunEntries] = []
    for entries in experiment.runs_of_all_variants:
        if result := read_run(entries, catalog, store):
            finished.append(result)
        else:
            unfinished.append(entries)
    missing = {entries.run: _why_missing(entries, store) for entries in unfinished}
    _check_there_is_something_to_judge(experiment, finished, unfinished, missing)
    scored = [entries for entries in experiment.runs_of_all_variants if entries.run not in missing]
    if catalog.outside:
        allowed_differences = check_checkpoints_comparable(
            catalog.outside.conditions, catalog.judging.allow_differences
        )
    else:
        allowed_differences = check_comparable(conditions_of(scored, store), catalog.judging.allow_differences)

    only_in_design = catalog.factorial.only_in_design if catalog.factorial else set()
    funnels = read_funnels(
        {name: catalog.recipes[name] for name in catalog.recipes if name not in only_in_design}, store
    )
    verdicts, notes_on_design = _judge(experiment, finished, missing)
    findings = Findings(
        name=catalog.name,
        variants=catalog.variants,
        metric=catalog.judging.metric,
        runs=finished,
        missing=missing,
        verdicts={name: verdict for name, verdict in verdicts.items() if name in chosen},
        axis=catalog.axis,
        training=None if catalog.outside else catalog.training,
        catalog=catalog,
        tokenizer=tokenizer_of_catalog(catalog),
        funnels=funnels,
        passes=read_passes(catalog, [name for name in catalog.variants if name not in only_in_design], store),
        removed=[document for name in chosen if name in funnels for document in sample_removed(name, catalog, store)],
        overlap=_overlaps(catalog, funnels, store),
        items_too_short=_items_too_short(catalog, store),
        sweep=catalog.sweep,
        factorial=catalog.factorial,
        published=catalog.published,
        departures=catalog.departures,
        settings=catalog.settings,
    )
    all_notes = [
        *experiment.notes,
        *notes_on_damage(catalog, store),
        *allowed_differences,
        *notes_on_design,
        *notes.on_verdicts(findings),
        *notes_on_missed_harm(findings),
        *notes_on_corpora(catalog),
        *catalog.notes,
        *notes.on_limits_of_scale(catalog, findings.verdicts),
        *forecast_notes({name: row["forecast"] for name, row in verdicts.items()}, catalog.training.parameters),
    ]
    return with_checks_of_stored_tasks(replace(findings, notes=all_notes), catalog)


def _why_missing(entries: RunEntries, store: Store) -> str:
    for name in filter(None, [entries.train, *entries.all_evals]):
        if not store.has_counts(name) and known_damage(store.entry(name)):
            return f"{name} is damaged"
        failure_file = store.entry(name).failure_file
        if not store.has_counts(name) and failure_file.exists():
            return f"failed: {failure_file.read_text()}"
    if entries.stored_otherwise:
        return entries.stored_otherwise
    if entries.weights:
        return "not scored"
    if not entries.train:
        return "its data is not built"
    return "trained, and not scored" if store.has_counts(entries.train) else "not trained"


def _check_there_is_something_to_judge(
    experiment: StoredExperiment,
    finished: Sequence[RunResult],
    unfinished: Sequence[RunEntries],
    missing: Mapping[Run, str],
) -> None:
    catalog = experiment.catalog
    with_other_settings = [entries for entries in unfinished if entries.stored_otherwise]
    if not finished:
        example = next(
            (f" ({entries.run}: {missing[entries.run]})" for entries in [*with_other_settings, *unfinished]), ""
        )
        raise UserError(
            f"{experiment.store.folder} holds no scored run of {catalog.name} with these settings{example}. "
            "If it has been started, `status` shows how far it is. Otherwise use `run`, or give `report` the overrides "
            "that `run` had."
        )
    has_pairs = any(pairs_of(finished, variant, reference) for variant, reference in catalog.references.items())
    if with_other_settings and catalog.references and not (has_pairs or experiment.narrowed_to or catalog.outside):
        first = with_other_settings[0]
        raise UserError(
            f"Runs that differ in more than their data are not compared: {first.run} is {first.stored_otherwise}."
        )
    if not finished[0].has_score(catalog.judging.metric):
        raise UserError(f"The runs of {catalog.name} were not scored in a way that gives {catalog.judging.metric}.")


def _judge(experiment: StoredExperiment, runs: list[RunResult], missing: dict[Run, str]) -> tuple[Verdicts, list[str]]:
    """The verdicts, and what a reader must know of the design that gave them."""
    catalog, store = experiment.catalog, experiment.store
    references, judged = catalog.references, {result.run.variant for result in runs}
    tokens_removed, too_costly = token_costs(references, catalog, store, catalog.judging.max_tokens_removed, judged)
    verdicts: Verdicts = {}
    notes_on_design: list[str] = []
    if catalog.factorial:
        verdicts, notes_on_design = judge_factorial(experiment, runs, missing, too_costly)
    others = {variant: reference for variant, reference in references.items() if variant not in verdicts}
    verdicts |= _compare(experiment, others, runs, missing, too_costly)
    forecast_entries = {name: recipe.forecast for name, recipe in catalog.recipes.items()}
    forecasts = forecast_gains(forecast_entries, references, store, catalog.parts)
    for variant, verdict in verdicts.items():
        verdict |= {"tokens_removed": tokens_removed.get(variant), "forecast": forecasts.get(variant)}
    return verdicts, notes_on_design


def _compare(
    experiment: StoredExperiment,
    references: Mapping[str, str],
    runs: list[RunResult],
    missing: dict[Run, str],
    too_costly: list[str],
) -> Verdicts:
    """Judge each of these variants by its own runs and its reference's."""
    catalog, store = experiment.catalog, experiment.store
    compared = {*references, *references.values()}
    # Where all were to have the same seeds, a run that is missing takes its partner out, and changes no method.
    pairs_only = len({catalog.seeds_of(variant) for variant in compared}) == 1
    verdicts = judge(
        pairs_only=pairs_only,
        runs=[result for result in runs if result.run.variant in compared],
        missing=missing,
        references=references,
        judging=catalog.judging,
        store=store.folder,
        subjects={variant: _subject(variant, reference, catalog) for variant, reference in references.items()},
        too_costly=too_costly,
        unchanged=[
            variant
            for variant, reference in references.items()
            if _have_same_tokens(variant, reference, experiment.runs_of_all_variants)
        ],
    )
    pairs = {variant: pairs_of(runs, variant, reference, pairs_only) for variant, reference in references.items()}
    errors = item_errors(pairs, catalog, store)
    for variant, verdict in verdicts.items():
        verdict["item_error"] = errors[variant]
        verdict |= _as_given(verdict, catalog.given_verdicts.get(variant))
    return verdicts


def _as_given(verdict: Mapping[str, Any], given: Mapping[str, Any] | None) -> dict[str, Any]:
    """What was said of this same comparison, under settings such as `min_gain` that are no longer known."""
    if (
        not given
        or verdict["delta"] is None
        or (given["against"], given["seeds"]) != (verdict["against"], verdict["seeds"])
    ):
        return {}
    if not math.isclose(given["delta"], verdict["delta"]):
        return {}
    seeds_needed = verdict["seeds_needed"] if given["verdict"] == verdict["verdict"] else None
    return {"verdict": given["verdict"], "low": given["low"], "high": given["high"], "seeds_needed": seeds_needed}


def _subject(variant: str, reference: str, catalog: Catalog) -> str | None:
    """A key of the comparison that is the same for any seeds."""
    if not {variant, reference} <= catalog.data_keys.keys():
        return None
    scale = catalog.keyed_settings["scale"]
    return key_of([sorted([catalog.data_keys[variant], catalog.data_keys[reference]]), scale["model"], scale["train"]])


def _have_same_tokens(variant: str, reference: str, runs: Sequence[RunEntries]) -> bool:
    """Whether both have the same stream, or another trainer's same weights, for every seed at which both have one."""
    fingerprints = {entries.run: key for entries in runs if (key := entries.fingerprint or entries.weights)}
    seeds = [run.seed for run in fingerprints if run.variant == variant and Run(reference, run.seed) in fingerprints]
    return bool(seeds) and all(fingerprints[Run(variant, seed)] == fingerprints[Run(reference, seed)] for seed in seeds)


def _overlaps(catalog: Catalog, funnels: Mapping[str, Funnel], store: Store) -> dict[str, Overlap]:
    tasks = [task for task in catalog.items if task != HELD_OUT]
    overlaps = {}
    for name, funnel in funnels.items():
        summary = catalog.recipes[name].contamination
        if summary and store.has_counts(summary):
            counts = store.counts(summary)
            by_task = zip(tasks, counts["found"], counts["items"], strict=True)
            overlaps[name] = Overlap(
                documents=counts["documents"],
                token_share=counts["tokens"] / (funnel.tokens_kept or 1),
                items_found={task: found / (items or 1) for task, found, items in by_task},
            )
    return overlaps


def _items_too_short(catalog: Catalog, store: Store) -> dict[str, float] | None:
    """All recipes are searched for the same items, so any one tells. An older release did not count them."""
    summaries = [recipe.contamination for recipe in catalog.recipes.values() if store.has_counts(recipe.contamination)]
    if not summaries:
        return {}
    counts = store.counts(str(summaries[0]))
    if "too_short" not in counts:
        return None
    tasks = [task for task in catalog.items if task != HELD_OUT]
    by_task = zip(tasks, counts["too_short"], counts["items"], strict=True)
    return {task: too_short / items for task, too_short, items in by_task if too_short}
