"""FineWeb's own measures of a document's lines, and C4's count of sentences."""

from typing import NamedTuple

from datatrove.utils.text import TERMINAL_PUNCTUATION

from data_pipeline.signals.ratios import ratio, repeated_characters
from data_pipeline.words import count_sentences, split_words


class LineShape(NamedTuple):
    punctuated_lines: float
    short_lines: float
    duplicated_line_characters: float
    newlines_per_word: float


def line_shape(text: str, short_line_length: int = 30) -> LineShape:
    lines = [line for line in text.split("\n") if line.strip()]
    newlines = text.count("\n")
    return LineShape(
        punctuated_lines=ratio(sum(line[-1] in TERMINAL_PUNCTUATION for line in lines), len(lines)),
        short_lines=ratio(sum(len(line) <= short_line_length for line in lines), len(lines)),
        duplicated_line_characters=ratio(repeated_characters(lines), len(text) - newlines),
        newlines_per_word=ratio(newlines, len(split_words(text))),
    )


class Sentences(NamedTuple):
    sentences: float


def sentences(text: str) -> Sentences:
    """Counted line by line: no sentence spans two lines."""
    return Sentences(sum(map(count_sentences, text.splitlines())))
