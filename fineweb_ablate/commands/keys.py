"""Tells the user of keys that the command would ignore."""

from operator import attrgetter

from fineweb_ablate.commands.registry import COMMANDS, Command, Key
from fineweb_ablate.config.overrides import SHORT_KEYS
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.store.command_line import GENERAL_KEYS, CommandLine


def command_keys() -> list[str]:
    """The keys and groups of keys that belong to commands, and so define no experiment."""
    return list(dict.fromkeys(group for command in COMMANDS.values() for group in _groups(command)))


def check_keys(command: Command, config: Config) -> None:
    """Refuse another command's key that it would mislead to ignore."""
    for key in dict.fromkeys(key for other in COMMANDS.values() for key in other.keys):
        if key.is_refused_elsewhere and key not in command.keys and attrgetter(key.name)(config):
            owners = [other.name for other in COMMANDS.values() if key in other.keys]
            raise UserError(f"{key.name} is for the {' or '.join(owners)} command.")


def notes_on_ignored_keys(command: Command, line: CommandLine) -> list[str]:
    not_for_it = line.without(*GENERAL_KEYS, *_groups(command))
    notes = []
    for override in not_for_it.overrides:
        typed = CommandLine((override,))
        owners = [other.name for other in COMMANDS.values() if typed.only(*_groups(other)).overrides]
        if owners:
            notes.append(f"{command.name} ignores {_key_of(override)}, which is for: {', '.join(owners)}.")
        elif not command.reads_experiment:
            notes.append(f"{command.name} ignores {_key_of(override)}: it is about the whole store.")
    return notes


def _groups(command: Command) -> list[str]:
    """Each of its keys' first part, and for a short key such as `budget` also that of the key that it stands for."""
    return [name.partition(".")[0] for key in command.keys if not key.defines_work for name in _spellings(key)]


def _spellings(key: Key) -> tuple[str, str]:
    return key.name, SHORT_KEYS.get(key.name, key.name)


def _key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
