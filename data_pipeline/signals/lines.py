"""FineWeb's measures of a document's lines, and C4's counts of sentences and phrases."""

from typing import NamedTuple

from datatrove.utils.text import TERMINAL_PUNCTUATION

from data_pipeline.signals.ratios import ratio, repeated_characters
from data_pipeline.words import count_words_and_sentences, split_words


class LineShape(NamedTuple):
    punctuated_lines: float
    short_lines: float
    duplicated_line_characters: float
    newlines_per_word: float
    sentences: float


def line_shape(
    text: str,
    short_line_length: int = 30,
    marks: str | None = None,
    count_blank_lines: bool = False,
    language: str | None = None,
) -> LineShape:
    """The signals behind FineWeb's own three filters, and C4's count of sentences.

    `marks` are the characters that end a punctuated line: by default, datatrove's for all scripts.
    """
    lines = text.split("\n")
    filled = [line for line in lines if line.strip()]
    counted = lines if count_blank_lines else filled
    newlines = len(lines) - 1
    endings = TERMINAL_PUNCTUATION if marks is None else set(marks)
    words, sentences = count_words_and_sentences(text)
    if language:
        words = len(split_words(text, language))
    return LineShape(
        punctuated_lines=ratio(sum(line[-1] in endings for line in filled), len(counted)),
        short_lines=ratio(sum(len(line) <= short_line_length for line in counted), len(counted)),
        duplicated_line_characters=ratio(repeated_characters(filled), len(text) - newlines),
        newlines_per_word=ratio(newlines, words),
        sentences=sentences,
    )


class LineLength(NamedTuple):
    line_length: float
    words_per_line: float
    few_word_lines: float


def line_length(text: str, few_words: int = 3) -> LineLength:
    """How long the lines are, leaving out blank ones. Here white space alone separates words."""
    lines = [line for line in text.split("\n") if line.strip()]
    word_counts = [len(line.split()) for line in lines]
    return LineLength(
        line_length=ratio(sum(map(len, lines)), len(lines)),
        words_per_line=ratio(sum(word_counts), len(lines)),
        few_word_lines=ratio(sum(count <= few_words for count in word_counts), len(lines)),
    )


class Phrase(NamedTuple):
    phrase_count: float


def phrase_count(text: str, phrase: str) -> Phrase:
    """How often the text holds `phrase`, in any letter case."""
    return Phrase(text.lower().count(phrase.lower()))
