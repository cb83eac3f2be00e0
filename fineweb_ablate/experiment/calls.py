"""A built-in or user-written document function, with its arguments checked and its identity known."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from data_pipeline.models import LanguageModel, Model
from data_pipeline.operations import OPERATIONS, Operation
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.columns import InputColumn, columns_taken
from fineweb_ablate.experiment.plugins import Plugin
from fineweb_ablate.inputs import stored_runs
from fineweb_ablate.inputs.assets import ASSETS
from fineweb_ablate.inputs.language_models import load_for_signal
from fineweb_ablate.inputs.models import fetched, files_of, identity_of, locate, pinned
from fineweb_ablate.store.tasks import library_versions


@dataclass(frozen=True)
class Call:
    """A document function and its arguments. `bind` makes one that can be run and keyed."""

    # A built-in operation's name, or FILE.py:FUNCTION.
    name: str
    plugin: Plugin | None = None
    # One that names an asset, a file or a model is a Path or an OnHub, and its content is part of the identity.
    # A run of the store is a StoredRun, until the call is pinned.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # For each parameter of a plug-in that gets a column, that column. The graph puts these into the key.
    columns: Mapping[str, InputColumn] = field(default_factory=dict)

    @property
    def operation(self) -> Operation:
        return self.plugin.load() if self.plugin else OPERATIONS[self.name]

    @property
    def _has_operation(self) -> bool:
        """False for an outline's plug-in, which is not loaded."""
        return bool(self.plugin or self.name in OPERATIONS)

    @property
    def runs_a_model(self) -> bool:
        """Whether its function takes `device`. One that is not loaded is taken not to."""
        return self._has_operation and self.operation.takes_device

    @property
    def may_read_url(self) -> bool:
        """Whether its function takes the URL. One that is not loaded is taken to."""
        return not self._has_operation or "url" in self.operation.reads

    @property
    def can_use_gpu(self) -> bool:
        operation = self.operation
        return operation.takes_device and (not operation.can_use_gpu or operation.can_use_gpu(**self.arguments))

    def identity(self, store: Path) -> dict[str, Any]:
        """All that decides its results, for a store key."""
        return {
            **(self.plugin.identity if self.plugin else {"function": self.name, "code": self.operation.version}),
            "arguments": _map_paths(
                self._with_checkpoints(store), lambda path: identity_of(path, store), make_set=sorted
            ),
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
        """With each model on the hub at the commit that this store first saw, and each run as its checkpoint."""
        return replace(self, arguments=_map_paths(self._with_checkpoints(store), lambda path: pinned(path, store)))

    def fetched_arguments(self, device: str = "cpu") -> dict[str, Any]:
        """The arguments to call the function with: each asset is fetched, and given as its file."""
        operation = self.operation
        arguments = _map_paths(self.arguments, fetched)
        for key, parameter in operation.parameters.items():
            if _annotation(parameter, operation) is LanguageModel:
                arguments[key] = partial(load_for_signal, arguments[key])
        return arguments | {"device": device} if operation.takes_device else arguments

    def try_out(self) -> None:
        """Fetch and load a built-in function's models now, so that a wrong one stops nothing halfway."""
        if self.plugin:
            return
        is_datatrove = self.name == "datatrove"
        if is_datatrove or self.paths or self.arguments.get("language"):
            document = dict.fromkeys(self.operation.reads, "" if is_datatrove else "A trial.")
            self.operation.results([document], self.fetched_arguments())
            # The workers load their own, and it may take many gigabytes.
            load_for_signal.cache_clear()

    def _with_checkpoints(self, store: Path) -> dict[str, Any]:
        return {
            key: value.checkpoint(store) if isinstance(value, stored_runs.StoredRun) else value
            for key, value in self.arguments.items()
        }


def bind(
    name: str, plugin: Plugin | None, given: Mapping[str, Any], columns: Mapping[str, InputColumn] | None = None
) -> Call:
    """Check `given` against the function's signature, and fill in its defaults."""
    operation = Call(name, plugin).operation
    if columns and not plugin:
        raise UserError(f"{name} is built in, and takes no columns.")
    taken = columns_taken(name, operation, given, columns or {}) if plugin else {}
    if not operation.reads and not taken:
        raise UserError(
            f"{name} needs a parameter named text, url, id or dump, or for a batch texts, urls, ids or dumps."
        )
    signature = operation.parameters
    settings = {
        key: parameter
        for key, parameter in signature.items()
        if key not in (*operation.supplied, *taken)
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature.values())
    if operation.takes_device and "device" in given:
        raise UserError(f"{name} gets its device from executor.device, and takes no args.device.")
    unknown = given.keys() - settings.keys()
    if unknown and not takes_any:
        raise UserError(f"{name} takes no argument {min(unknown)!r}. It takes: {', '.join(settings) or 'none'}.")

    arguments = dict(given)
    for key, parameter in settings.items():
        value = given.get(key, parameter.default)
        if value is parameter.empty:
            raise UserError(f"{name} needs args.{key}.")
        if _annotation(parameter, operation) in (Model, LanguageModel):
            is_a_run = isinstance(value, str) and value.startswith(stored_runs.PREFIX)
            arguments[key] = stored_runs.StoredRun.parse(value) if is_a_run else locate(value)
            continue
        # Only the bare name means an asset, and a Path would lose the "./" before it.
        is_asset = isinstance(value, str | Path) and str(value) in ASSETS
        if key in given and parameter.annotation is not parameter.empty:
            value = _as_annotated(value, parameter, operation.function)
        # A plug-in's own defaults are in its source, and need not be values that a key can hold.
        if key in given or isinstance(value, Path) or not plugin:
            arguments[key] = value if is_asset else _map_paths(value, _existing_file)
    batch_size = operation.batch_size_with(arguments)
    if operation.takes_batches and not (isinstance(batch_size, int) and batch_size > 0):
        raise UserError(f"args.batch_size must be a whole number above 0, not {batch_size!r}.")
    return Call(name, plugin, arguments, columns=taken)


def _annotation(parameter: inspect.Parameter, operation: Operation) -> Any:
    """With `from __future__ import annotations`, a plug-in's annotation is a name in its file."""
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    return getattr(inspect.getmodule(operation.function), parameter.annotation, parameter.annotation)


def _as_annotated(value: Any, parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    # Every worker loads this module, and checks no arguments.
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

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
