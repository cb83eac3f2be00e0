"""The score of any Hugging Face sequence classifier or fastText model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np

from data_pipeline import DataError
from data_pipeline.classifiers import fast_text
from data_pipeline.constraints import Constraint
from data_pipeline.models import Model


class Classified(NamedTuple):
    classifier: float


def classify(
    texts: Sequence[str],
    device: str,
    model: Model,
    label: Annotated[str | None, Constraint(coerce_numbers_to_str=True)] = None,
    max_tokens: Annotated[int, Constraint(ge=8)] = 512,
    precision: Literal["fp32", "bf16"] = "fp32",
) -> list[Classified]:
    """Each text's score under a Hugging Face sequence classifier or a fastText model.

    This is the signal `classifier`, so its signature defines a rule's arguments.
    """
    scores = score_texts(texts, device, model=model, label=label, max_tokens=max_tokens, precision=precision)
    return [Classified(score) for score in scores]


def score_texts(
    texts: Sequence[str], device: str, model: Model, label: str | None, max_tokens: int, precision: str
) -> np.ndarray:
    """A score for each text. A fastText model ignores `device`, `max_tokens` and `precision`."""
    if file := fasttext_file(model):
        scores = fast_text.score(texts, file, label)
    else:
        from data_pipeline.classifiers import transformer

        scores = transformer.score(
            texts, device=device, model=model, label=label, max_tokens=max_tokens, precision=precision
        )
    if not np.isfinite(scores).all():
        raise DataError(f"{model} gave a score that is not a number.")
    return scores


def can_use_gpu(model: Model, **_: object) -> bool:
    return not fasttext_file(model)


def fasttext_file(model: Model) -> Model | None:
    """The model's file if it is a fastText model, or else None.

    Any single file counts as one, and so does a folder that holds only a fastText student.
    """
    if not isinstance(model, Path):
        return model if model.file else None
    if (model / fast_text.STUDENT_FILE).is_file() and not (model / "config.json").exists():
        return model / fast_text.STUDENT_FILE
    return None if model.is_dir() else model
