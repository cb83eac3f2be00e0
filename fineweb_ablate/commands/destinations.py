"""Checks, before any work, that what a command writes touches none of its inputs, nor what another point writes.

A command that takes `out` names a function in the registry, which gives the `Destination` for one experiment.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from data_pipeline.sources.files import FILE_NAMES, has_name_of
from eval.benchmarks import STOCK_PREFIX
from fineweb_ablate.commands.places import Place, glob_reaches, is_glob, place_of, places_behind_links
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Decontaminate, Recipe, columns_of
from fineweb_ablate.experiment.rewrite import Rewrite
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.store.user_files import check_replaceable
from fineweb_ablate.text import public


class Input(NamedTuple):
    # What it is to the user, such as "source.path".
    role: str
    # A file, a folder, a glob or a URL.
    location: str
    # For a source: of its folder, only the files of this format are read.
    source_format: str | None = None


class Destination(NamedTuple):
    location: str
    is_folder: bool
    inputs: Sequence[Input] = ()


def check_destinations(command: str, destinations: Sequence[Destination]) -> None:
    """`destinations` has one for each experiment of the command line."""
    for first, second in combinations(destinations, 2):
        first_place, second_place = place_of(first.location), place_of(second.location)
        if first_place.is_within(second_place) or second_place.is_within(first_place):
            raise UserError(
                f"Several points of this sweep would write to {_shown(first.location)}, and only the last would "
                "remain. Give each its own by putting the swept keys into out, in single quotes: "
                "'out=NAME_${rules.words.min}', or 'out=${only_variant}' for the variant's name."
            )
    # One point's result must not become another's input either.
    inputs = dict.fromkeys(read for destination in destinations for read in destination.inputs)
    for destination in destinations:
        for read in inputs:
            if relation := _relation(destination, read):
                raise UserError(
                    f"out ({_shown(destination.location)}) {relation} {read.role} ({_shown(read.location)}), so "
                    f"{command} would change its own input. Choose another out=."
                )


def file_named_by_out(experiment: Experiment) -> Destination:
    """For a command that writes one configuration file, and has a default for it."""
    return Destination(experiment.config.out or "the default file", is_folder=False)


def checked_yaml_file(config: Config, default: str, purpose: str) -> Path:
    """The configuration file that such a command will write, once it is clear that it may. For before the slow work."""
    out = Path(config.out or default)
    if not out.name.endswith(".yaml"):
        raise UserError(f"{purpose}: give out={Path(default).with_stem('NAME')}.")
    check_replaceable(out, config.store)
    return out


def inputs_of(recipes: Iterable[Recipe], config: Config) -> list[Input]:
    """The store, and all that it takes to build these recipes."""
    inputs = [Input("the workdir's store", str(config.store))]
    for recipe in recipes:
        inputs += _source_inputs(recipe)
        inputs += _step_inputs(recipe, config)
    return inputs


def evaluation_inputs(config: Config) -> list[Input]:
    """The user's own files and folders that models are trained from or scored on."""
    return [
        *(read for corpus in config.eval.held_out_sources for read in if_local("eval.held_out", corpus)),
        *if_local("eval.data", None if config.eval.data in ("hub", "packaged") else config.eval.data),
        *if_local("scale.tokenizer", config.scale.tokenizer),
        *if_local("scale.start_from", config.scale.start_from),
        *_benchmark_files(config.eval.all_tasks),
    ]


def if_local(role: str, name: str | Path | None) -> list[Input]:
    """The input, if the name is of a file or a folder, and not of something packaged or on the hub."""
    return [Input(role, str(name))] if name and Path(name).expanduser().exists() else []


def _source_inputs(recipe: Recipe) -> Iterator[Input]:
    source = recipe.source
    if source.format == "hub":
        yield from if_local("source.path", source.path) or [Input("source.path", f"hf://datasets/{source.path}")]
    elif source.path:
        yield Input("source.path", source.path, source.format if source.format in FILE_NAMES else None)


def _step_inputs(recipe: Recipe, config: Config) -> Iterator[Input]:
    for step in recipe.steps:
        role = f"a file of the rule {step.name}"
        if isinstance(step, Decontaminate):
            yield from _benchmark_files(step.benchmarks or config.eval.all_tasks)
        if isinstance(step, Rewrite):
            yield Input(role, str(step.prompt_file))
        if step.name.startswith("fw2_"):
            yield from if_local("language_configs", f"{config.language_configs}/{config.language}.yml")
        for column in columns_of(step):
            if column.join:
                yield Input(role, column.join)
        if step.call and step.call.plugin:
            yield from (Input(role, str(path)) for path in step.call.plugin.digests)
        for path in step.call.paths if step.call else ():
            if isinstance(path, Path):
                yield from if_local(role, path)


def _benchmark_files(benchmarks: Iterable[str]) -> Iterator[Input]:
    for name in benchmarks:
        file = Path(name.removeprefix(STOCK_PREFIX)).expanduser()
        if file.is_file():
            yield Input("a benchmark's file", str(file))


def _relation(destination: Destination, read: Input) -> str | None:
    """How the destination touches the input, as a verb. None if it does not."""
    written = place_of(destination.location)
    if read.source_format and is_glob(read.location):
        return "is within reach of" if glob_reaches(read.location, written, destination.is_folder) else None
    # A single file does no harm in a source's folder if it will not be taken for input.
    is_passed_over = bool(
        read.source_format and not destination.is_folder and not has_name_of(read.source_format, written.path.name)
    )
    place = place_of(read.location)
    if relation := _relation_of_places(written, place, is_passed_over):
        return relation
    for linked in places_behind_links(place) if read.source_format else ():
        if relation := _relation_of_places(written, linked, is_passed_over):
            return f"{relation} the target of a link in"
    return None


def _relation_of_places(written: Place, read: Place, is_passed_over: bool) -> str | None:
    if written == read:
        return "is"
    if read.is_within(written):
        return "holds"
    if written.is_within(read) and not is_passed_over:
        return "is inside"
    return None


def _shown(location: str) -> str:
    return public(location) if "://" in location else location
