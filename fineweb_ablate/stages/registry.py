"""Every stage, found in this folder's modules, so that a new one needs no other file."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path

from fineweb_ablate.store.tasks import Stage


@cache
def all_stages() -> list[Stage]:
    """Each stage once. Those that fill the same kind of entry in different ways share a name."""
    stages: list[Stage] = []
    for file in pkgutil.iter_modules([str(Path(__file__).parent)]):
        module = import_module(f"{__package__}.{file.name}")
        stages += [value for value in vars(module).values() if isinstance(value, Stage)]
    return list(dict.fromkeys(stages))
