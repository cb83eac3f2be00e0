"""Language identification with a fastText model."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from data_pipeline import DataError

LABEL_PREFIX = "__label__"


class Language(NamedTuple):
    language_score: float


def language_score(text: str, language: str = "en", model: Path = Path("lid.176.ftz")) -> Language:
    labels, scores = _load(model, language).predict(text.replace("\n", " "), k=-1)
    return Language(dict(zip(labels, scores, strict=True)).get(LABEL_PREFIX + language, 0.0))


@cache
def _load(model: Path, language: str) -> Any:
    # fasttext.load_model does the same, and prints a deprecation notice.
    from fasttext.FastText import _FastText

    try:
        classifier = _FastText(str(model))
    except ValueError as error:
        raise DataError(f"{model} is not a fastText model: {error}") from error
    known = [label.removeprefix(LABEL_PREFIX) for label in classifier.labels]
    if language not in known:
        nearest = ", ".join(get_close_matches(language, known, cutoff=0))
        raise DataError(f"{model.name} has no language {language!r}. Its nearest codes are {nearest}.")
    return classifier
