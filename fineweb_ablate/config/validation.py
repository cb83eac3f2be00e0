"""From plain values to a typed dataclass, with messages in the user's own keys."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from fineweb_ablate.errors import UserError
from fineweb_ablate.text import suggestion

T = TypeVar("T")
WHERE_KEYS_ARE_LISTED = "`--cfg job` lists the keys."
SETTING_OF_A_VARIANT = re.compile(r"experiment\.variants\..+\.(scale|eval|seeds?|executor)")
LIST_OF_PAIRS = re.compile(r"(?P<key>(?:.+\.)?(?P<name>copies|top|bottom))(?:\.\d+)?")


def validate(kind: type[T], values: Any, where: str = "") -> T:
    """Build the dataclass `kind` from the values under the key `where`. An unknown key at any depth is an error."""
    try:
        return _adapter(kind).validate_python((values,))[0]  # type: ignore[arg-type]
    except ValidationError as error:
        raise UserError("\n".join(_message(problem, kind, where) for problem in error.errors())) from error


def advice_on_key(kind: type, key: str, typed_as: Mapping[str, str]) -> str | None:
    """Advice on the first part of a dotted key that is no field under `kind`, or None if each part is one.

    `typed_as` has the fields that go by another name on the command line.
    """
    for part in key.split("."):
        known = [field.name for field in fields(kind)]
        if part not in known:
            return suggestion(part, {typed_as.get(name, name) for name in known} - {part}, hint=WHERE_KEYS_ARE_LISTED)
        if not (inner := _dataclasses_in(get_type_hints(kind)[part])):
            break
        kind = inner[0]
    return None


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    # pydantic takes a config for a container, and hands it down to the plain dataclasses inside.
    return TypeAdapter(tuple[kind], config=ConfigDict(extra="forbid", coerce_numbers_to_str=True))  # type: ignore[valid-type]


def _message(problem: ErrorDetails, kind: type, where: str) -> str:
    # The location starts with the index in the container.
    location = [str(part) for part in problem["loc"][1:]]
    key = ".".join(part for part in (where, *location) if part)
    if problem["type"] == "unexpected_keyword_argument":
        return f"Unknown key {key}. {_advice_on_unknown(key, location[-1], _keys_at(kind, location[:-1]))}"
    if problem["type"] == "tuple_type" and (pairs := LIST_OF_PAIRS.fullmatch(key)):
        example = "[[2, 2], [5, 3]]" if pairs["name"] == "copies" else "[[0.05, 4], [0.2, 2]]"
        return f"{pairs['key']} must be a list of pairs, such as {example}."
    if problem["type"] == "tuple_type" and key.endswith("seeds"):
        # A number here is usually meant as a count, which [3] is not.
        return f"{key} must be a list, such as [1,2,3] for three seeds."
    if problem["type"] == "tuple_type":
        return f"{key} must be a list, such as [{problem['input']}]."
    if problem["type"] in ("value_error", "missing"):
        reason = problem["msg"].removeprefix("Value error, ")
        return f"{key}: {reason}" if key else reason
    return f"{key}: {problem['msg']}, not {problem['input']!r}."


def _advice_on_unknown(key: str, name: str, known: Sequence[str]) -> str:
    """`name` is the last part of `key`, and `known` has the keys that could stand in its place."""
    if SETTING_OF_A_VARIANT.fullmatch(key):
        return "Variants may differ only in data."
    advice = suggestion(name, known, hint=WHERE_KEYS_ARE_LISTED)
    if "args" in known:
        moved = f"{key.removesuffix(name)}args.{name}"
        advice += f" If it is an argument of the rule's function, it goes under args: {moved}."
    return advice


def _keys_at(kind: type, location: Sequence[str]) -> list[str]:
    """The fields of the innermost dataclass on the way from `kind` to `location`."""
    for part in location:
        # A part that names no field is a mapping's key, a position in a list, or a union's choice.
        kind = next(iter(_dataclasses_in(get_type_hints(kind).get(part))), kind)
    return [field.name for field in fields(kind)]


def _dataclasses_in(annotation: Any) -> list[type]:
    if isinstance(annotation, type) and is_dataclass(annotation):
        return [annotation]
    return [found for argument in get_args(annotation) for found in _dataclasses_in(argument)]
