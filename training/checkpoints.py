"""The saved states that a run resumes from, on any number of ranks."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from training import TrainingError
from training.config import RunConfig
from training.world import PATIENCE

FORMAT_VERSION = 1
MANIFEST = "checkpoint.json"
KEPT = 2


class Checkpoints:
    """Every rank calls each method. A folder gets its final name once it is whole, and only then are others pruned."""

    def __init__(self, run: RunConfig, rank: int, notify: Callable[[str], None]) -> None:
        self.run, self.folder, self.rank, self.notify = run, run.resume_folder, rank, notify
        # The writer's collectives would deadlock with training's on a shared group.
        self.group = dist.new_group(backend="gloo", timeout=PATIENCE)
        self.finisher = ThreadPoolExecutor(1)
        self.saving: Future[None] | None = None

    def load(self, state: dict[str, Any]) -> int:
        """Fill `state` from the newest sound checkpoint, and return its step, or 0."""
        choice = [self._choose() if self.rank == 0 else 0]
        dist.broadcast_object_list(choice, group=self.group, src=0)
        if choice[0]:
            dcp.load(state, checkpoint_id=self._path(choice[0]), process_group=self.group)
        return choice[0]

    def save(self, state: dict[str, Any], step: int) -> None:
        """Copy `state` now, and write it in the background."""
        self.wait()
        outputs = {} if self.rank else {name: path.stat().st_size for name, path in _files(self.run.out).items()}
        partial = self._path(step).with_suffix(".partial")
        writing = dcp.async_save(state, storage_writer=_Writer(partial), process_group=self.group)
        self.saving = self.finisher.submit(self._finish, writing, partial, outputs)

    def wait(self) -> None:
        if self.saving:
            self.saving.result()

    def raise_if_failed(self) -> None:
        if self.saving and self.saving.done():
            self.saving.result()

    def _finish(self, writing: Any, partial: Path, outputs: dict[str, int]) -> None:
        try:
            writing.result()
            if self.rank == 0:
                self._commit(partial, outputs)
        except (OSError, dcp.CheckpointException) as error:
            shutil.rmtree(partial, ignore_errors=True)
            cause = error if isinstance(error, OSError) else next(iter(error.failures.values()))[0]
            message = f"Cannot write {partial.with_suffix('')}: {cause}. Earlier checkpoints are intact."
            raise TrainingError(message) from error

    def _commit(self, partial: Path, outputs: dict[str, int]) -> None:
        digests = {name: _sha256(path) for name, path in _files(partial).items()}
        manifest = {"format": FORMAT_VERSION, "run": self.run.identity, "sha256": digests, "outputs": outputs}
        (partial / MANIFEST).write_text(json.dumps(manifest, indent=1))
        for path in (partial / MANIFEST, *(self.run.out / name for name in outputs)):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        partial.rename(partial.with_suffix(""))
        for step in self._steps()[KEPT:]:
            shutil.rmtree(self._path(step))

    def _choose(self) -> int:
        for leftover in self.folder.glob("*.partial"):
            shutil.rmtree(leftover)
        steps = self._steps()
        for step, earlier in zip(steps, [*steps[1:], 0], strict=False):
            if not (damage := self._damage(self._path(step))):
                self.notify(f"Resuming after step {step}.")
                return step
            fallback = f"step {earlier}" if earlier else "the start"
            self.notify(f"The checkpoint of step {step} is damaged: {damage}. Falling back to {fallback}.")
            # Left in place, it would outlive sound ones in the pruning.
            shutil.rmtree(self._path(step))
        return 0

    def _damage(self, folder: Path) -> str | None:
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format"] > FORMAT_VERSION:
                raise TrainingError(f"{folder} has format {manifest['format']}, from a newer fineweb-ablate. Upgrade.")
            if differing := [key for key, value in self.run.identity.items() if manifest["run"].get(key) != value]:
                raise TrainingError(f"{folder} is from a run with another {', '.join(differing)}. Move or delete it.")
            changed = [name for name, digest in manifest["sha256"].items() if _sha256(folder / name) != digest]
            outputs = {self.run.out / name: size for name, size in manifest["outputs"].items()}
        except FileNotFoundError as error:
            return f"{error.filename} is missing"
        except (ValueError, KeyError):
            return f"{MANIFEST} cannot be read"
        if changed:
            return f"{changed[0]} has changed"
        # The log and the exports up to this step will not be written again. They may only have been moved for room.
        if lost := [path for path, size in outputs.items() if not path.exists() or path.stat().st_size < size]:
            raise TrainingError(
                f"{lost[0]} is missing or cut short. Put it back, or delete {folder} to train it again."
            )
        return None

    def _steps(self) -> list[int]:
        names = (path.name for path in self.folder.glob("*"))
        return sorted((int(name) for name in names if name.isdigit()), reverse=True)

    def _path(self, step: int) -> Path:
        return self.folder / str(step)


class _Writer(dcp.FileSystemWriter):
    def write_data(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().write_data(*arguments, **options)
        except RuntimeError as error:
            # torch.save words a full disk as a fault in its own format.
            raise error.__context__ or error from None


def _files(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
