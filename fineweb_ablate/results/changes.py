"""Says what has changed since an experiment's results were made: its configuration, its files, or our code.

It runs no plug-in and uses no network, and the results are read the same whatever it finds.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import Any

from data_pipeline import DataError
from data_pipeline.operations import OPERATIONS
from data_pipeline.sources.files import FILE_NAMES, list_files
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.graph.checkpoints import changed_checkpoints
from fineweb_ablate.inputs.digests import file_digests
from fineweb_ablate.library_errors import USER_ERRORS
from fineweb_ablate.results.catalog import InputFiles, Origins
from fineweb_ablate.stages.extract_group import local_digests
from fineweb_ablate.stages.registry import all_stages
from fineweb_ablate.store.keys import key_of, later_defaults
from fineweb_ablate.store.tasks import Task, library_versions

CHANGES_NAMED = 6
# Settings that came after the first catalogs, as (group, key).
LATER_SETTINGS = (
    ("scale", "checkpoints_averaged"),
    ("eval", "choices"),
    ("experiment", "baseline_seeds"),
    ("experiment", "design"),
    ("experiment", "runs"),
    ("experiment", "scales"),
)


def origins_of(experiment: Experiment, tasks: Iterable[Task]) -> Origins:
    """What these tasks are made from, as it is now."""
    tasks = list(tasks)
    store, folder = experiment.config.store, experiment.command_line.folder
    extracted: dict[Path, str] = {}
    for task in tasks:
        if task.stage.name == "extract":
            extracted |= local_digests(task)
    files = []
    listed: set[Path] = set()
    for source in dict.fromkeys(recipe.source for recipe in experiment.recipes.values()):
        if path := local_path(source):
            with suppress(DataError, KeyError):
                source_files = _files_at(path, source.format, folder, store)
                digests = sorted(extracted[file] for file in source_files)
                files.append(InputFiles(path=path, source_format=source.format, digests=digests))
                listed.update(source_files)

    read = dict.fromkeys(file for task in tasks for file in task.files)
    others = [file for file in read if file not in listed and file.is_file()]
    digests_by_file = dict(zip(others, file_digests(others, store), strict=True))
    for recipe in experiment.recipes.values():
        for plugin in (step.call.plugin for step in recipe.steps if step.call and step.call.plugin):
            # The source that the command loaded, which may have been edited since.
            digests_by_file |= plugin.digests
    for file, digest in digests_by_file.items():
        files.append(
            InputFiles(path=str(file.relative_to(folder) if file.is_relative_to(folder) else file), digests=[digest])
        )
    return Origins(
        definition=definition_of(experiment), files=files, **code_versions(task.description for task in tasks)
    )


def local_path(source: SourceConfig) -> str | None:
    """The path of a source that is a file, a folder or a glob on this machine."""
    path = str(source.path).removeprefix("file://")
    return path if source.format in FILE_NAMES and "://" not in path else None


def definition_of(experiment: Experiment) -> dict[str, str]:
    """A key for each part of the configuration that defines work, under the name that the user knows it by."""
    config, scale = experiment.config, experiment.config.scale
    parts: dict[str, Any] = {
        "scale": [scale.model, scale.train, scale.tokenizer, scale.start_from, config.anneal],
        "eval": [config.eval.data, config.eval.tasks, config.eval.extra_tasks, config.eval.limit, config.eval.held_out],
        "experiment.seeds": config.experiment.seeds,
    }
    # Earlier catalogs have no part for a later setting, so there is none while it has its default.
    for group, key in LATER_SETTINGS:
        settings = getattr(config, group)
        if getattr(settings, key) != later_defaults(type(settings))[key]:
            parts[f"{group}.{key}"] = getattr(settings, key)
    for variant in experiment.variants:
        parts[f"variant {variant}"] = [
            [_recipe_definition(experiment, recipe), share]
            for recipe, share in experiment.mixtures.get(variant, {variant: 1.0}).items()
        ]
    return {name: key_of(part) for name, part in parts.items()}


def code_versions(descriptions: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The versions that these tasks' descriptions, or these entries' manifests, were keyed on."""
    stages: dict[str, int] = {}
    operations: dict[str, int] = {}
    libraries: dict[str, str] = {}
    for description in descriptions:
        identity = description["identity"]
        stages[description["stage"]] = description["version"]
        libraries |= identity.get("libraries", {})
        # A plug-in's code is a hash.
        if isinstance(identity.get("code"), int):
            operations[identity["function"]] = identity["code"]
    return {"stage_versions": stages, "operation_versions": operations, "library_versions": libraries}


def change_notes(origins: Origins, now: Experiment | str, folder: Path, store: Path) -> list[str]:
    """`now` is the experiment as its command line composes today, or else the reason why it does not."""
    changes = [
        *_changed_files(origins, folder, store),
        *_changed_checkpoints(origins, folder, store),
        *changed_code(origins),
        *_changed_libraries(origins),
    ]
    if isinstance(now, str):
        changes.insert(0, f"its configuration cannot be read ({now.splitlines()[0].rstrip('.')})")
    elif origins.definition:
        current = definition_of(now)
        names = [
            name for name in {**origins.definition, **current} if origins.definition.get(name) != current.get(name)
        ]
        changes += [f"the configuration of {name} has changed" for name in names]
    if not changes:
        return []
    if len(changes) > CHANGES_NAMED:
        changes[CHANGES_NAMED:] = [f"and {len(changes) - CHANGES_NAMED} more"]
    return [
        f"The inputs or the code have changed since this experiment ran: {'; '.join(changes)}. This shows it as it ran."
    ]


def changed_code(origins: Origins) -> list[str]:
    """The stages and built-in functions whose output this release has changed."""
    current_stages = {(stage.name, stage.version) for stage in all_stages()}
    names = [name for name, version in origins.stage_versions.items() if (name, version) not in current_stages]
    for name, version in origins.operation_versions.items():
        if name not in OPERATIONS or OPERATIONS[name].version != version:
            names.append(name)
    return [f"this release computes {', '.join(names)} differently"] if names else []


def _changed_files(origins: Origins, folder: Path, store: Path) -> Iterator[str]:
    for recorded in origins.files:
        try:
            files = _files_at(recorded.path, recorded.source_format, folder, store)
            if sorted(file_digests(files, store)) != recorded.digests:
                yield f"{recorded.path} has changed"
        except (DataError, OSError):
            yield f"{recorded.path} is gone"


def _changed_checkpoints(origins: Origins, folder: Path, store: Path) -> list[str]:
    if recorded := origins.checkpoints:
        # They cannot be listed once all are deleted.
        with suppress(*USER_ERRORS, OSError):
            names = changed_checkpoints(folder / Path(recorded.path).expanduser(), recorded.weights, store)
            return [f"the checkpoint of {name} is new" for name in names]
    return []


def _changed_libraries(origins: Origins) -> Iterator[str]:
    for name, version in origins.library_versions.items():
        with suppress(PackageNotFoundError):
            if (installed := library_versions(name)[name]) != version:
                yield f"{name} was {version}, and is {installed}"


def _files_at(path: str, source_format: str | None, folder: Path, store: Path) -> list[Path]:
    located = folder / Path(path).expanduser()
    return list_files(str(located), source_format, store).files if source_format else [located]


def _recipe_definition(experiment: Experiment, name: str) -> list[Any]:
    recipe = experiment.recipes[name]
    step_names = [step.name for step in recipe.steps]
    # A sweep's values are not in the configuration's rules, and cannot change without changing the command line.
    rules = [experiment.config.rules.get(step_name) for step_name in step_names]
    return [recipe.source, recipe.extractor, step_names, recipe.pools, rules, [layer.rules for layer in recipe.lineage]]
