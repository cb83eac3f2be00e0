"""A built-in or user-written document function, with its arguments checked and its identity known."""

import hashlib
import inspect
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from data_pipeline.models import Model
from data_pipeline.operations import DOCUMENT_PARAMETERS, OPERATIONS, Operation
from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.assets import ASSETS
from fineweb_ablate.inputs.models import fetched, files_of, identity_of, locate, pinned
from fineweb_ablate.store.tasks import library_versions

PLUGIN_COLUMN = "value"


@dataclass(frozen=True)
class Plugin:
    """A function in a user's Python file."""

    path: Path
    # Workers run this copy, so that an edit made meanwhile cannot be stored under the old key.
    source: bytes
    function: str
    # Whether it returns a new text. Otherwise it returns a signal.
    is_edit: bool

    def load(self) -> Operation:
        function = getattr(_run_module(self.path, self.source), self.function, None)
        if not callable(function):
            raise UserError(f"{self.path} has no function {self.function!r}.")
        return Operation(function, {"text": str} if self.is_edit else {PLUGIN_COLUMN: float})


@dataclass(frozen=True)
class Call:
    """A document function and its arguments. `bind` makes one that can be run and keyed."""

    # A built-in operation's name, or FILE.py:FUNCTION.
    name: str
    plugin: Plugin | None = None
    # One that names an asset, a file or a model is a Path or an OnHub, and its content is part of the identity.
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def operation(self) -> Operation:
        return self.plugin.load() if self.plugin else OPERATIONS[self.name]

    def identity(self, store: Path) -> dict[str, Any]:
        """All that decides its results, for a store key."""
        return {
            "function": self.plugin.function if self.plugin else self.name,
            "code": hashlib.sha256(self.plugin.source).hexdigest() if self.plugin else self.operation.version,
            "arguments": _map_paths(self.arguments, lambda path: identity_of(path, store), make_set=sorted),
            "libraries": library_versions(*self.operation.libraries),
        }

    @property
    def paths(self) -> list[Model]:
        """The assets, files and models that its arguments name."""
        paths: list[Model] = []
        _map_paths(self.arguments, paths.append)
        return paths

    @property
    def files(self) -> list[Path]:
        """The user's own files among its paths, which may change."""
        return [file for path in self.paths for file in files_of(path)]

    def pinned(self, store: Path) -> "Call":
        """With each model on the hub at the commit that this store first saw."""
        return replace(self, arguments=_map_paths(self.arguments, lambda path: pinned(path, store)))

    def fetched_arguments(self) -> dict[str, Any]:
        """The arguments to call the function with: each asset is fetched, and given as its file."""
        return _map_paths(self.arguments, fetched)

    def try_out(self) -> None:
        """Fetch and load a built-in function's models now, so that a wrong one stops nothing halfway."""
        if self.plugin:
            return
        is_datatrove = self.name == "datatrove"
        if is_datatrove or self.paths or self.arguments.get("language"):
            document = dict.fromkeys(self.operation.reads, "" if is_datatrove else "A trial.")
            self.operation.function(**document, **self.fetched_arguments())


def is_plugin(name: str) -> bool:
    """Whether a signal's or an edit's name is FILE.py:FUNCTION."""
    return ":" in name


def load_plugin(reference: str, is_edit: bool) -> Plugin:
    """Read the source of FILE.py:FUNCTION, without running it."""
    file, _, function = reference.rpartition(":")
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"there is no file {path}. A plug-in's path starts from the current folder.")
    return Plugin(path=path, source=path.read_bytes(), function=function, is_edit=is_edit)


def bind(name: str, plugin: Plugin | None, given: Mapping[str, Any]) -> Call:
    """Check `given` against the function's signature, and fill in its defaults."""
    operation = Call(name, plugin).operation
    if not operation.reads:
        raise UserError(f"{name} needs a parameter named text, url, id or dump.")
    signature = inspect.signature(operation.function).parameters
    settings = {
        key: parameter
        for key, parameter in signature.items()
        if key not in DOCUMENT_PARAMETERS and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature.values())
    unknown = given.keys() - settings.keys()
    if unknown and not takes_any:
        raise UserError(f"{name} takes no argument {min(unknown)!r}. It takes: {', '.join(settings) or 'none'}.")

    arguments = dict(given)
    for key, parameter in settings.items():
        value = given.get(key, parameter.default)
        if value is parameter.empty:
            raise UserError(f"{name} needs args.{key}.")
        if parameter.annotation == Model:
            arguments[key] = locate(value)
            continue
        # Only the bare name means an asset, and a Path would lose the "./" before it.
        is_asset = isinstance(value, str | Path) and str(value) in ASSETS
        if key in given and parameter.annotation is not parameter.empty:
            value = _as_annotated(value, parameter, operation.function)
        # A plug-in's own defaults are in its source, and need not be values that a key can hold.
        if key in given or isinstance(value, Path) or not plugin:
            arguments[key] = value if is_asset else _map_paths(value, _existing_file)
    return Call(name, plugin, arguments)


def _as_annotated(value: Any, parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    try:
        return TypeAdapter(parameter.annotation, module=function.__module__).validate_python(value)
    except ValidationError as error:
        raise UserError(f"args.{parameter.name}: {error.errors()[0]['msg']}, not {value!r}.") from error
    except (NameError, PydanticUserError) as error:
        raise UserError(f"args.{parameter.name} cannot be read as its annotation, {parameter.annotation}.") from error


def _existing_file(path: Path) -> Path:
    path = path.expanduser().absolute()
    if not path.is_file():
        raise UserError(f"args: there is no file {path}.")
    return path


def _map_paths(value: Any, convert: Callable[[Any], Any], make_set: Callable[..., Any] = set) -> Any:
    """`value` with `convert` applied to each path or model in it, at any depth. `make_set` rebuilds its sets."""
    if isinstance(value, Model):
        return convert(value)
    if isinstance(value, Mapping):
        return {key: _map_paths(item, convert, make_set) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = (_map_paths(item, convert, make_set) for item in value)
        return make_set(items) if isinstance(value, set | frozenset) else type(value)(items)
    return value


@cache
def _run_module(path: Path, source: bytes) -> types.ModuleType:
    """Run a plug-in's source, once in each process."""
    module = types.ModuleType(f"fineweb_ablate_plugin_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except Exception as error:
        raise UserError(f"{path} failed to load: {type(error).__name__}: {error}") from error
    return module
