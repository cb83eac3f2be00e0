"""The jobs of a multirun that differ only in data and seed are one experiment, and get one report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fineweb_ablate.config.binding import Binding
from fineweb_ablate.config.overrides import overridden_rules
from fineweb_ablate.config.validation import validate
from fineweb_ablate.config.variants import resolve_experiment
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment, SweptVariant, short_key
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.text import unknown

NARROWING = ("only_variant", "seed")


class SweepPoint(NamedTuple):
    overrides: list[str]
    values: dict[str, Any]

    @property
    def given(self) -> dict[str, str]:
        pairs = (override.partition("=") for override in self.overrides)
        return {key.lstrip("+"): value.strip("'\"") for key, _, value in pairs}

    @property
    def setting(self) -> str:
        """All that runs must share to be compared."""
        apart = dict.fromkeys((*NARROWING, "rules", "source"))
        return key_of(self.values | apart | {"experiment": self.values["experiment"] | {"variants": None}})


def merge(
    jobs: Sequence[SweepPoint], files: Mapping[str, Path], binding: Binding
) -> tuple[Experiment, list[Experiment]]:
    """The whole, and each job's part of it."""
    own = [_resolve(job, jobs, files, binding) for job in jobs]
    swept = [key for key in jobs[0].given if key not in NARROWING and len({job.given[key] for job in jobs}) > 1]
    points = _points(own, [{key: job.given[key] for key in swept} for job in jobs])
    names = [{origin: _name(point) for origin, point in job.items()} for job in points]
    variants = list(dict.fromkeys(new[name] for job, new in zip(own, names, strict=True) for name in job.variants))
    selections = [[new[name] for name in job.narrowed_to or job.variants] for job, new in zip(own, names, strict=True)]

    first, wanted = own[0], jobs[0].values["experiment"]["baseline"]
    baseline = first.config.experiment.baseline
    if variants and (baseline or len(variants) > 1):
        baseline = names[0][baseline or first.variants[0]] if wanted is None or str(wanted) == baseline else wanted
        if baseline not in variants:
            raise UserError(unknown("baseline", str(baseline), variants))
    recipes, mixtures = dict[str, Recipe](), dict[str, dict[str, float]]()
    references, offsets = dict[str, str](), dict[str, int]()
    own_references: dict[str, str] = {}
    # A variant that several jobs share takes its reference from the baseline's job.
    for job, new in sorted(zip(own, names, strict=True), key=lambda pair: baseline in pair[1].values()):
        recipes |= {new[name]: recipe for name, recipe in job.recipes.items()}
        mixtures |= {new[name]: {new[n]: w for n, w in shares.items()} for name, shares in job.mixtures.items()}
        references |= {new[name]: new[reference] for name, reference in job.references.items()}
        own_references |= {new[name]: new[reference] for name, reference in job.own_references.items()}
        offsets |= {new[name]: offset for name, offset in job.seed_offsets.items()}

    sweep = {_name(point): point for job in points for point in job.values() if point.values}
    changing = {key for point in sweep.values() for key in point.values}
    notes = [note for job in own for note in job.notes]
    notes += [f"Sweeping {key} changes no variant." for key in swept if key not in changing]
    selected = dict.fromkeys(name for selection in selections for name in selection)
    settings = replace(
        first.config.experiment, baseline=baseline, paper=None if sweep else first.config.experiment.paper
    )
    seed = first.config.seed if len({job.config.seed for job in own}) == 1 else None
    whole = Experiment(
        replace(first.config, experiment=settings, seed=seed),
        "sweep" if len(jobs) > 1 and len(variants) > 1 and not settings.name else first.name,
        variants,
        {name: recipes[name] for name in dict.fromkeys([*variants, *recipes]) if name in recipes},
        mixtures,
        {name: references.get(name, str(baseline)) for name in variants if baseline and name != baseline},
        list(dict.fromkeys(notes)),
        offsets,
        list(selected) if first.narrowed_to and jobs[0].values["experiment"]["variants"] else [],
        {name: sweep[name] for name in variants if name in sweep},
        own_references=own_references,
    )
    # A baseline that is not swept has no job of its own.
    unclaimed = [name for name in whole.narrowed_to or variants if name not in selected]
    return whole, [
        replace(whole, narrowed_to=[*selection, *unclaimed], config=replace(whole.config, seed=job.config.seed))
        for job, selection in zip(own, selections, strict=True)
    ]


def _resolve(job: SweepPoint, jobs: Sequence[SweepPoint], files: Mapping[str, Path], binding: Binding) -> Experiment:
    """Swept seeds become the experiment's. With no experiment, so do the variants and the baseline that are named."""
    settings = dict(job.values["experiment"])
    seeds, named = (list(dict.fromkeys(own.values[key] for own in jobs)) for key in ("seed", "only_variant"))
    if len(seeds) > 1:
        settings["seeds"] = seeds
    known = list(map(str, settings["variants"] or filter(None, named)))
    if job.values["rule"] and not known:
        known = ["raw"]
    if settings["candidates"]:
        return _with_candidates(job, settings, known, files, binding)
    if (wanted := settings["baseline"]) is not None and str(wanted) not in known:
        # It may be one swept value of a variant.
        origins = (name for name in known if re.match(rf"{re.escape(name)} \S+=", str(wanted)))
        settings["baseline"] = max(origins, key=len, default=wanted)
    if known and not settings["variants"]:
        settings["baseline"] = settings["baseline"] or (known[0] if len(known) > 1 else None)
        settings["variants"] = dict.fromkeys(filter(None, [settings["baseline"], *known]))
    config = validate(Config, job.values | {"experiment": settings}).annealed()
    experiment = resolve_experiment(config, files, overridden_rules(job.overrides), binding)
    return replace(experiment, name=known[0]) if known and not settings["name"] else experiment


def _with_candidates(
    job: SweepPoint, settings: dict[str, Any], known: list[str], files: Mapping[str, Path], binding: Binding
) -> Experiment:
    """Each is a rule or a rule set, and makes a variant that adds it to the baseline."""
    if not (baseline := settings["baseline"] or next(iter(known), None)) or not isinstance(
        settings["candidates"], list
    ):
        raise UserError("candidates is a list of rules to add to a baseline, as in baseline=base candidates=[c4,pii].")
    added = {f"with_{name}": {"extends": baseline, "steps": [name]} for name in settings["candidates"]}
    # With no experiment, `variant` names the baseline.
    only = job.values["only_variant"] if settings["variants"] or settings["baseline"] else None
    settings |= {"baseline": baseline, "variants": (settings["variants"] or {baseline: None}) | added}
    config = validate(Config, job.values | {"experiment": settings, "only_variant": only}).annealed()
    return resolve_experiment(config, files, overridden_rules(job.overrides), binding)


def _points(experiments: Sequence[Experiment], values: Sequence[dict[str, str]]) -> list[dict[str, SweptVariant]]:
    """For each job, its variants and their ingredients, each with those of the job's swept values that change it."""
    definitions = [{name: _definition(job, name) for name in (*job.recipes, *job.mixtures)} for job in experiments]

    def changes(key: str, name: str) -> bool:
        by_other_values: dict[str, set[str]] = {}
        for job, own in zip(definitions, values, strict=True):
            if name in job:
                by_other_values.setdefault(repr(own | {key: ""}), set()).add(job[name])
        return any(len(found) > 1 for found in by_other_values.values())

    keys = {name: [key for key in values[0] if changes(key, name)] for name in set().union(*definitions)}
    return [
        {name: SweptVariant(name, {key: own[key] for key in keys[name]}) for name in job}
        for job, own in zip(definitions, values, strict=True)
    ]


def _definition(experiment: Experiment, name: str) -> str:
    shares = experiment.mixtures.get(name, {name: 1.0})
    return repr([[(experiment.recipes[n], share) for n, share in shares.items()], experiment.seed_offsets.get(name, 0)])


def _name(point: SweptVariant) -> str:
    return " ".join([point.origin, *(f"{short_key(key)}={value}" for key, value in point.values.items())])
