"""Searches for weights on real training runs. All that it has done is in the store, so a second command replays it.

ingredients -> their supply -> a run on each of many mixtures -> a fit -> its best weights against the natural ones
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fineweb_ablate.commands.destinations import checked_yaml_file
from fineweb_ablate.commands.mix.ingredients import named_ingredients, split_ingredients
from fineweb_ablate.commands.mix.room import Room
from fineweb_ablate.commands.mix.trials import Weights, data_trial, mixture_trial, recipe_name
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.registry import COMMANDS
from fineweb_ablate.commands.searching import (
    FIRST_CONFIRMING_SEED,
    FIRST_SEARCH_SEED,
    Execute,
    train_and_score,
    until_submitted,
)
from fineweb_ablate.commands.select.supply import DATA_FOR_TRAINING
from fineweb_ablate.config.portable import as_variant, as_yaml, source_settings
from fineweb_ablate.console import console
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.evidence import as_evidence
from fineweb_ablate.results.findings import RunResult
from fineweb_ablate.store.user_files import write_user_file
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.verdicts.mixture import FEWEST_MIXTURES, MixtureModel

DEFAULT_OUT = "conf/variant/mixed.yaml"
# Of the `evidence` in that file.
FORMAT_VERSION = 1
RUNS_PER_INGREDIENT = 4
FEWEST_DEFAULT_RUNS = 24
# A large input's supply is estimated, and a weight at its limit must not find it short.
SHARE_OF_AN_ESTIMATE = 0.98
# A weight with this share of its limit is taken to be held back by it.
NEARLY = 0.95
NATURAL = "natural"
PROPOSED = "proposed"
ON_ANNEALING = (
    "These weights were found and confirmed for a decay from one base model. Those for a whole training may differ: "
    "anneal=false searches for them."
)


def mix(experiment: Experiment, execute: Execute) -> Outcome:
    return until_submitted(partial(_search_and_confirm, experiment), execute)


def _search_and_confirm(experiment: Experiment, execute: Execute) -> Outcome:
    config = experiment.config
    if config.seed is not None:
        raise UserError("mix chooses its own seeds, so it takes no seed=.")
    out = checked_yaml_file(config, DEFAULT_OUT, "mix writes a variant")
    recipes, notes = split_ingredients(experiment, execute) if config.mix.by else named_ingredients(experiment)
    for name, recipe in recipes.items():
        if any(ancestor.file == out.stem for ancestor in recipe.lineage):
            raise UserError(f"The ingredient {name} extends {out}, so that cannot be replaced. Choose another out=.")
    room = Room(_supplies(experiment, recipes, execute), config)

    tried = _mixtures_to_try(room, config)
    console.print(f"Training {len(tried)} runs on mixtures of {len(room.limits)} ingredients")
    # All mixtures are tried under one seed, so that they start from the same model. Confirming takes others.
    results = train_and_score(mixture_trial(experiment, recipes, tried, [FIRST_SEARCH_SEED]), execute)
    metric = config.experiment.metric
    model = MixtureModel(
        list(room.limits),
        weights=np.array([room.as_row(tried[result.run.variant]) for result in results]),
        scores=np.array([result.score(metric) for result in results]),
        higher_is_better=METRICS[metric].sign > 0,
    )
    proposed = room.trainable(np.array(list(model.best(room.limits).values())))

    seeds = range(FIRST_CONFIRMING_SEED, FIRST_CONFIRMING_SEED + config.mix.confirm_seeds)
    compared = {NATURAL: room.natural, PROPOSED: proposed}
    confirmation = execute(COMMANDS["run"], mixture_trial(experiment, recipes, compared, seeds))
    assert confirmation.experiment
    verdict = confirmation.json["verdicts"][PROPOSED]
    evidence = {
        "format": FORMAT_VERSION,
        **as_evidence(verdict, confirmation.experiment.catalog),
        "for_tokens": room.tokens,
        "max_epochs": room.most_epochs,
    }
    file = write_user_file(out, variant_file(proposed, recipes, evidence, config), config.store)

    ingredients = _ingredient_rows(room, proposed)
    fit = _fit_summary(model, room, proposed, metric)
    summary = {
        "metric": metric,
        "weights": proposed,
        "ingredients": ingredients,
        "tokens": room.tokens,
        "trials": [_trial_row(result, room, tried[result.run.variant], metric) for result in results],
        "fit": fit,
        "runs": len(results) + len(compared) * len(seeds),
        "confirmation": verdict,
        "scores": confirmation.json["scores"],
        "report": confirmation.json["report"],
        "out": str(file),
    }
    verb = "confirm" if verdict["verdict"] == "keep" else "do NOT confirm"
    display = [
        f"Weights for a training of {room.tokens:,} tokens:",
        render(_table(ingredients)),
        f"The fit to {len(results)} mixtures has a held-out error of {model.held_out_error:.4f} and a Spearman "
        f"correlation of {model.held_out_spearman:.2f}. Their scores' standard deviation is {model.spread:.4f}. "
        f"It expects a gain of {fit['expected_gain']:+.4f}, which the search flatters.",
        *confirmation.display,
        f"{len(seeds)} fresh seeds {verb} these weights. Wrote them to {file}",
    ]
    notes += [*_notes_on_supply(room, ingredients), *model.warnings]
    if config.anneal.enabled:
        notes.append(ON_ANNEALING)
    return Outcome(json=summary, display=display, notes=[*experiment.notes, *notes, *confirmation.notes])


def variant_file(weights: Weights, recipes: Mapping[str, Recipe], evidence: dict[str, Any], config: Config) -> str:
    """The YAML of a mixture that needs neither its experiment nor its command line, apart from the source."""
    ingredients = {}
    for name in weights:
        ingredients[name] = as_variant(recipes[name], config)
        if recipes[name].source != config.source:
            ingredients[name]["source"] = source_settings(recipes[name].source)
    return as_yaml({"mix": weights, "ingredients": ingredients, "evidence": evidence})


def _supplies(experiment: Experiment, recipes: Mapping[str, Recipe], execute: Execute) -> dict[str, int]:
    """The tokens that training can read of each ingredient in one pass."""
    trial = data_trial(experiment, {recipe_name(name): recipe for name, recipe in recipes.items()})
    variants = execute(DATA_FOR_TRAINING, trial).json["variants"]
    supplies = {name: variants[recipe_name(name)] for name in recipes}
    return {
        name: int(supply["tokens_for_training"] * (SHARE_OF_AN_ESTIMATE if supply["is_estimate"] else 1))
        for name, supply in supplies.items()
    }


def _mixtures_to_try(room: Room, config: Config) -> dict[str, Weights]:
    natural, *others = room.mixtures(
        config.mix.runs or max(FEWEST_DEFAULT_RUNS, RUNS_PER_INGREDIENT * len(room.limits))
    )
    if 1 + len(others) < FEWEST_MIXTURES:
        raise UserError("The supply leaves too few different mixtures. Add input files, or raise mix.max_epochs.")
    return {NATURAL: natural} | {f"mixture {number}": weights for number, weights in enumerate(others, 1)}


def _trial_row(result: RunResult, room: Room, weights: Weights, metric: str) -> dict[str, Any]:
    """One run, as `fit_mixture` takes it."""
    shares = {f"w_{name}": share for name, share in zip(room.limits, room.as_row(weights).tolist(), strict=True)}
    return {"variant": result.run.variant, **shares, metric: result.score(metric), **result.corpus_scores()}


def _fit_summary(model: MixtureModel, room: Room, proposed: Weights, metric: str) -> dict[str, Any]:
    def predicted(weights: Weights) -> float:
        return float(model.predict({f"w_{name}": weights.get(name, 0) for name in room.limits})[0])

    return {
        "held_out_error": model.held_out_error,
        "held_out_spearman": model.held_out_spearman,
        "spread": model.spread,
        "regressions": model.regressions,
        "expected_gain": METRICS[metric].sign * (predicted(proposed) - predicted(room.natural)),
    }


def _ingredient_rows(room: Room, proposed: Weights) -> list[dict[str, Any]]:
    natural = room.natural
    return [
        {
            "ingredient": name,
            "tokens": supply,
            "natural": natural.get(name, 0.0),
            "limit": room.limits[name],
            "proposed": proposed.get(name, 0.0),
            "epochs": proposed.get(name, 0.0) * room.tokens / supply,
        }
        for name, supply in room.supplies.items()
    ]


def _table(ingredients: list[dict[str, Any]]) -> Table:
    shares = [Column(title, ".1%") for title in ("natural", "limit", "proposed")]
    columns = [Column("ingredient"), Column("tokens", ","), *shares, Column("epochs", ".2f")]
    return Table(columns, [[row[column.title] for column in columns] for row in ingredients])


def _notes_on_supply(room: Room, ingredients: list[dict[str, Any]]) -> list[str]:
    notes = []
    if room.too_small:
        notes.append(f"These have too few tokens to be given a weight, and are left out: {', '.join(room.too_small)}.")
    if at_limit := [row["ingredient"] for row in ingredients if NEARLY * row["limit"] <= row["proposed"] < NEARLY]:
        notes.append(f"The supply limits the weight of {', '.join(at_limit)}. More of it might do better.")
    if any(row["epochs"] >= 1 for row in ingredients):
        note = f"At {room.tokens:,} tokens these weights repeat data, which needs experiment.allow_repeats=true."
        if room.tokens > room.tokens_of_a_run:
            note += " The search's runs were shorter, so they did not measure what those repeats cost."
        notes.append(note)
    return notes
