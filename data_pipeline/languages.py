"""Languages by FineWeb2's names, such as spa_Latn, from datatrove's table of word splitters."""

import csv
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from data_pipeline import DataError
from data_pipeline.pieces import NEWLINE, pieces

# A splitter takes hundreds of bytes for each word, so a longer line is cut: at its last space that fits, if it has one.
LONGEST_LINE = 2**19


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


def word_batches_in(language: str, text: str) -> Iterator[list[str]]:
    """The words of a text in this language, a list at a time. A long text is cut between lines."""
    split = word_splitter(language)
    for piece in pieces(text, NEWLINE):
        start = 0
        while len(piece) - start > LONGEST_LINE:
            space = piece.rfind(" ", start + 1, start + LONGEST_LINE)
            stop = space if space > 0 else start + LONGEST_LINE
            yield split(piece[start:stop])
            start = stop
        yield split(piece[start:])
