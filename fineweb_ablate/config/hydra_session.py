"""Sets Hydra up for our configuration, apart from any Hydra that the calling program uses itself."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import OmegaConfBaseException

from fineweb_ablate.config import PACKAGED
from fineweb_ablate.config.files import check_config_dir
from fineweb_ablate.config.packaged_source import HydrasOwnConfigSource, PackagedConfigSource
from fineweb_ablate.config.resolvers import RESOLVERS
from fineweb_ablate.config.user_source import UserConfigSource
from fineweb_ablate.config.validation import WHERE_KEYS_ARE_LISTED, advice_on_key
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.store.command_line import CommandLine
from fineweb_ablate.text import unknown

CONFIG_NAME = "fineweb_ablate"
USER_PROVIDER = "command-line"
# Hydra's other singletons hold its plug-ins and their schemas, which are the same for every program.
APPLICATION_SINGLETONS = (GlobalHydra, HydraConfig, JobRuntime, version.VersionBase)


@contextmanager
def separate_hydra() -> Iterator[None]:
    """Give the block its own copy of Hydra's and OmegaConf's global state, and put the caller's back afterwards."""
    callers_singletons = {kind: Singleton._instances.pop(kind, None) for kind in APPLICATION_SINGLETONS}
    callers_resolvers = BaseContainer._resolvers
    BaseContainer._resolvers = dict(callers_resolvers)
    try:
        version.setbase("1.3")
        setup_globals()
        JobRuntime().set("name", CONFIG_NAME)
        for resolver in RESOLVERS:
            OmegaConf.register_new_resolver(resolver.__name__, resolver, replace=True)
        yield
    finally:
        BaseContainer._resolvers = callers_resolvers
        for kind, singleton in callers_singletons.items():
            Singleton._instances.pop(kind, None)
            if singleton is not None:
                Singleton._instances[kind] = singleton


def config_dir_of(line: CommandLine) -> Path | None:
    """The user's configuration folder, wherever this process is."""
    return (line.folder / line.config_dir).absolute() if line.config_dir else None


@contextmanager
def hydra_for(line: CommandLine) -> Iterator[Hydra]:
    """A Hydra that finds our files and the user's. Its errors leave the block as UserError.

    `hydra.main` sets up the same, but would go on to run each point of a sweep as soon as it is composed.
    """
    with separate_hydra():
        search_path = create_config_search_path(str(PACKAGED))
        if config_dir := config_dir_of(line):
            check_config_dir(config_dir)
            search_path.prepend(USER_PROVIDER, f"file://{config_dir}", SearchPathQuery(provider="schema"))
        try:
            hydra = Hydra.create_main_hydra2(CONFIG_NAME, search_path)
            sources = hydra.config_loader.get_sources()
            for index, source in enumerate(sources):
                if source.provider == USER_PROVIDER:
                    sources[index] = UserConfigSource(source.provider, source.path)
                elif source.path == str(PACKAGED):
                    sources[index] = PackagedConfigSource(source.provider, source.path)
                elif source.full_path() == "pkg://hydra.conf":
                    sources[index] = HydrasOwnConfigSource(source.provider, source.full_path())
            yield hydra
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise UserError(_without_hydra_detail(error)) from error
        except (ValueError, TypeError) as error:
            # OmegaConf's own checks miss these.
            is_list_key = "invalid literal for int" in str(error)
            cause = "a list or rule set has no keys" if is_list_key else f"{type(error).__name__}: {error}"
            raise UserError(f"Cannot compose {' '.join(line.overrides)}: {cause}.") from error


def _without_hydra_detail(error: Exception) -> str:
    message, _, _ = str(error).partition("Config search path:")
    if from_resolver := re.search("UserError raised while resolving interpolation: (.*)", message):
        return from_resolver[1]
    if "To append to your config use" in message:
        # Hydra's advice to add a "+" would only lead to the schema's refusal.
        key = message.split("'")[1]
        if advice := advice_on_key(Config, key, typed_as={"only_variant": "variant"}):
            return f"Unknown key {key}. {advice}"
        hint = " Choose source=warc, jsonl or another that has it." if key.startswith("source.") else ""
        return f"Unknown key {key}.{hint} {WHERE_KEYS_ARE_LISTED}"
    if ambiguous := re.match(r"Ambiguous value for argument '\+*(.+?)=(.*)'\n", message):
        key, values = ambiguous.groups()
        return (
            f"{key} has several values. To sweep over them, add -m. "
            f"For one list, write {shlex.quote(f'{key}=[{values}]')}, and for one text \"{key}='{values}'\"."
        )
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return (
            f"{unknown(group, name, error.options)}\n"
            f'Your own files in conf/{group}/ are read with --config-dir conf, or in Python with config_dir="conf".'
        )
    if misplaced := re.match(r"In '(experiment/.+)': Could not override '\w+@experiment\.\w+'", message):
        return f'{misplaced[1]} overrides a choice outside `experiment`, so it must start with "# @package _global_".'
    if isinstance(error.__cause__, OmegaConfBaseException):
        message += f": {str(error.__cause__).splitlines()[0]}"
    return message.strip()
