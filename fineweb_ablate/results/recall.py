"""Finds the stored experiment that `report`, `dashboard`, `status`, `cancel` or `load` is asked about.

1. A command line that defines a recorded experiment means that one.
2. Otherwise it means the latest experiment whose command line holds all of it. So no arguments mean the latest of all.
3. Failing that, the experiment is worked out from its inputs, which finds any runs that other experiments have made.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from fineweb_ablate.config.compose import compose, outline
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.outside import CHECKPOINTS_SUFFIX
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.inputs.network import offline
from fineweb_ablate.library_errors import USER_ERRORS
from fineweb_ablate.results.catalog import Catalog, Judging, StoredExperiment
from fineweb_ablate.results.catalog_files import read_latest, save_catalog
from fineweb_ablate.results.cataloguing import catalog_of, judging_of
from fineweb_ablate.results.changes import change_notes
from fineweb_ablate.results.checkpoint_catalog import current_catalog
from fineweb_ablate.results.migration import outline_of
from fineweb_ablate.results.recorded import catalog_for, id_of
from fineweb_ablate.results.rungs import reached_rung
from fineweb_ablate.store.command_line import BASELINE_KEYS, JUDGING_KEYS, CommandLine
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import (
    SEARCH_SUFFIX,
    Record,
    experiment_id,
    read_record,
    read_records,
)
from fineweb_ablate.text import unknown


class Typed(NamedTuple):
    """A command line, as far as it can be composed without any input."""

    line: CommandLine
    command_keys: Sequence[str]
    # If its configuration files are gone or broken, one experiment with no variants that has the other settings.
    experiments: list[Experiment]
    problem: UserError | None

    @property
    def config(self) -> Config:
        return self.experiments[0].config


def read_typed(line: CommandLine, command_keys: Sequence[str]) -> Typed:
    try:
        return Typed(line, command_keys, outline(line, command_keys), None)
    except UserError as problem:
        settings = line.only("workdir", "json", "offline", "seed", *command_keys, *JUDGING_KEYS).without(*BASELINE_KEYS)
        try:
            experiments = outline(replace(settings, config_dir=None, multirun=False), command_keys)
        except UserError:
            raise problem from None
        # With no experiment named, `baseline=` is about the one that is recalled.
        is_only_baseline = not line.without(*command_keys).defining and line.value_of(*BASELINE_KEYS) is not None
        return Typed(line, command_keys, experiments, None if is_only_baseline else problem)


def recall(typed: Typed, needs_results: bool) -> list[StoredExperiment]:
    """The experiments that the command line means. A sweep may have several."""
    store = Store(typed.config.store)
    is_named = bool(typed.experiments[0].variants)
    if is_named:
        if needs_results:
            _catalogue_others_runs(typed)
        recorded = [_as_typed(experiment, needs_results) for experiment in typed.experiments]
        if all(recorded):
            return list(filter(None, recorded))

    fitting = _latest_that_fits(typed, store, needs_results)
    given = _defining(typed)
    is_equal = bool(fitting) and fitting[0][0].command_line.defining == given
    if typed.problem and not is_equal and (needs_results or not fitting):
        raise typed.problem
    # A report on an experiment that is named must not turn into one with other settings. It may leave out a sweep.
    is_sweep_left_out = bool(fitting) and fitting[0][0].command_line.multirun and not typed.line.multirun
    is_recorded_in_part = is_named and any(read_record(store.folder, id_of(one)) for one in typed.experiments)
    if not fitting or is_recorded_in_part or (is_named and needs_results and not is_sweep_left_out):
        try:
            return _from_inputs(typed, needs_results)
        except USER_ERRORS:
            # The same line, typed in another folder or with the workdir moved.
            if not is_equal:
                raise
    notes = [f"This is about the latest experiment that fits: {fitting[0][0].command_line}"]
    if needs_results and not given:
        notes += _notes_on_a_later_one(fitting[0][0], store, among=read_records(store.folder))
    return [_with_typed_overrides(_with_changes(record, catalog, store, *notes), typed) for record, catalog in fitting]


def recall_by_name(workdir: Path, wanted: str | None) -> StoredExperiment:
    """The latest experiment with results, or the latest of that name or id. Without results, the latest of all."""
    store = Store(workdir.expanduser().absolute() / "store")
    records = [
        record
        for record in read_records(store.folder)
        if record.has_variants or record.name.endswith(CHECKPOINTS_SUFFIX)
    ]
    if not records:
        raise UserError(f"{workdir} holds no experiment. Give the folder that `run` had as workdir.")
    if wanted is not None:
        names = {name for record in records for name in (record.name, record.id)}
        if wanted not in names:
            raise UserError(unknown("experiment", wanted, names))
        records = [record for record in records if wanted in (record.name, record.id)]
    for needs_results in (True, False):
        for record in records:
            if catalog := catalog_for(record, store, needs_results):
                notes = _notes_on_a_later_one(record, store, among=records) if needs_results else []
                return _with_changes(record, catalog, store, *notes)
    raise UserError(f"{workdir} holds only a search that has not finished. Give its `select` command again.")


def stored_as_it_is_now(experiment: Experiment) -> StoredExperiment:
    """What the store holds of the experiment, with its keys worked out from its inputs."""
    return as_stored(experiment, catalog_of(Graph(experiment)))


def as_stored(experiment: Experiment, catalog: Catalog, notes: Sequence[str] = ()) -> StoredExperiment:
    """The catalog, narrowed as the experiment is."""
    config = experiment.config
    return StoredExperiment(
        store=Store(config.store),
        record_id=id_of(experiment),
        catalog=catalog,
        narrowed_to=experiment.narrowed_to,
        typed_variant=config.only_variant if experiment.narrowed_to else None,
        seed=config.seed,
        notes=notes,
    )


def _as_typed(experiment: Experiment, needs_results: bool) -> StoredExperiment | None:
    """The experiment's own record, judged as the command line and its files now say."""
    store = Store(experiment.config.store)
    record = read_record(store.folder, id_of(experiment))
    catalog = record and catalog_for(record, store, needs_results)
    if not catalog or not set(experiment.narrowed_to) <= set(catalog.rungs[0].variants):
        return None
    judging = judging_of(experiment)
    if judging.baseline != catalog.judging.baseline and not _can_take_baseline(catalog, judging.baseline):
        return None
    catalog = _judged(catalog, judging)
    # A variant that has left the file, or whose reference is new in it, is compared as it was.
    references = {
        variant: reference
        for variant, reference in experiment.references.items()
        if variant in catalog.references and reference in catalog.variants
    }
    catalog = replace(catalog, references=catalog.references | references)
    notes = change_notes(catalog.origins, experiment, experiment.command_line.folder, store.folder)
    return as_stored(experiment, catalog, notes)


def _catalogue_others_runs(typed: Typed) -> None:
    """Add the runs that a catalog lacks and other experiments have made, if its inputs are still there to find them."""
    store = Store(typed.config.store)
    for position, outlined in enumerate(typed.experiments):
        stored = _as_typed(outlined, needs_results=True)
        if not stored or stored.notes or stored.catalog.outside:
            continue
        if all(entries.evals for entries in stored.catalog.runs) and not stored.catalog.scales_to_come:
            continue
        with suppress(*USER_ERRORS, OSError), offline():
            experiment, _ = compose(typed.line, typed.command_keys)[0][position]
            catalog = catalog_of(Graph(_as_far_as_stored(experiment)), makes_runs=True)
            if _scored_at_each_scale(catalog, store) > _scored_at_each_scale(stored.catalog, store):
                save_catalog(store, stored.record_id, catalog)


def _from_inputs(typed: Typed, needs_results: bool) -> list[StoredExperiment]:
    if not typed.config.checkpoints and not typed.experiments[0].variants:
        what = "experiment with results" if needs_results else "experiment"
        workdir = typed.config.workdir.absolute()
        raise UserError(f"{workdir} holds no {what} that fits. Choose experiment=NAME, or the workdir= that `run` had.")
    composed, _ = compose(typed.line, typed.command_keys)
    return [
        _as_typed(outlined, needs_results)
        or as_stored(experiment, current_catalog(Graph(_as_far_as_stored(experiment))))
        for outlined, (experiment, _) in zip(typed.experiments, composed, strict=True)
    ]


def _as_far_as_stored(experiment: Experiment) -> Experiment:
    """A ladder at the scale that the store's runs have brought it to, whichever experiment made them."""
    is_ladder = experiment.config.experiment.scales and not experiment.config.checkpoints
    return reached_rung(replace(experiment, narrowed_to=())) if is_ladder else experiment


def _scored_at_each_scale(catalog: Catalog, store: Store) -> set[tuple[int, Run]]:
    return {(position, run) for position, rung in enumerate(catalog.rungs) for run in rung.scored_runs(store)}


def _defining(typed: Typed) -> set[str]:
    if not typed.problem:
        return typed.experiments[0].command_line.defining
    return typed.line.without(*typed.command_keys).defining


def _latest_that_fits(typed: Typed, store: Store, needs_results: bool) -> list[tuple[Record, Catalog]]:
    """The experiments of the latest command line that holds all of the typed one. An equal line goes first."""
    given = _defining(typed)
    baseline = typed.line.value_of(*BASELINE_KEYS)

    def distance(record: Record) -> tuple[bool, bool]:
        line = record.command_line
        return line.defining != given, bool(given) and line.value_of(*BASELINE_KEYS) != baseline

    records = sorted(read_records(store.folder), key=distance)
    for record in records:
        if given <= record.command_line.defining and (catalog := catalog_for(record, store, needs_results)):
            is_search = record.id.endswith(SEARCH_SUFFIX)
            siblings = [] if is_search else [other for other in records if _is_sibling(record, other)]
            found = [(other, catalog_for(other, store, needs_results)) for other in siblings]
            pairs = [(record, catalog), *((other, known) for other, known in found if known)]
            return sorted(pairs, key=lambda pair: pair[1].sweep_position)
    return []


def _notes_on_a_later_one(reported: Record, store: Store, among: Sequence[Record]) -> list[str]:
    """So that earlier verdicts are not taken for those of an experiment whose jobs still wait, or have failed.

    `among` has the records that the user may have meant, the latest first.
    """
    for record in among:
        if record.last_used <= reported.last_used:
            break
        is_another = experiment_id(record.id) != experiment_id(reported.id) and not _is_sibling(reported, record)
        if is_another and (catalog := read_latest(store, record.id)) and catalog.makes_runs:
            return [f"A later experiment has no results yet, and `status` shows why: {record.command_line}"]
    return []


def _is_sibling(record: Record, other: Record) -> bool:
    """Whether both are experiments of one sweep."""

    def sweep_of(line: CommandLine) -> tuple[object, ...]:
        return line.folder, line.config_dir, line.defining, line.value_of(*BASELINE_KEYS)

    is_same_sweep = record.command_line.multirun and sweep_of(record.command_line) == sweep_of(other.command_line)
    return is_same_sweep and other.id != record.id and not other.id.endswith(SEARCH_SUFFIX)


def _with_changes(record: Record, catalog: Catalog, store: Store, *notes: str) -> StoredExperiment:
    origins = catalog.origins
    if record.id.endswith(SEARCH_SUFFIX):
        origins = replace(origins, definition={})
    changes = change_notes(origins, outline_of(record, store), record.line_in(store.folder).folder, store.folder)
    return StoredExperiment(store, record.id, catalog, seed=catalog.only_seed, notes=[*notes, *changes])


def _with_typed_overrides(experiment: StoredExperiment, typed: Typed) -> StoredExperiment:
    """A recalled experiment keeps its settings, except for those that judge and are typed again, and for `seed`."""
    catalog = experiment.catalog
    changed = {
        key.name: getattr(typed.config.experiment, key.name)
        for key in fields(Judging)
        if key.name != "baseline" and typed.line.value_of(f"experiment.{key.name}") is not None
    }
    baseline = typed.line.value_of(*BASELINE_KEYS)
    if baseline not in (None, catalog.judging.baseline) and baseline != _origin_of_baseline(catalog):
        if not _can_take_baseline(catalog, baseline):
            raise UserError(f"The runs of {catalog.name} cannot be judged with that baseline. {_baselines(catalog)}")
        changed["baseline"] = baseline
    if changed:
        catalog = _judged(catalog, replace(catalog.judging, **changed))
    seed = experiment.seed if typed.config.seed is None else typed.config.seed
    return replace(experiment, catalog=catalog, seed=seed)


def _origin_of_baseline(catalog: Catalog) -> str | None:
    """In a sweep, `baseline=base` stands for its first swept value."""
    swept = catalog.sweep.get(str(catalog.judging.baseline))
    return swept.origin if swept else None


def _can_take_baseline(catalog: Catalog, baseline: str | None) -> bool:
    return baseline in catalog.variants and not catalog.depends_on_baseline


def _baselines(catalog: Catalog) -> str:
    if catalog.depends_on_baseline:
        return f"They were built on {catalog.judging.baseline}."
    return f"Its variants are {', '.join(catalog.variants)}."


def _judged(catalog: Catalog, judging: Judging) -> Catalog:
    """The catalog under other settings that judge."""
    references, baseline = catalog.references, judging.baseline
    if baseline and baseline != catalog.judging.baseline:
        others = [variant for variant in catalog.variants if variant != baseline]
        references = {variant: catalog.own_references.get(variant, baseline) for variant in others}
    settings = dict(catalog.settings)
    if settings:
        judged_with = {key.name: getattr(judging, key.name) for key in fields(Judging)}
        settings["experiment"] = (
            settings["experiment"] | judged_with | {"allow_differences": list(judging.allow_differences)}
        )
    return replace(catalog, judging=judging, references=references, settings=settings, given_verdicts={})
