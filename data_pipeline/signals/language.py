"""Language identification with a fastText model."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import NamedTuple

from data_pipeline import DataError
from data_pipeline.classifiers.fast_text import LABEL_PREFIX, as_line, load
from data_pipeline.languages import known_languages
from data_pipeline.models import Model


class Language(NamedTuple):
    language_score: float


def language_score(
    text: str, language: str = "en", model: Model = Path("lid.176.ftz"), if_first: bool = False
) -> Language:
    """The model's probability that the text is in `language`. With `if_first`, 0 if another language scores higher."""
    labels, probabilities = load(model).predict(as_line(text), k=1 if if_first else -1)
    by_label = dict(zip(labels, probabilities, strict=True))
    return Language(by_label.get(_label(model, language), 0.0))


@cache
def _label(model: Model, language: str) -> str:
    """The model's label for a language.

    A model that knows no scripts, such as lid.176, has spa_Latn as es. That holds only for a language's main script:
    its hi is not hin_Latn.
    """
    model_codes = [label.removeprefix(LABEL_PREFIX) for label in load(model).labels]
    candidates = [language]
    known = known_languages().get(language)
    if known and known.is_main_script:
        candidates += known.codes
    for code in candidates:
        if code in model_codes:
            return LABEL_PREFIX + code
    nearest = ", ".join(get_close_matches(language, model_codes, cutoff=0))
    raise DataError(f"{Path(str(model)).name} has no language {language!r}. Its nearest codes are {nearest}.")
