"""Why a task that was done under the same label must be done again, and when that needs the user's consent."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from data_pipeline.masks import Bounds
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.scale import ScaleConfig
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.results.catalog_files import read_with_results
from fineweb_ablate.results.changes import changed_code
from fineweb_ablate.store.damage import known_damage
from fineweb_ablate.store.keys import as_keyed
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import Entries, Recorder, read_records
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.text import counted

# Above scale=20m, which takes an H100 a few minutes.
LARGE_RUN_FLOPS = 2e17
# What a changed digest stands for.
DIGESTS = {
    "code": "its code",
    "file": "the input file",
    "files_key": "one of its input files",
    "stream": "its tokens",
    "tokenizer": "the tokenizer",
    "start_from": "scale.start_from",
}
# Under another command line these are new work, which supersedes nothing.
STAGES_OF_A_SCALE = ("tokenizer", "stream", "mix")
DEFAULT_BOUNDS = {field.name: field.default for field in fields(Bounds)}
FILES_LOST = "its files are missing or cut short"

Manifest = Mapping[str, Any]


class History:
    """The entries that this experiment, and others of its name, have had under each label."""

    def __init__(self, experiment: Experiment, recorder: Recorder) -> None:
        self._store = Store(experiment.config.store)
        # A ladder has each label at several scales, so only the settings tell which run an entry is.
        self._of_this_experiment = {} if experiment.config.experiment.scales else recorder.earlier
        records = read_records(self._store.folder)
        self._of_its_name = [
            recorder.earlier,
            *(record.entries for record in records if record.name == experiment.name),
        ]
        results = read_with_results(self._store, recorder.id)
        # How this release differs from the one that made the experiment's results.
        self.changed_code = changed_code(results.origins) if results else []

    def has_finished(self, run_label: str, scale: ScaleConfig) -> bool:
        """Whether that run has been trained before. At another scale on the command line, it is a new run."""
        trained_as = as_keyed({"model": scale.model, "train": scale.train}).items()
        at_this_scale = (trained_as <= run["settings"].items() for run in self._manifests(run_label, self._of_its_name))
        return bool(self._manifests(run_label, [self._of_this_experiment])) or any(at_this_scale)

    def why_stale(self, task: Task) -> list[str]:
        """Empty for new work, and for work that is stale only because what it reads is."""
        entry = self._store.entry(task)
        if entry.exists():
            return [f"{task.name} is damaged" if known_damage(entry) else FILES_LOST]
        records = [self._of_this_experiment] if task.stage.name in STAGES_OF_A_SCALE else self._of_its_name
        earlier = self._manifests(task.label, records)
        return min((list(_changes(manifest, task)) for manifest in earlier), key=len, default=[])

    def why_trained_again(self, task: Task) -> list[str]:
        """Why a finished run would be trained again. Other settings on the command line make a new run."""
        settings = as_keyed(task.settings)
        has_finished_once = (
            self._store.entry(task).path.exists()
            or self._manifests(task.label, [self._of_this_experiment])
            or any(manifest["settings"] == settings for manifest in self._manifests(task.label, self._of_its_name))
        )
        return self.why_stale(task) if has_finished_once else []

    def _manifests(self, label: str, records: Sequence[Entries]) -> list[Manifest]:
        names = dict.fromkeys(name for entries in records for name in sorted(entries.get(label, ())))
        return list(filter(None, (self._store.entry(name).manifest() for name in names)))


def needs_consent(config: Config, has_code_changed: bool = False) -> bool:
    """Whether training a finished run again takes retrain=true: if it is large, or if an upgrade may be the cause."""
    if config.retrain is not None:
        return not config.retrain
    return has_code_changed or config.scale.model.flops_per_token * config.scale.tokens > LARGE_RUN_FLOPS


def check_retraining(untrained: Sequence[Task], history: History, config: Config) -> None:
    if not needs_consent(config, bool(history.changed_code)):
        return
    reasons = {task.label: history.why_trained_again(task) for task in untrained}
    stale = [f"{label}: {'; '.join(why)}." for label, why in reasons.items() if why]
    if stale:
        upgrade = [f"Since they ran, {change}. `report` still gives their verdicts." for change in history.changed_code]
        lines = [
            "These runs have finished before, and are stale:",
            *stale,
            *upgrade,
            "To train them again, set retrain=true.",
        ]
        raise UserError("\n".join(lines))


def _changes(old: Manifest, task: Task) -> Iterator[str]:
    """How the task differs from the one that made that manifest."""
    new = as_keyed(task.description)
    if old["version"] != new["version"]:
        yield "this release computes it differently"
    before = dict(_flattened({**old["settings"], **old["identity"]}))
    after = dict(_flattened({**new["settings"], **new["identity"]}))
    for key in {**before, **after}:
        if before.get(key) != after.get(key):
            yield _describe_change(key, before.get(key), after.get(key))
    if before == after:
        for name, inputs in new["inputs"].items():
            earlier_inputs = old["inputs"].get(name, ())
            if isinstance(inputs, list) and len(inputs) != len(earlier_inputs):
                yield f"it read {counted(len(earlier_inputs), 'input')}, and now reads {len(inputs):,}"
                return


def _describe_change(key: str, was: object, now: object) -> str:
    if any(re.fullmatch(r"[0-9a-f]{16,}", str(value)) for value in (was, now)):
        return f"{DIGESTS.get(key, key)} changed"
    return f"{key} was {'not set' if was is None else was}, and is {'not set' if now is None else now}"


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values under dotted keys, as the user would write them."""
    for key, value in values.items():
        if key == "checks":
            yield from _flattened(_thresholds_by_signal(value), prefix)
        elif isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _thresholds_by_signal(checks: Sequence[Any]) -> dict[str, dict[str, Any]]:
    thresholds: dict[str, dict[str, Any]] = {}
    for _, signal, bounds in checks:
        name = f"{signal} (again)" if signal in thresholds else signal
        thresholds[name] = {side: value for side, value in bounds.items() if value != DEFAULT_BOUNDS.get(side)}
    return thresholds
