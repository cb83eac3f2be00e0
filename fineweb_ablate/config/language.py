"""A language's thresholds, in the format of FineWeb2's files, as the defaults of the rules named fw2_..."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import inf
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, FiniteFloat

from fineweb_ablate.config.validation import validate
from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.inputs.assets import cache_folder
from fineweb_ablate.inputs.network import require_network
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.keys import key_of

Threshold = Annotated[FiniteFloat, Field(ge=0)]
PREFIX = "fw2_"
DERIVE = "`fineweb-ablate thresholds` derives them from a reference corpus."


@dataclass(frozen=True)
class Thresholds:
    dup_line_frac: Threshold
    dup_n_grams: tuple[tuple[int, Threshold], ...]
    top_n_grams: tuple[tuple[int, Threshold], ...]
    language_score: Threshold
    # Some files switch it off with -1.
    line_punct_thr: FiniteFloat
    min_avg_word_length: Threshold
    max_avg_word_length: Threshold
    # Despite its name, the least share of words that have a letter.
    max_non_alpha_words_ratio: Threshold
    new_line_ratio: Threshold
    stopwords: Annotated[tuple[str, ...], Field(min_length=2)]

    def __post_init__(self) -> None:
        if [sorted(dict(own)) for own in (self.top_n_grams, self.dup_n_grams)] != [[2, 3, 4], [5, 6, 7, 8, 9, 10]]:
            raise ValueError("top_n_grams needs the lengths 2 to 4, and dup_n_grams 5 to 10")


# For when a language's file is not read. Any bound that a user sets fits with these.
STAND_IN_THRESHOLDS = Thresholds(
    dup_line_frac=inf,
    dup_n_grams=tuple((length, inf) for length in range(5, 11)),
    top_n_grams=tuple((length, inf) for length in range(2, 5)),
    language_score=0,
    line_punct_thr=0,
    min_avg_word_length=0,
    max_avg_word_length=inf,
    max_non_alpha_words_ratio=0,
    new_line_ratio=inf,
    stopwords=(),
)


def language_defaults(config: Config, read: Callable[[str, str], Thresholds], rule: str) -> dict[str, Any]:
    """Nothing is read unless a recipe has such a rule."""
    if not rule.startswith(PREFIX):
        return {}
    if not config.language:
        raise UserError("FineWeb2's rules need a language, such as language=spa_Latn.")
    own = read(config.language_configs, config.language)
    words = {"language": config.language}
    # All of Gopher's signals take the same arguments, and so are computed together.
    gopher = {"args": words | {"stop_words": list(own.stopwords)}}
    # As in datatrove, a limit of 0 switches one of Gopher's rules off.
    rules: dict[str, dict[str, Any]] = {
        "language": {"min": own.language_score, "args": words | {"model": config.language_model, "if_first": True}},
        "minhash": {"args": words},
        **dict.fromkeys(("words", "hashes_per_word", "ellipses_per_word", "bullet_lines", "ellipsis_lines"), gopher),
        "stop_words": gopher,
        "repeated_lines": gopher | {"max": own.dup_line_frac or float("inf")},
        **{f"top_{n}gram": gopher | {"max": limit} for n, limit in own.top_n_grams},
        **{f"repeated_{n}grams": gopher | {"max": limit} for n, limit in own.dup_n_grams},
        "mean_word_length": gopher | {"min": own.min_avg_word_length, "max": own.max_avg_word_length or float("inf")},
        "words_with_letters": gopher | {"min": own.max_non_alpha_words_ratio},
        "punctuated_lines": {"min": own.line_punct_thr, "args": words},
        "duplicated_line_characters": {"args": words},
        "newlines_per_word": {"max": own.new_line_ratio, "args": words},
    }
    return dict(rules.get(rule.removeprefix(PREFIX), {}))


@cache
def read_thresholds(place: str, language: str) -> Thresholds:
    location = f"{place.rstrip('/')}/{language}.yml"
    file = _downloaded(location) if place.startswith(("http://", "https://")) else Path(location).expanduser()
    if not file.is_file():
        raise UserError(f"There are no thresholds for {language} at {location} (language_configs). {DERIVE}")
    try:
        # Every value stays text, since "no", "on" and "y" are stop words.
        values = yaml.load(file.read_bytes(), yaml.BaseLoader)
        if isinstance(values, dict) and (newer := values.pop("format", "1")) != "1":
            raise UserError(f"it has format {newer}, from a newer fineweb-ablate.")
        return validate(Thresholds, values)
    except (UserError, yaml.YAMLError) as error:
        raise UserError(f"{location}: {error}") from error


def _downloaded(url: str) -> Path:
    file = cache_folder() / "language-configs" / f"{key_of(url)}.yml"
    if not file.exists():
        import requests

        require_network(url)
        try:
            if (response := requests.get(url, timeout=60)).status_code != requests.codes.not_found:
                response.raise_for_status()
                write_whole(file, response.content)
        except requests.RequestException as error:
            raise StageFailed(f"Cannot fetch {url}: {error}. language_configs=DIR reads a folder.") from error
    return file
