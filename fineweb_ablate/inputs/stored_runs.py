"""A run of this store as a model: `run:demo/raw/1` is the last checkpoint of the experiment demo's raw, with seed 1."""

import re
from dataclasses import dataclass
from pathlib import Path

from fineweb_ablate.errors import UserError
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.text import some_of
from training.config import export_name

PREFIX = "run:"
# A swept variant's name may hold a path.
REFERENCE = re.compile(rf"{PREFIX}(?P<experiment>[^/]+)/(?P<variant>.+)/(?P<seed>[0-9]+)")
RUN_LABEL = re.compile(r"train (?P<variant>.+) seed (?P<seed>[0-9]+)")
RUNS_LISTED = 8


@dataclass(frozen=True)
class StoredRun:
    # Its name, or its id as `gc` lists it.
    experiment: str
    variant: str
    seed: int

    @classmethod
    def parse(cls, reference: str) -> "StoredRun":
        match = REFERENCE.fullmatch(reference)
        if not match:
            raise UserError(f"a run of this store is written {PREFIX}EXPERIMENT/VARIANT/SEED, not {reference!r}.")
        return cls(match["experiment"], match["variant"], int(match["seed"]))

    def __str__(self) -> str:
        return f"{PREFIX}{self.experiment}/{self.variant}/{self.seed}"

    def checkpoint(self, store: Path) -> Path:
        """The folder of its last checkpoint. A name that fits several runs is refused, since they differ."""
        trained = [found for found in _recorded_runs(store) if found.entry.exists()]
        folders = {
            folder: found.by_id
            for found in trained
            if self in (found.by_name, found.by_id) and (folder := _last_checkpoint(found.entry))
        }
        if not folders:
            # Those of the same experiment come first, since only a few are listed.
            others = sorted(
                {found.by_name for found in trained} - {self},
                key=lambda run: (run.experiment != self.experiment, str(run)),
            )
            listed = some_of([str(run) for run in others], RUNS_LISTED)
            raise UserError(
                f"{self} has not been trained in {store}. Train it first. Trained runs: {listed or 'none'}."
            )
        if len(folders) > 1:
            choices = "".join(f"\n  {folder}, of {by_id}" for folder, by_id in folders.items())
            raise UserError(f"{self} fits runs with different settings. Name the folder of one instead:{choices}")
        (folder,) = folders
        if not folder.is_dir():
            raise UserError(f"The last checkpoint of {self}, {folder}, has been deleted.")
        return folder


@dataclass(frozen=True)
class _Recorded:
    by_name: StoredRun
    by_id: StoredRun
    entry: Entry


def _recorded_runs(store: Path) -> list[_Recorded]:
    """Every run that an experiment has trained, or has set out to."""
    # Every worker loads this module, and has no use for records.
    from fineweb_ablate.store.records import readable_records

    runs = []
    for record in readable_records(store):
        for label, names in record.entries.items():
            if match := RUN_LABEL.fullmatch(label):
                by_name = StoredRun(record.name, match["variant"], int(match["seed"]))
                by_id = StoredRun(record.id, match["variant"], int(match["seed"]))
                runs += [_Recorded(by_name, by_id, Entry(store, *name.split("/"))) for name in sorted(names)]
    return runs


def _last_checkpoint(run: Entry) -> Path | None:
    manifest = run.manifest()
    return run.path / export_name(manifest["settings"]["train"]["steps"]) if manifest else None
