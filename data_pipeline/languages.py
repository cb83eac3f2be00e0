"""Languages by FineWeb2's names, such as spa_Latn, from datatrove's table of word splitters."""

import csv
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from data_pipeline import DataError


class Language(NamedTuple):
    """A language written in one script."""

    # Its ISO 639 codes, which name no script: that of two letters if there is one, then that of three.
    codes: list[str]
    # Whether this is the script that the language is usually written in.
    is_main_script: bool


@cache
def known_languages() -> dict[str, Language]:
    """The languages that have a word splitter, by name."""
    table = (files("datatrove") / "assets" / "tokenizer_assignment.csv").read_text("utf-8")
    languages = {}
    for row in csv.DictReader(table.splitlines()):
        if row["type"]:
            languages[f"{row['code_3']}_{row['script']}"] = Language(
                codes=[code for code in (row["code_1"], row["code_3"]) if code],
                is_main_script=row["default_script"] == "TRUE",
            )
    return languages


@cache
def word_splitter(language: str) -> Callable[[str], list[str]]:
    """datatrove's function that splits a text of this language into words."""
    from datatrove.utils.word_tokenizers import load_word_tokenizer

    try:
        split = load_word_tokenizer(language).word_tokenize
        split("It loads at first use.")
    except Exception as error:  # Each splitter has its own error types. One that is missing names its package.
        raise DataError(f"Cannot split {language} into words: {error}") from error
    return split
