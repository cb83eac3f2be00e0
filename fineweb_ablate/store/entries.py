"""One entry of the store: a folder `STAGE/KEY/` with a stage's files and `manifest.json`.

    {"format": 1,
     "stage": "tokens", "version": 1, "settings": {}, "identity": {}, "inputs": {"texts": "extract/KEY", ...},
     "counts": {"tokens": 81234}, "seconds": 1.5, "files": {"tokens.bin": 162468, ...},
     "checksums": {"tokens.bin": "9f2c41d07be3a655", ...}, "manifest_checksum": "03b7e1c2f6a94d18"}

The second line is what the key hashes, `counts` is what the stage returned, and `files` has each file's size. The last
line is absent from the first release's entries, and that release ignores it.

A manifest is checked whenever it is read. Files are hashed only by `check`, which marks the damaged ones, so that the
quick `is_complete` knows of them from then on.
"""

import errno
import json
import os
import shutil
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fineweb_ablate.store import marks, without_checksums
from fineweb_ablate.store.checksums import OF_FILES, OF_MANIFEST, file_checksum, has_checksums, manifest_checksum
from fineweb_ablate.store.files import read_versioned
from fineweb_ablate.store.keys import as_keyed
from fineweb_ablate.store.locks import is_held, locked

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
# As a part of an entry, this stands for all of it. Any other part is one of its files or folders.
WHOLE = ""
# The suffix of a scratch folder in which a stage may keep finished pieces of its work, until the entry is stored.
PARTS = "parts"

MISSING = "is missing"
RESIZED = "has another size than it was stored with"
CHANGED = "has changed since it was stored"
# For each faulty file of an entry, one of the above.
Faults = dict[str, str]


@dataclass(frozen=True)
class Entry:
    """`store/<stage>/<key>/`, which exists whole or not at all."""

    store: Path
    stage: str
    key: str

    @property
    def name(self) -> str:
        return f"{self.stage}/{self.key}"

    @property
    def path(self) -> Path:
        return self.store.joinpath(self.stage, self.key)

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

    @property
    def mark_file(self) -> Path:
        """Which of its files have been found damaged, if any ever were."""
        return self.store / marks.MARKS_FOLDER / f"{self.stage}-{self.key}.json"

    def exists(self) -> bool:
        """Whether it has a folder, sound or not. A plan asks this of each task, so it makes no Path."""
        return os.path.exists(f"{self.store}/{self.stage}/{self.key}")  # noqa: PTH110

    def manifest(self) -> dict[str, Any] | None:
        """None if the entry is not stored, or its manifest is damaged."""
        if not self.exists():
            return None
        try:
            manifest = read_versioned(self.path / MANIFEST, FORMAT_VERSION)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        if has_checksums(manifest):
            is_sound = manifest.get(OF_MANIFEST) == manifest_checksum(manifest, self.key)
        else:
            is_sound = manifest.keys() >= {"counts", "files"} and without_checksums.describes_key(manifest, self.key)
        return manifest if is_sound else None

    @property
    def counts(self) -> dict[str, Any]:
        if manifest := self.manifest():
            return manifest["counts"]
        raise FileNotFoundError(f"{self.path} has gone from the store, or is damaged. Run the command again.")

    def is_complete(self, parts: Collection[str] = (WHOLE,)) -> bool:
        """Whether it is stored, and no file of these parts has been deleted, cut short or found damaged since."""
        return not self.known_faults(parts)

    def known_faults(self, parts: Collection[str] = (WHOLE,)) -> Faults:
        """What is wrong with these parts, as far as that can be told without hashing a file."""
        manifest = self.manifest()
        if manifest is None:
            return self._fault_of_manifest()
        sizes = _sizes_within(manifest, parts)
        marked = {name: CHANGED for name in marks.marked_files(self.mark_file, self.path) if name in sizes}
        return marked | self._faults_of_size(sizes)

    def check(self, parts: Collection[str] = (WHOLE,), afresh: bool = False) -> Faults:
        """Hashes the files of these parts, marks the damaged ones, and returns all that is wrong.

        Unless `afresh`, a large file is not hashed if another reader has just found it sound.
        """
        manifest = self.manifest()
        if manifest is None:
            return self._fault_of_manifest()
        sizes = _sizes_within(manifest, parts)
        faults = self._faults_of_size(sizes)
        marked = marks.marked_files(self.mark_file, self.path)
        notes_file = self._scratch("checked")
        for name in sorted(sizes.keys() - faults.keys()):
            is_sound = partial(_is_sound, manifest, self.path, name)
            try:
                if not marks.shared_check(notes_file, self.path, name, is_sound, afresh=afresh or name in marked):
                    faults[name] = CHANGED
            except FileNotFoundError:
                # Another command is replacing or deleting the entry, or a file that goes with this one is gone.
                faults[name] = MISSING
        marks.update_mark(
            self.mark_file,
            self.path,
            damaged=[name for name, fault in faults.items() if fault != MISSING],
            sound=sizes.keys() - faults.keys(),
            has_checksums=has_checksums(manifest),
        )
        return faults

    def is_busy(self) -> bool:
        """Whether a live process, on any machine, is filling it."""
        return is_held(self._scratch("lock"))

    def build(self, description: dict[str, Any], write: Callable[[Path], dict[str, Any]], resume: bool = False) -> bool:
        """Fill the entry with `write`, which returns its counts. False if another process got there first."""
        with locked(self._scratch("lock")):
            if self.is_complete():
                return False
            shutil.rmtree(self._scratch("partial"), ignore_errors=True)
            folder = self.unfinished / "files" if resume else self._scratch("partial")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / MANIFEST).unlink(missing_ok=True)
            try:
                started = time.monotonic()
                counts = write(folder)
                seconds = round(time.monotonic() - started, 3)
                self._write_manifest(folder, {**description, "counts": counts, "seconds": seconds})
                _flush_to_disk(folder)
                shutil.rmtree(self.path, ignore_errors=True)
                self.path.parent.mkdir(exist_ok=True)
                folder.rename(self.path)
                shutil.rmtree(self.unfinished, ignore_errors=True)
                shutil.rmtree(self._scratch(PARTS), ignore_errors=True)
            finally:
                shutil.rmtree(self._scratch("partial"), ignore_errors=True)
                self.progress_file.unlink(missing_ok=True)
        return True

    def _write_manifest(self, folder: Path, fields: dict[str, Any]) -> None:
        sizes = _file_sizes(folder)
        checksums = {name: file_checksum(folder / name) for name in sizes}
        manifest = as_keyed({"format": FORMAT_VERSION, **fields, "files": sizes, OF_FILES: checksums})
        manifest[OF_MANIFEST] = manifest_checksum(manifest, self.key)
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))

    def _fault_of_manifest(self) -> Faults:
        return {MANIFEST: CHANGED if self.exists() and (self.path / MANIFEST).exists() else MISSING}

    def _faults_of_size(self, sizes: dict[str, int]) -> Faults:
        faults = {}
        for name, size in sizes.items():
            try:
                if (self.path / name).stat().st_size != size:
                    faults[name] = RESIZED
            except (FileNotFoundError, NotADirectoryError):
                faults[name] = MISSING
        return faults

    def _scratch(self, suffix: str) -> Path:
        return self.store / ".scratch" / f"{self.stage}-{self.key}.{suffix}"


def stored_manifests(store: Path, stage: str) -> dict[str, dict[str, Any]]:
    """The manifest of each of the stage's entries, by the entry's name."""
    entries = [Entry(store, stage, folder.name) for folder in sorted(store.glob(f"{stage}/*/"))]
    return {entry.name: manifest for entry in entries if (manifest := entry.manifest())}


def _sizes_within(manifest: dict[str, Any], parts: Collection[str]) -> dict[str, int]:
    """The stored size of each file that is one of the parts, or lies in one."""
    if WHOLE in parts:
        return manifest["files"]
    folders = tuple(f"{part}/" for part in parts)
    return {name: size for name, size in manifest["files"].items() if name in parts or name.startswith(folders)}


def _is_sound(manifest: dict[str, Any], folder: Path, name: str) -> bool:
    try:
        if has_checksums(manifest):
            return file_checksum(folder / name) == manifest[OF_FILES][name]
        if without_checksums.is_fingerprinted(manifest, name):
            return without_checksums.matches_fingerprint(manifest, folder / name)
    except OSError as error:
        # A bad sector, or a file system whose own checksum fails.
        if error.errno == errno.EIO:
            return False
        raise
    return True


def _file_sizes(folder: Path) -> dict[str, int]:
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def _flush_to_disk(folder: Path) -> None:
    """Forces the files onto the disk. Otherwise a power cut could keep the rename and lose the contents."""
    for name in _file_sizes(folder):
        with (folder / name).open("r+b") as file:
            os.fsync(file.fileno())
