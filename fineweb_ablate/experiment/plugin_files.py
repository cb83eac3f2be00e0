"""Finds a plug-in's helpers: the modules beside it that it imports, directly or through one another.

For `signals.py` with `from text import clean` and `import topics.law`, these are read:

    text.py    topics/__init__.py    topics/law.py    and whatever those import from that folder in turn

Import statements are read and not run, so one inside a function counts too. As for a script, a module in the folder
comes before an installed one of its name.
"""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from fineweb_ablate.process_state import INSTALL_FOLDER, LIBRARIES

OUR_PACKAGES = (*LIBRARIES, "conf", "fineweb_ablate")
# What these conditions guard does not run in a plug-in.
NEVER_TRUE = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


class SourceFile(NamedTuple):
    path: Path
    source: bytes


class Import(NamedTuple):
    """`from ..module import names`, where `level` counts the dots. `import module` has no names."""

    module: str
    names: tuple[str, ...] = ()
    level: int = 0


def find_helpers(plugin: SourceFile) -> dict[str, SourceFile]:
    """Each helper, by the name under which it is imported."""
    folder = helper_folder(plugin.path)
    helpers: dict[str, SourceFile] = {}
    # Each file to search, with the package that it lies in.
    unread: list[tuple[SourceFile, list[str]]] = [(plugin, [])]
    while unread:
        file, package = unread.pop()
        for statement in _imports_in(file.source):
            for name, path in _files_imported(statement, file.path, package, folder):
                if name not in helpers:
                    helpers[name] = SourceFile(path, path.read_bytes())
                    unread.append((helpers[name], list(path.parent.relative_to(folder).parts)))
    return dict(sorted(helpers.items()))


def helper_folder(plugin: Path) -> Path:
    """Where a plug-in's helpers lie. As for a script, that is beside the file that a link points to."""
    return plugin.resolve().parent if plugin.is_symlink() else plugin.parent


def means_a_library(name: str, importer: Path, folder: Path) -> bool:
    """Whether a top-level name is never a helper for this file: `fasttext.py` may import the library of its name."""
    return name in sys.stdlib_module_names or (importer.parent == folder and importer.stem == name)


def _files_imported(statement: Import, importer: Path, package: list[str], folder: Path) -> Iterator[tuple[str, Path]]:
    """The name and the file of each module in the folder that the statement loads."""
    parts = statement.module.split(".") if statement.module else []
    if statement.level > len(package) + 1:
        return
    if statement.level:
        parts = package[: len(package) + 1 - statement.level] + parts
    elif means_a_library(parts[0], importer, folder) or not _is_in_folder(parts[0], folder):
        return
    names = statement.names
    if names == ("*",):
        # A package's `__all__` may name any of its modules.
        names = tuple(file.stem for file in folder.joinpath(*parts).glob("[!_]*.py")) if parts else ()
    packages = [parts[:length] for length in range(1, len(parts) + 1)]
    for module in packages + [[*parts, name] for name in names]:
        place = folder.joinpath(*module)
        if path := next((file for file in (place / "__init__.py", place.with_suffix(".py")) if file.is_file()), None):
            yield ".".join(module), path


def _is_in_folder(name: str, folder: Path) -> bool:
    """Whether the folder's file or subfolder of that name is what a top-level import gets."""
    if name in OUR_PACKAGES and folder.resolve() == INSTALL_FOLDER.resolve():
        return False
    if (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file():
        return True
    if not (folder / name).is_dir():
        return False
    # A folder with no __init__.py, such as datasets/ or wandb/, gives way to a library.
    library = None if name in OUR_PACKAGES else PathFinder.find_spec(name)
    return not (library and library.has_location)


@cache
def _imports_in(source: bytes) -> list[Import]:
    try:
        return list(_imports_below(ast.parse(source)))
    except (SyntaxError, ValueError):
        # Running the file says what is wrong with it.
        return []


def _imports_below(node: ast.AST) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield Import(node.module or "", tuple(alias.name for alias in node.names), node.level)
    children = ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and ast.unparse(node.test) in NEVER_TRUE:
        children = iter(node.orelse)
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _imports_below(child)
