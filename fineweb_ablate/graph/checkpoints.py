"""Another trainer's checkpoints as the runs of an experiment, and the tasks that describe and score them.

A checkpoint's scores are keyed on its files' content. So they are found again after it has moved, in any experiment.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.outside import NOT_TRACKED, match_variants, spelled_as, usual_baseline
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.checkpoint_list import MODEL_CONFIG, NO_STEP, Checkpoint, list_checkpoints
from fineweb_ablate.graph.evals import eval_model_tasks
from fineweb_ablate.inputs.digests import file_digests
from fineweb_ablate.inputs.models import DEFAULT_REVISION, Pretrained, files_of, find_model
from fineweb_ablate.stages.model_facts import MODEL_FACTS
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Task, library_versions, modified_times
from fineweb_ablate.text import unknown

WEIGHTS = re.compile(r"model.*\.safetensors|pytorch_model.*\.bin")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json")
# A trainer's own state is often the larger part, and is deleted once the run is over. Scoring reads none of it.
TRAINER_STATE = re.compile(r"(optimizer|scheduler|scaler|rng_state|trainer_state|training_args)\b.*|rng_state_.*")


class OutsideGraph:
    """The runs that `checkpoints=` names. They are listed once, so a command's later jobs see the same ones."""

    def __init__(self, experiment: Experiment) -> None:
        self.config = config = experiment.config
        _check_settings(experiment)
        self.path = Path(str(config.checkpoints)).expanduser().absolute()
        checkpoints, self.notes = list_checkpoints(self.path)
        self.as_listed = checkpoints
        if experiment.variants:
            name = config.experiment.name or experiment.variants[0]
            names = (checkpoint.variant for checkpoint in checkpoints)
            matched = match_variants(names, experiment.variants, name, where=self.path.name)
            checkpoints = [checkpoint._replace(variant=matched[checkpoint.variant]) for checkpoint in checkpoints]
        listed = _by_run_and_step(checkpoints)
        found = dict.fromkeys(run.variant for run in listed)
        self.variants = [variant for variant in experiment.variants or found if variant in found]
        self.baseline = _baseline(config.experiment.baseline, self.variants)
        self.references = _references(experiment, self.variants, self.baseline)

        # Why each run that is listed cannot be judged.
        self.unfinished = _unfinished(listed, config.scale.checkpoints_averaged)
        finished = [run for run in listed if run not in self.unfinished]
        finished.sort(key=lambda run: (self.variants.index(run.variant), run.seed))
        # The steps that are scored. Curves need the same ones of every run.
        self.steps = sorted(set.intersection(*(set(listed[run]) for run in finished)))
        self.runs = {run: {step: listed[run][step] for step in self.steps} for run in finished}
        if other_steps := sorted({step for run in finished for step in listed[run]} - set(self.steps)):
            self.notes.append(f"Only steps that all runs have are scored, which leaves out: {_listed(other_steps)}.")

    @cached_property
    def models(self) -> dict[Run, dict[int, Pretrained]]:
        """Each run's model at each step. The first use of a folder reads all its weights, to hash them."""
        checkpoints = [checkpoint for steps in self.runs.values() for checkpoint in steps.values()]
        folders = [Path(checkpoint.location) for checkpoint in checkpoints if Path(checkpoint.location).is_absolute()]
        files = {str(folder): _files_of_model(folder) for folder in folders}
        all_files = [file for of_folder in files.values() for file in of_folder]
        digests = dict(zip(all_files, file_digests(all_files, self.config.store), strict=True))

        def model_at(location: str) -> Pretrained:
            if location not in files:
                return find_model("checkpoints", location, self.config.store)
            identity = {file.name: digests[file] for file in files[location]}
            return Pretrained(location, DEFAULT_REVISION, identity, modified_times(files[location]))

        models = {
            run: {step: model_at(checkpoint.location) for step, checkpoint in steps.items()}
            for run, steps in self.runs.items()
        }
        _refuse_copies({run: _weights_key(steps[self.steps[-1]]) for run, steps in models.items()})
        return models

    @property
    def weights_as_listed(self) -> dict[str, list[str] | None]:
        """For `changed_checkpoints`: the digests of each listed checkpoint's weights, or None if they are not read."""
        identities = {model.location: model.identity for steps in self.models.values() for model in steps.values()}
        weights: dict[str, list[str] | None] = {}
        for checkpoint in self.as_listed:
            identity = identities.get(checkpoint.location)
            weights[_listed_name(checkpoint)] = _weight_digests(identity) if isinstance(identity, dict) else None
        return weights

    def weights_key(self, run: Run) -> str:
        """Equal for two runs that end with the same weights."""
        return _weights_key(self.models[run][self.steps[-1]])

    @cached_property
    def facts(self) -> dict[tuple[Run, int], Task]:
        """The task that describes each checkpoint. Those with the same files besides their weights share one."""
        distinct: dict[str, Task] = {}
        facts = {}
        for run, steps in self.models.items():
            for step, model in steps.items():
                identity = model.identity
                if isinstance(identity, dict):
                    identity = {name: digest for name, digest in identity.items() if not WEIGHTS.fullmatch(name)}
                task = Task(
                    MODEL_FACTS,
                    f"model_facts {label_of(run, step)}",
                    identity={"model": identity, "libraries": library_versions("transformers")},
                    context={"model": model.location, "revision": model.revision},
                    files=model.files,
                )
                facts[run, step] = distinct.setdefault(task.key, task)
        return facts

    def evals(self, run: Run, items: Mapping[str, Entry]) -> dict[int, list[Task]]:
        """The tasks that score each of a run's checkpoints, by step."""
        return {
            step: eval_model_tasks(model, items, self.config, label_of(run, step), is_last=step == self.steps[-1])
            for step, model in self.models[run].items()
        }


def label_of(run: Run, step: int) -> str:
    return str(run) if step == NO_STEP else f"{run} step {step}"


def changed_checkpoints(path: Path, weights: Mapping[str, list[str] | None], store: Path) -> list[str]:
    """The checkpoints that `path` lists now, and that are new or have other weights than `weights_as_listed` had."""
    changed = []
    for checkpoint in list_checkpoints(path).checkpoints:
        name, folder = _listed_name(checkpoint), Path(checkpoint.location)
        if name not in weights:
            changed.append(name)
        elif weights[name] is not None and folder.is_absolute():
            files = [file for file in files_of(folder) if WEIGHTS.fullmatch(file.name)]
            if files and file_digests(files, store) != weights[name]:
                changed.append(name)
    return changed


def _listed_name(checkpoint: Checkpoint) -> str:
    return label_of(Run(checkpoint.variant, checkpoint.seed), checkpoint.step)


def _check_settings(experiment: Experiment) -> None:
    config = experiment.config
    if config.eval.checkpoint:
        raise UserError("Give either eval.checkpoint, for one model, or checkpoints, for an experiment's.")
    if experiment.is_narrowed:
        raise UserError("checkpoints are scored all together, and take no variant= or seed=. List some in a CSV file.")
    if config.tracker.name != "none":
        raise UserError(NOT_TRACKED)
    if config.experiment.design == "factorial":
        raise UserError(
            "checkpoints are compared variant by variant. For a factorial design, score them with `eval` and without "
            "experiment=, and judge the scores with fineweb_ablate.effects."
        )


def _by_run_and_step(checkpoints: Sequence[Checkpoint]) -> dict[Run, dict[int, Checkpoint]]:
    runs: dict[Run, dict[int, Checkpoint]] = {}
    for checkpoint in checkpoints:
        run = Run(checkpoint.variant, checkpoint.seed)
        first = runs.setdefault(run, {}).setdefault(checkpoint.step, checkpoint)
        if first is not checkpoint:
            raise UserError(
                f"checkpoints: {label_of(run, checkpoint.step)} is both {first.location} and {checkpoint.location}. "
                "Each checkpoint needs a variant, a seed and a step of its own."
            )
    return runs


def _baseline(typed: str | None, variants: Sequence[str]) -> str:
    if not typed:
        return usual_baseline(variants) or variants[0]
    baseline = spelled_as(typed, variants)
    if not baseline:
        raise UserError(f"The baseline has no checkpoints. {unknown('variant', typed, variants)}")
    return baseline


def _references(experiment: Experiment, variants: Sequence[str], baseline: str) -> dict[str, str]:
    references = {name: experiment.references.get(name, baseline) for name in variants if name != baseline}
    for name, reference in references.items():
        if reference not in variants:
            raise UserError(f"Variant {name} is compared with {reference}, which has no checkpoints.")
    return references


def _unfinished(runs: Mapping[Run, Mapping[int, Checkpoint]], averaged: int) -> dict[Run, str]:
    """The runs that stop before most others do. A run that ends in any other way cannot be compared, and is refused."""
    endings = {run: tuple(sorted(steps)[-averaged:]) for run, steps in runs.items()}
    counts = Counter(endings.values())
    usual = max(counts, key=lambda ending: (counts[ending], ending[-1]))
    example = next(run for run in runs if endings[run] == usual)
    unfinished = {}
    for run, ending in endings.items():
        if ending[-1] != NO_STEP and ending[-1] < usual[-1]:
            unfinished[run] = f"its last checkpoint is at step {ending[-1]}, and the others' at {usual[-1]}"
        elif ending != usual:
            raise UserError(
                f"A run's score is the mean of its last checkpoints, which must be at the same steps in all runs. "
                f"{run} has {_listed(ending)}, and {example} has {_listed(usual)}. Wait for the runs that are behind, "
                "or list like checkpoints in a CSV file. With scale.checkpoints_averaged=1, only the last must agree."
            )
    return unfinished


def _files_of_model(folder: Path) -> list[Path]:
    files = [file for file in files_of(folder) if not TRAINER_STATE.fullmatch(file.name)]
    names = [file.name for file in files]
    if MODEL_CONFIG not in names or not any(map(WEIGHTS.fullmatch, names)):
        raise UserError(
            f"checkpoints: {folder} lacks {MODEL_CONFIG} or its weights. Save the model with save_pretrained."
        )
    # Without these, transformers may make up a tokenizer that has no vocabulary.
    if not set(TOKENIZER_FILES) & set(names):
        raise UserError(
            f"checkpoints: {folder} has no tokenizer. Save it there with tokenizer.save_pretrained, "
            "or copy in the files of an export's tokenizer/."
        )
    return files


def _weights_key(model: Pretrained) -> str:
    if isinstance(model.identity, str):
        return key_of(model.identity)
    return key_of(_weight_digests(model.identity))


def _weight_digests(digests_by_file: Mapping[str, str]) -> list[str]:
    return [digest for name, digest in digests_by_file.items() if WEIGHTS.fullmatch(name)]


def _refuse_copies(weights: Mapping[Run, str]) -> None:
    """One model under two seeds would pass for runs with no noise. Two variants may share a seed's run."""
    first_runs: dict[str, Run] = {}
    for run, key in weights.items():
        first = first_runs.setdefault(key, run)
        if first.seed != run.seed:
            raise UserError(f"checkpoints: {first} and {run} have the very same weights, so they are one run.")


def _listed(steps: Sequence[int]) -> str:
    return "no step" if list(steps) == [NO_STEP] else ", ".join(map(str, steps))
