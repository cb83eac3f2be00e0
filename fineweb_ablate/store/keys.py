"""Keys: a short hash of all that can change a result."""

import hashlib
import json
from typing import Any

from pydantic_core import to_jsonable_python

KEY_PATTERN = "[0-9a-f]{24}"


def key_of(description: Any) -> str:
    canonical = json.dumps(description, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(canonical.encode()).hexdigest()[:24]


def as_keyed(value: Any) -> Any:
    """`value` as plain JSON values, in the form in which it enters a key and a manifest."""
    return to_jsonable_python(value)
