"""One entry of the store: a folder `STAGE/KEY/` with a stage's files and `manifest.json`.

    {"format": 1,
     "stage": "tokens", "version": 1, "settings": {}, "identity": {}, "inputs": {"texts": "extract/KEY", ...},
     "counts": {"tokens": 81234}, "seconds": 1.5, "files": {"tokens.bin": 162468, ...}}

The second line is what the key hashes, `counts` is what the stage returned, and `files` has each file's size.
"""

import json
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fineweb_ablate.store.files import read_versioned
from fineweb_ablate.store.keys import as_keyed

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Entry:
    """`store/<stage>/<key>/`, which exists whole or not at all."""

    store: Path
    stage: str
    key: str

    @property
    def path(self) -> Path:
        return self.store / self.stage / self.key

    @property
    def progress_file(self) -> Path:
        return self._scratch("progress")

    @property
    def unfinished(self) -> Path:
        """Where a resumable entry grows. It outlives a failure."""
        return self.store / "unfinished" / f"{self.stage}-{self.key}"

    @property
    def failure_file(self) -> Path:
        """Why the last attempt failed, if it did."""
        return self.store / "failures" / f"{self.stage}-{self.key}.txt"

    def manifest(self) -> dict[str, Any] | None:
        """None if the entry is not stored, or its manifest is damaged."""
        try:
            return read_versioned(self.path / MANIFEST, FORMAT_VERSION)
        except (FileNotFoundError, ValueError):
            return None

    @property
    def counts(self) -> dict[str, Any]:
        if manifest := self.manifest():
            return manifest["counts"]
        raise FileNotFoundError(f"{self.path} has gone from the store. Run the command again.")

    def is_complete(self) -> bool:
        """Whether it is stored, and no file has been deleted or cut short since."""
        manifest = self.manifest()
        return manifest is not None and manifest["files"].items() <= _file_sizes(self.path).items()

    def is_busy(self) -> bool:
        """Whether a live process, on any machine, is filling it."""
        if not self._scratch("lock").exists():
            return False
        try:
            with FileLock(self._scratch("lock"), blocking=False):
                return False
        except Timeout:
            return True

    def build(self, description: dict[str, Any], write: Callable[[Path], dict[str, Any]], resume: bool = False) -> bool:
        """Fill the entry with `write`, which returns its counts. False if another process got there first."""
        # The system releases the lock when its holder dies.
        with FileLock(self._scratch("lock")):
            if self.is_complete():
                return False
            shutil.rmtree(self._scratch("partial"), ignore_errors=True)
            partial = self.unfinished / "files" if resume else self._scratch("partial")
            partial.mkdir(parents=True, exist_ok=True)
            (partial / MANIFEST).unlink(missing_ok=True)
            try:
                started = time.monotonic()
                counts = write(partial)
                manifest = {
                    "format": FORMAT_VERSION,
                    **description,
                    "counts": counts,
                    "seconds": round(time.monotonic() - started, 3),
                    "files": _file_sizes(partial),
                }
                (partial / MANIFEST).write_text(json.dumps(as_keyed(manifest), indent=1))
                _flush_to_disk(partial)
                shutil.rmtree(self.path, ignore_errors=True)
                self.path.parent.mkdir(exist_ok=True)
                partial.rename(self.path)
                shutil.rmtree(self.unfinished, ignore_errors=True)
            finally:
                shutil.rmtree(self._scratch("partial"), ignore_errors=True)
                self.progress_file.unlink(missing_ok=True)
        return True

    def _scratch(self, suffix: str) -> Path:
        return self.store / ".scratch" / f"{self.stage}-{self.key}.{suffix}"


def _file_sizes(folder: Path) -> dict[str, int]:
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def _flush_to_disk(folder: Path) -> None:
    """Forces the files onto the disk. Otherwise a power cut could keep the rename and lose the contents."""
    for name in _file_sizes(folder):
        with (folder / name).open("r+b") as file:
            os.fsync(file.fileno())
