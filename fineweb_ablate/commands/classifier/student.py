"""classifier train and classifier test."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from data_pipeline.classifiers import fast_text
from data_pipeline.classifiers.agreement import agreement, rounded
from data_pipeline.classifiers.labels import TOP_SCORE, read_labels
from data_pipeline.models import Model
from fineweb_ablate.commands.classifier.examples import Examples, gather, on_unscored
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.calls import bind
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.inputs.models import files_of, identity_of, locate, pinned
from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.stages.devices import data_device_setting
from fineweb_ablate.stages.embed import EMBED
from fineweb_ablate.stages.score import SCORE
from fineweb_ablate.store.user_files import user_folder
from fineweb_ablate.workflow.documents import Documents

MARKER = "student.json"


def train(experiment: Experiment, documents: Documents) -> Outcome:
    config, settings = experiment.config, experiment.config.classifier
    _check_replaceable(out := Path(config.out or "student").expanduser().absolute())
    encoder = locate(settings.encoder) if settings.student == "encoder" else None
    if encoder:
        _embeddings(experiment, documents, encoder, ["A trial."])
    examples = gather(experiment, documents)
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        (folder := Path(scratch) / "new").mkdir()
        scores = (
            _fit_head(experiment, documents, encoder, examples, folder)
            if encoder
            else _fit_fasttext(examples, settings.seed, folder)
        )
        figures = agreement(examples.held_out, scores, examples.threshold, examples.top)
        summary = {"student": settings.student, "trained_on": len(examples.training.texts), "held_out": figures}
        with user_folder(str(folder), MARKER) as student:
            student.mark_as_written(files=sorted(student.names()), **summary)
        _check_replaceable(out)
        if out.exists():
            shutil.move(out, Path(scratch) / "old")
        folder.rename(out)
    rule = f"{{signal: classifier, min: {examples.threshold - 0.5}, args: {{model: {config.out or 'student'}}}}}"
    said = f"Trained on {summary['trained_on']:,} documents, and saved to {out}. As a rule: {rule}"
    return Outcome(summary | {"out": str(out)}, [*_display(figures), said], examples.notes + _on_cut(figures, scores))


def test(experiment: Experiment, documents: Documents) -> Outcome:
    settings, store = experiment.config.classifier, experiment.config.store
    if not settings.labels:
        raise UserError("classifier test needs classifier.labels=FILE, and takes classifier.model.")
    labelled = read_labels(settings.labels.expanduser())
    call = bind("classifier", None, {"model": settings.model, "max_tokens": settings.max_tokens})
    context = {"call": call.pinned(store), "device": data_device_setting(experiment.config.executor)}
    scores = documents.values_of(SCORE, labelled.texts, call.identity(store), context, call.files)
    figures = agreement(labelled, scores, settings.threshold, TOP_SCORE)
    notes = on_unscored(labelled.unscored) + _on_cut(figures, scores)
    if scores.min() >= 0 and scores.max() < 1.001:
        notes.append("Every score is from 0 to 1, unlike the labels, so only the rank correlation means anything.")
    return Outcome({"held_out": figures}, _display(figures), notes)


def _on_cut(figures: Mapping[str, Any], scores: np.ndarray) -> list[str]:
    """A weak student's scores crowd around their mean."""
    good, kept = figures["baseline"]["precision"], np.mean(scores >= figures["threshold"] - 0.5)
    if good / 2 <= kept <= good * 2 or not good:
        return []
    return [f"It keeps {kept:.1%}. For the labels' {good:.1%}, cut at min: {np.quantile(scores, 1 - good):.3g}."]


def _check_replaceable(out: Path) -> None:
    """The whole folder is replaced, so all in it must be an earlier student's."""
    with user_folder(str(out), MARKER) as folder:
        folder.check_empty_or_earlier("student", allow_additions=False)
        folder.check_replaceable(name for name in folder.names() if name != MARKER)


def _fit_fasttext(examples: Examples, seed: int, out: Path) -> np.ndarray:
    labels = list(map(str, rounded(examples.training.scores, examples.top)))
    fast_text.train(examples.training.texts, labels, seed, out)
    return fast_text.score(examples.held_out.texts, out / fast_text.STUDENT_FILE, None)


def _fit_head(
    experiment: Experiment, documents: Documents, encoder: Model, examples: Examples, out: Path
) -> np.ndarray:
    from data_pipeline.classifiers.head import fit_head, save_student

    training, held_out = (
        _embeddings(experiment, documents, encoder, own.texts) for own in (examples.training, examples.held_out)
    )
    head = fit_head(training, np.array(examples.training.scores))
    save_student(pinned(encoder, experiment.config.store), head, experiment.config.classifier.max_tokens, out)
    return head.score(held_out)


def _embeddings(experiment: Experiment, documents: Documents, encoder: Model, texts: Sequence[str]) -> np.ndarray:
    store, length = experiment.config.store, {"max_tokens": experiment.config.classifier.max_tokens}
    identity = {"encoder": identity_of(encoder, store)}
    context = {"encoder": pinned(encoder, store), "device": data_device_setting(experiment.config.executor)}
    return documents.values_of(EMBED, texts, identity | length, context | length, files_of(encoder))


def _display(figures: Mapping[str, Any]) -> list[Any]:
    keys = ("f1", "precision", "recall", "spearman")
    rows = [["classifier", *map(figures.get, keys)], ["keep all, rank by length", *map(figures["baseline"].get, keys)]]
    title = f"{figures['documents']:,} held out, good from {figures['threshold']}"
    confusion = [[str(score), *row] for score, row in enumerate(figures["confusion"])]
    return [
        render(Table([Column(title), *(Column(key, ".3f") for key in keys)], rows)),
        render(Table([Column("label, by guess"), *(Column(row[0], ",") for row in confusion)], confusion)),
    ]
