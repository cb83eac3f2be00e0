"""Reading and writing the small files that lie beside the entries."""

import errno
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fineweb_ablate.errors import UserError


def read_versioned(file: Path, newest: int) -> dict[str, Any]:
    """Reads a JSON file that has a `format`, and refuses one from a later release."""
    stored = json.loads(file.read_bytes())
    check_format(file, stored["format"], newest)
    return stored


def check_format(place: Path | str, version: int, newest: int) -> None:
    """Refuses what a later release has written."""
    if version > newest:
        raise UserError(f"{place} has format {version}, from a newer fineweb-ablate. Upgrade.")


def write_whole(file: Path, content: bytes) -> Path:
    """Writes a file in one step: readers see the old content or the new, even after a kill or on a full disk."""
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


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def unless_read_only() -> Iterator[None]:
    """Gives up the block's writing on a store that may only be read, such as a colleague's or an archived one."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise


def check_is_folder(key: str, folder: Path) -> None:
    """Refuses a path, given as `key`, that is a file or lies below one."""
    for path in (folder, *folder.parents):
        if path.is_file():
            raise UserError(f"{key} must be a folder, and {path} is a file.")
