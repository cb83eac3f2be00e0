"""From plain values to a typed dataclass, with messages in the user's own keys."""

import re
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from fineweb_ablate.errors import UserError

T = TypeVar("T")


def validate(kind: type[T], values: Any, where: str = "") -> T:
    """Build the dataclass `kind`. An unknown key at any depth is an error."""
    # pydantic takes a config for a container, and hands it down to the plain dataclasses inside.
    adapter = TypeAdapter(tuple[kind], config=ConfigDict(extra="forbid", coerce_numbers_to_str=True))  # type: ignore[valid-type]
    try:
        return adapter.validate_python((values,))[0]
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(filter(None, map(str, (where, *problem["loc"][1:]))))
            if problem["type"] == "unexpected_keyword_argument":
                is_variants_own = re.fullmatch(r"experiment\.variants\..+\.(scale|eval|seeds?|executor)", key)
                problems.append(
                    f"Unknown key {key}." + (" Variants may differ only in data." if is_variants_own else "")
                )
            elif problem["type"] == "tuple_type":
                problems.append(f"{key} must be a list, such as [{problem['input']}].")
            elif problem["type"] in ("value_error", "missing"):
                problems.append(f"{key}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": "))
            else:
                problems.append(f"{key}: {problem['msg']}, not {problem['input']!r}.")
        raise UserError("\n".join(problems)) from error
