"""Has Hydra compose every job of a command, and resolves them into experiments."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra import version
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fineweb_ablate.config import PACKAGED
from fineweb_ablate.config.binding import Binding, Bound, Unbound
from fineweb_ablate.config.files import check_config_dir, recipe_files
from fineweb_ablate.config.overrides import adapt
from fineweb_ablate.config.resolvers import RESOLVERS
from fineweb_ablate.config.sweep import SweepPoint, merge
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.inputs.network import offline
from fineweb_ablate.store.command_line import GENERAL_KEYS, CommandLine
from fineweb_ablate.store.keys import key_of

CONFIG_NAME = "fineweb_ablate"


class Composed(NamedTuple):
    """An experiment, and the jobs of the multirun that make it up: each one's overrides, and its part of the work."""

    experiment: Experiment
    points: list[tuple[list[str], Experiment]]


class LauncherChoice(NamedTuple):
    """What Hydra needs to start the launcher that the user chose."""

    loader: ConfigLoader
    config: DictConfig


for resolver in RESOLVERS:
    OmegaConf.register_new_resolver(resolver.__name__, resolver)


def compose(
    line: CommandLine, command_keys: Sequence[str] = (), merges: bool = True
) -> tuple[list[Composed], LauncherChoice | None]:
    """A mistake in any job stops the command before the first has begun. The basic launcher comes as None."""
    return _compose(line, command_keys, Bound(), merges)


def _compose(
    line: CommandLine, command_keys: Sequence[str], binding: Binding, merges: bool
) -> tuple[list[Composed], LauncherChoice | None]:
    with _hydra(line) as hydra:
        overrides = [adapt(override, line.multirun) for override in line.overrides]
        config = hydra.compose_config(CONFIG_NAME, overrides, RunMode.MULTIRUN if line.multirun else RunMode.RUN)
        is_multirun = line.multirun or config.hydra.mode == RunMode.MULTIRUN
        jobs = _sweep(hydra, config) if is_multirun else [SweepPoint(overrides, _values(config))]
        for job in jobs:
            job.values["select"]["scales"] = _scales(hydra, job.values["select"]["scales"])
    is_offline = any(job.values["offline"] is True for job in jobs)

    groups: dict[object, list[SweepPoint]] = {}
    for number, job in enumerate(jobs):
        groups.setdefault(job.setting if merges else number, []).append(job)
    unswept = set.intersection(*(set(job.overrides) for job in jobs))
    composed: list[Composed] = []
    for group in groups.values():
        with offline(is_offline):
            whole, parts = merge(group, recipe_files(_config_dir(line)), binding)
        swept = sorted({override for job in group for override in job.overrides} - unswept)
        origin: dict[str, Any] = {"sweep_id": key_of(swept)[:8] if swept else None, "sweep_position": len(composed)}
        origin["command_line"] = _without_narrowing(
            replace(line, multirun=is_multirun).without(*command_keys), whole, jobs
        )
        own = [(job.overrides, replace(part, **origin)) for job, part in zip(group, parts, strict=True)]
        composed.append(Composed(replace(whole, **origin), own))
    is_launched = is_multirun and not config.hydra.launcher._target_.endswith(".BasicLauncher")
    return composed, LauncherChoice(hydra.config_loader, config) if is_launched else None


def outline(line: CommandLine, command_keys: Sequence[str] = ()) -> list[Experiment]:
    """The command line's experiments, from its configuration files alone."""
    composed, _ = _compose(line, command_keys, Unbound(line.folder), merges=True)
    return [experiment for experiment, _ in composed]


def _config_dir(line: CommandLine) -> Path | None:
    return (line.folder / line.config_dir).absolute() if line.config_dir else None


def show_config(line: CommandLine, part: str, resolve: bool) -> None:
    with _hydra(line) as hydra:
        hydra.show_cfg(CONFIG_NAME, [adapt(override, False) for override in line.overrides], part, None, resolve)


def _sweep(hydra: Hydra, config: DictConfig) -> list[SweepPoint]:
    sweeper = config.hydra.sweeper
    if not sweeper._target_.endswith(".BasicSweeper"):
        raise UserError("Only Hydra's basic sweeper is supported: verdicts allow for a fixed set of variants.")
    from_file = [adapt(f"{key}={values}", True) for key, values in (sweeper.params or {}).items()]
    given = OmegaConf.to_container(config.hydra.overrides.task)
    parsed = OverridesParser.create(hydra.config_loader).parse_overrides([*from_file, *given])  # type: ignore[misc]
    (jobs,) = BasicSweeper.split_arguments(parsed, None)
    if not jobs:
        raise UserError("The sweep has no values.")
    return [SweepPoint(job, _values(hydra.config_loader.load_sweep_config(config, job))) for job in jobs]


def _scales(hydra: Hydra, names: object) -> dict[str, Any]:
    """Each as its file has it."""
    configs = {
        str(name): hydra.compose_config(CONFIG_NAME, [f"scale={name}"], RunMode.RUN)
        for name in (names if isinstance(names, list) else [names])
    }
    return {name: _values(config)["scale"] for name, config in configs.items()}


def _values(config: DictConfig) -> dict[str, Any]:
    HydraConfig.instance().set_config(config)
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return OmegaConf.to_container(own, resolve=True, throw_on_missing=True)  # type: ignore[return-value]


def _without_narrowing(line: CommandLine, experiment: Experiment, jobs: Sequence[SweepPoint]) -> CommandLine:
    """The command line of the whole experiment, of which this command may do a part."""
    config = experiment.config
    is_one_variant = experiment.narrowed_to and len({job.values["only_variant"] for job in jobs}) == 1
    narrowing = {"variant": is_one_variant, "seed": config.seed in config.experiment.seeds}
    return line.without(*GENERAL_KEYS, *(key for key, narrows in narrowing.items() if narrows))


@contextmanager
def _hydra(line: CommandLine) -> Iterator[Hydra]:
    """Hydra as `hydra.main` sets it up, which would go on to run each job as soon as it is composed."""
    version.setbase("1.3")
    search_path = create_config_search_path(str(PACKAGED))
    if config_dir := _config_dir(line):
        check_config_dir(config_dir)
        search_path.prepend("command-line", f"file://{config_dir}", SearchPathQuery(provider="schema"))
    try:
        yield Hydra.create_main_hydra2(CONFIG_NAME, search_path)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(_without_hydra_detail(error)) from error
    except (ValueError, TypeError) as error:
        # OmegaConf's own checks miss these.
        is_list_key = "invalid literal for int" in str(error)
        cause = "a list or rule set has no keys" if is_list_key else f"{type(error).__name__}: {error}"
        raise UserError(f"Cannot compose {' '.join(line.overrides)}: {cause}.") from error
    finally:
        GlobalHydra.instance().clear()


def _without_hydra_detail(error: Exception) -> str:
    message, _, _ = str(error).partition("Config search path:")
    if own := re.search("UserError raised while resolving interpolation: (.*)", message):
        return own[1]
    if "To append to your config use" in message:
        # Hydra's advice to add a "+" would only lead to the schema's refusal.
        key = message.split("'")[1]
        hint = " Choose source=warc, jsonl or another that has it." if key.startswith("source.") else ""
        return f"Unknown key {key}.{hint} `--cfg job` lists the keys."
    if getattr(error, "options", None):
        message += "Your own files in conf/ are read with --config-dir conf."
    elif isinstance(error.__cause__, OmegaConfBaseException):
        message += f": {str(error.__cause__).splitlines()[0]}"
    return message.strip()
