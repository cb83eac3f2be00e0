"""From a command line to its experiments.

    line = CommandLine(("variant=base", "rules.words.min=20,50"), multirun=True)
    composed, launcher = compose(line)   # ready to run: one experiment, of two points
    experiments = outline(line)          # the same experiment, for a reader of stored results

Both take the defaults of the edition that the store has recorded for the experiment. Neither changes the process's
folder, its environment or its Hydra state.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fineweb_ablate.config.binding import Binding, Bound, Unbound
from fineweb_ablate.config.composer import PointComposer
from fineweb_ablate.config.editions import newest_edition, recorded_editions
from fineweb_ablate.config.files import recipe_files
from fineweb_ablate.config.hydra_session import CONFIG_NAME, config_dir_of, hydra_for
from fineweb_ablate.config.ladder import check_every_scale, notes_on_ignored_scale, with_ladder
from fineweb_ablate.config.overrides import adapt
from fineweb_ablate.config.points import SweepPoint
from fineweb_ablate.config.sweep import merge
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.inputs.network import offline
from fineweb_ablate.store.command_line import GENERAL_KEYS, CommandLine
from fineweb_ablate.store.keys import key_of


class Composed(NamedTuple):
    """An experiment, and the points of the sweep that make it up."""

    experiment: Experiment
    # Each point's overrides, and the experiment narrowed to that point's part of the work.
    points: list[tuple[list[str], Experiment]]


class LauncherChoice(NamedTuple):
    """What Hydra needs to start the launcher that the user chose. Start it within `separate_hydra()`."""

    loader: ConfigLoader
    config: DictConfig


def compose(
    line: CommandLine, command_keys: Sequence[str] = (), merges: bool = True
) -> tuple[list[Composed], LauncherChoice | None]:
    """The command line's experiments, ready to run, and its launcher, which is None for Hydra's basic one.

    Every point is checked here, so a mistake in the last stops the command before the first has begun.
    `command_keys` belong to the command, and are left out of each experiment's `command_line`. With `merges`
    false, each point is an experiment by itself.
    """
    return _compose(line, command_keys, Bound(), merges=merges)


def outline(line: CommandLine, command_keys: Sequence[str] = ()) -> list[Experiment]:
    """The experiments that `compose` gives, from the configuration files alone.

    It runs no plug-in, needs no input or network, and works from any folder. In return its calls are unbound and a
    language's thresholds are stand-ins, so these experiments can be shown, but not run or keyed.
    """
    composed, _ = _compose(line, command_keys, Unbound(line.folder), merges=True)
    return [experiment for experiment, _ in composed]


def show_config(line: CommandLine, command_keys: Sequence[str], part: str, resolve: bool) -> None:
    """Print the configuration as YAML. `part` is "job", "hydra" or "all", as in Hydra's --cfg."""
    overrides = [adapt(override, multirun=False) for override in line.overrides]
    with hydra_for(line) as hydra:
        # A configuration with missing values can still be shown.
        with suppress(OmegaConfBaseException, UserError):
            _, points = _points(hydra, replace(line, multirun=False), command_keys)
            overrides = _with_edition(overrides, points[0].edition)
        hydra.show_cfg(CONFIG_NAME, overrides, cfg_type=part, package=None, resolve=resolve)


def notes_on_edition(line: CommandLine) -> list[str]:
    """A note if the composed or recorded `line` has other settings than it would have as a new experiment."""
    if line.edition == newest_edition() or line.only("edition").overrides:
        return []
    try:
        with hydra_for(line) as hydra:
            composer, as_new = _points_as_typed(hydra, line)
            as_begun = [_under_edition(composer, point, line.edition) for point in as_new]
    except UserError:
        # A finished experiment is read even if its files are gone.
        return []
    # Annealing's settings matter only while it is on.
    changed = dict.fromkeys(
        key
        for new, begun in zip(as_new, as_begun, strict=True)
        for key in new.values
        if new.values[key] != begun.values.get(key)
        and (key != "anneal" or new.values["anneal"]["enabled"] is not False)
    )
    if not changed:
        return []
    return [
        f"This experiment goes on with the defaults that it began with (edition={line.edition}), so its runs stay "
        f"valid. New experiments have other settings under {' and '.join(changed)}: for those, add "
        f"edition={as_new[0].edition}, which starts it anew."
    ]


def _compose(
    line: CommandLine, command_keys: Sequence[str], binding: Binding, *, merges: bool
) -> tuple[list[Composed], LauncherChoice | None]:
    with hydra_for(line) as hydra:
        composer, points = _points(hydra, line, command_keys)
        config = composer.whole
        is_multirun = _is_multirun(line, config)
        points = [with_ladder(point, partial(_values_of, composer, point.edition)) for point in points]
        for point in points:
            point.values["select"]["scales"] = _named_scales(hydra, point.values["select"]["scales"], point.edition)
        launcher = None
        if is_multirun and not config.hydra.launcher._target_.endswith(".BasicLauncher"):
            launcher = LauncherChoice(hydra.config_loader, config)

    files = recipe_files(config_dir_of(line))
    is_offline = any(point.values["offline"] is True for point in points)
    without_command = replace(line, multirun=is_multirun).without(*command_keys)
    groups = _comparable_groups(points) if merges else [[point] for point in points]
    composed = []
    for position, group in enumerate(groups):
        with offline(is_offline):
            whole, parts = merge(group, files, binding)
        check_every_scale(whole)
        origin: dict[str, Any] = {
            "notes": [*whole.notes, *notes_on_ignored_scale(group[0])],
            "sweep_id": _sweep_id(group, points),
            "sweep_position": position,
            "command_line": _without_narrowing(replace(without_command, edition=group[0].edition), whole, points),
        }
        work = [(point.overrides, replace(part, **origin)) for point, part in zip(group, parts, strict=True)]
        composed.append(Composed(replace(whole, **origin), work))
    return composed, launcher


def _points(hydra: Hydra, line: CommandLine, command_keys: Sequence[str]) -> tuple[PointComposer, list[SweepPoint]]:
    """The line's composer, and each point under the edition that it goes on with."""
    composer, points = _points_as_typed(hydra, line)
    if line.only("edition").overrides:
        return composer, points
    editions = [line.edition] * len(points) if line.edition else recorded_editions(line.without(*command_keys), points)
    return composer, [_under_edition(composer, point, edition) for point, edition in zip(points, editions, strict=True)]


def _points_as_typed(hydra: Hydra, line: CommandLine) -> tuple[PointComposer, list[SweepPoint]]:
    overrides = [adapt(override, line.multirun) for override in line.overrides]
    config = hydra.compose_config(CONFIG_NAME, overrides, RunMode.MULTIRUN if line.multirun else RunMode.RUN)
    composer = PointComposer(hydra.config_loader, config)  # type: ignore[arg-type]
    return composer, _sweep_points(composer) if _is_multirun(line, config) else [_point(overrides, config)]


def _is_multirun(line: CommandLine, config: DictConfig) -> bool:
    # An experiment's file can ask for a sweep too.
    return line.multirun or config.hydra.mode == RunMode.MULTIRUN


def _under_edition(composer: PointComposer, point: SweepPoint, edition: str | None) -> SweepPoint:
    """The point with that edition's values. Its overrides stay as typed, since records are found by them."""
    if edition in (None, point.edition):
        return point
    if edition not in composer.loader.get_group_options("edition"):
        raise UserError(
            f"This experiment began with edition={edition}, which this release does not have. "
            f"Upgrade, or add edition={point.edition} to start it anew."
        )
    return _point(point.overrides, composer.compose(_with_edition(point.overrides, edition)))


def _values_of(composer: PointComposer, edition: str, overrides: list[str]) -> dict[str, Any]:
    return _plain_values(composer.compose(_with_edition(overrides, edition)))


def _with_edition(overrides: list[str], edition: str) -> list[str]:
    return [*CommandLine(tuple(overrides)).without("edition").overrides, f"edition={edition}"]


def _point(overrides: list[str], config: DictConfig) -> SweepPoint:
    edition = config.hydra.runtime.choices.get("edition")
    if not edition:
        raise UserError(f"edition must name a set of defaults, such as {newest_edition()}.")
    return SweepPoint(overrides, _plain_values(config), edition)


def _sweep_points(composer: PointComposer) -> list[SweepPoint]:
    sweeper = composer.whole.hydra.sweeper
    if not sweeper._target_.endswith(".BasicSweeper"):
        raise UserError("Only Hydra's basic sweeper is supported: verdicts allow for a fixed set of variants.")
    from_file = [adapt(f"{key}={values}", multirun=True) for key, values in (sweeper.params or {}).items()]
    given = OmegaConf.to_container(composer.whole.hydra.overrides.task)
    parsed = OverridesParser.create(composer.loader).parse_overrides([*from_file, *given])  # type: ignore[misc]
    (combinations,) = BasicSweeper.split_arguments(parsed, max_batch_size=None)
    if not combinations:
        raise UserError("The sweep has no values.")
    return [_point(overrides, composer.compose(overrides)) for overrides in combinations]


def _named_scales(hydra: Hydra, names: object, edition: str) -> dict[str, Any]:
    """The values of each named scale, as its file has them: the command line's overrides do not apply."""
    scales = {}
    for name in names if isinstance(names, list) else [names]:
        config = hydra.compose_config(CONFIG_NAME, [f"scale={name}", f"edition={edition}"], RunMode.RUN)
        scales[str(name)] = _plain_values(config)["scale"]
    return scales


def _plain_values(config: DictConfig) -> dict[str, Any]:
    """Our keys as dictionaries and lists, with every interpolation resolved."""
    # Interpolations such as ${hydra:runtime.choices.experiment} read this.
    HydraConfig.instance().set_config(config)
    values = {str(key): config[key] for key in config if key != "hydra"}
    return {
        key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value
        for key, value in values.items()
    }


def _comparable_groups(points: Sequence[SweepPoint]) -> list[list[SweepPoint]]:
    groups: dict[str, list[SweepPoint]] = {}
    for point in points:
        groups.setdefault(point.setting, []).append(point)
    return list(groups.values())


def _sweep_id(group: Sequence[SweepPoint], all_points: Sequence[SweepPoint]) -> str | None:
    """A short hash of the group's swept overrides, or None if nothing is swept."""
    unswept = set.intersection(*(set(point.overrides) for point in all_points))
    swept = {override for point in group for override in point.overrides} - unswept
    return key_of(sorted(swept))[:8] if swept else None


def _without_narrowing(line: CommandLine, experiment: Experiment, points: Sequence[SweepPoint]) -> CommandLine:
    """The command line of the whole experiment, of which this command may do a part."""
    keys = list(GENERAL_KEYS)
    if experiment.narrowed_to and len({point.values["only_variant"] for point in points}) == 1:
        keys.append("variant")
    if experiment.config.seed in experiment.config.experiment.seeds:
        keys.append("seed")
    return line.without(*keys)
