"""What can still be checked in an entry of the first release, whose manifest has no checksums.

Its key is a hash of its manifest's description. And the counts of a stream, a mix, a tokenizer or a set of items have a
fingerprint of one file, on which later work is keyed.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fineweb_ablate.store.checksums import file_checksum
from fineweb_ablate.store.files import sha256
from fineweb_ablate.store.keys import key_of

DESCRIPTION = ("stage", "version", "settings", "identity", "inputs")
# For each stage, the files that its fingerprint was made from. These entries are frozen, and so are the names.
FINGERPRINTED = {
    "stream": ("tokens.bin",),
    "mix": ("tokens.bin",),
    "items": ("items.json",),
    "benchmark": ("items.json",),
    "tokenizer": ("tokenizer.json", "tokenizer_config.json"),
}

# By the checksums of a tokenizer's files. Every shard's task reads it, and loading it is slow.
_tokenizer_fingerprints: dict[tuple[str, ...], str] = {}


def describes_key(manifest: Mapping[str, Any], key: str) -> bool:
    description = {part: manifest.get(part) for part in DESCRIPTION}
    # JSON has made strings of a plug-in's numbered arguments, which sort differently.
    return key in (key_of(description), key_of(_with_numbers_as_keys(description)))


def is_fingerprinted(manifest: Mapping[str, Any], name: str) -> bool:
    return name in FINGERPRINTED.get(manifest["stage"], ())


def matches_fingerprint(manifest: Mapping[str, Any], file: Path) -> bool:
    """`file` is one that `is_fingerprinted`."""
    stored = manifest["counts"].get("fingerprint")
    if manifest["stage"] in ("stream", "mix"):
        return sha256(file) == stored
    if manifest["stage"] == "tokenizer":
        return _tokenizer_fingerprint(file.parent) == stored
    try:
        items = json.loads(file.read_bytes())
    except ValueError:
        return False
    # That of one of lm-eval's tasks covers the user's task file too.
    return stored in (key_of(items), key_of([items, manifest["settings"].get("file")]))


def _tokenizer_fingerprint(folder: Path) -> str | None:
    from data_pipeline.tokenizer import describe

    checksums = tuple(file_checksum(folder / name) for name in FINGERPRINTED["tokenizer"])
    if checksums not in _tokenizer_fingerprints:
        try:
            _tokenizer_fingerprints[checksums] = describe(folder)["fingerprint"]
        except Exception:  # The library has no error type of its own.
            return None
    return _tokenizer_fingerprints[checksums]


def _with_numbers_as_keys(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_numbers_as_keys, value))
    if not isinstance(value, dict):
        return value
    is_numbered = all(name.removeprefix("-").isdecimal() for name in value)
    return {int(name) if is_numbered else name: _with_numbers_as_keys(item) for name, item in value.items()}
