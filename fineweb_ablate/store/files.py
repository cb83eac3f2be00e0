"""Reading and writing the small files that lie beside the entries."""

import json
import os
import secrets
from pathlib import Path
from typing import Any

from fineweb_ablate.errors import UserError


def read_versioned(file: Path, newest: int) -> dict[str, Any]:
    stored = json.loads(file.read_bytes())
    if stored["format"] > newest:
        raise UserError(f"{file} has format {stored['format']}, from a newer fineweb-ablate. Upgrade.")
    return stored


def write_whole(file: Path, content: bytes) -> Path:
    """Readers see the old content or the new, even after a kill or on a full disk."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"{file.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        return partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
