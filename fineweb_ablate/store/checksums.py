"""The checksums of stored files and manifests: XXH3 of 64 bits. They find accidents, not forgeries."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xxhash

# The manifest's fields for its files' checksums, and for its own.
OF_FILES = "checksums"
OF_MANIFEST = "manifest_checksum"


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[type-var]


def manifest_checksum(manifest: Mapping[str, Any], key: str) -> str:
    """Of all its other fields, and of its entry's key, so that another entry's manifest cannot stand in for it."""
    content = {name: value for name, value in manifest.items() if name != OF_MANIFEST}
    return xxhash.xxh3_64_hexdigest(json.dumps([key, content], sort_keys=True).encode())


def has_checksums(manifest: Mapping[str, Any]) -> bool:
    """False for an entry of the first release. Either field tells, since damage may have hit the other's name."""
    return OF_FILES in manifest or OF_MANIFEST in manifest
