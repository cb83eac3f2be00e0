"""Further measures of a document's characters, words and lines, for `discover` to try. White space separates words."""

import math
import re
import unicodedata
import zlib
from collections import Counter
from statistics import median
from typing import NamedTuple

from data_pipeline.signals.ratios import ratio

LINK = re.compile(r"https?://|\bwww\.")
MARKUP = re.compile(r"</?[a-zA-Z][^<>]{0,200}>|&#?\w{2,8};")
# UTF-8 that was read as Latin-1 or Windows-1252, and bytes that could not be read at all.
MISDECODED = re.compile("[ÂÃ][\x80-\xbf]|â€|\ufffd")
SENTENCE_END = re.compile(r"[.!?](?=\s|$)|[\u3002\uff01\uff1f]")
# In characters.
LONG_WORD = 20
SHORT_WORD = 2
LONG_LINE = 200


class Surface(NamedTuple):
    length: float
    # Shares of the characters.
    letters: float
    digits: float
    capitals: float
    white_space: float
    punctuation: float
    symbols: float
    non_ascii: float
    brackets: float
    bars: float
    misdecoded: float
    compression: float
    # Shares of the words.
    distinct_words: float
    commonest_word: float
    long_words: float
    short_words: float
    capitalised_words: float
    upper_case_words: float
    # The words' entropy in bits, and some rates.
    word_entropy: float
    words_per_sentence: float
    commas_per_word: float
    questions_per_word: float
    exclamations_per_word: float
    prices_per_word: float
    links_per_word: float
    markup_per_word: float
    # The lines that are not blank, and their lengths in characters.
    lines: float
    median_line: float
    longest_line: float
    # Shares of the lines that are not blank.
    lower_case_lines: float
    numeric_lines: float
    # A share of the characters.
    text_in_long_lines: float


def surface(text: str) -> Surface:
    words = text.split()
    word_counts = Counter(text.lower().split()).values()
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    line_lengths = list(map(len, lines))
    content = text.encode()

    characters = Counter(text)
    # Each character counts under its Unicode category, such as Lu, and under that category's class, L.
    categories = Counter[str]()
    for character, count in characters.items():
        category = unicodedata.category(character)
        categories.update({category: count, category[0]: count})

    def of_characters(count: int) -> float:
        return ratio(count, len(text))

    def per_word(count: int) -> float:
        return ratio(count, len(words))

    return Surface(
        length=len(text),
        letters=of_characters(categories["L"] + categories["M"]),
        digits=of_characters(categories["Nd"]),
        capitals=of_characters(categories["Lu"]),
        white_space=of_characters(len(text) - sum(map(len, words))),
        punctuation=of_characters(categories["P"]),
        symbols=of_characters(categories["S"]),
        non_ascii=of_characters(len(text) - len(text.encode("ascii", "ignore"))),
        brackets=of_characters(categories["Ps"] + categories["Pe"]),
        bars=of_characters(characters["|"]),
        misdecoded=of_characters(len(MISDECODED.findall(text))),
        compression=ratio(len(zlib.compress(content, 1)), len(content)),
        distinct_words=per_word(len(word_counts)),
        commonest_word=per_word(max(word_counts, default=0)),
        long_words=per_word(sum(len(word) >= LONG_WORD for word in words)),
        short_words=per_word(sum(len(word) <= SHORT_WORD for word in words)),
        capitalised_words=per_word(sum(word[0].isupper() for word in words)),
        upper_case_words=per_word(sum(map(str.isupper, words))),
        word_entropy=sum(per_word(count) * math.log2(len(words) / count) for count in word_counts),
        words_per_sentence=len(words) / max(1, len(SENTENCE_END.findall(text))),
        commas_per_word=per_word(characters[","]),
        questions_per_word=per_word(characters["?"]),
        exclamations_per_word=per_word(characters["!"]),
        prices_per_word=per_word(categories["Sc"]),
        links_per_word=per_word(len(LINK.findall(text))),
        markup_per_word=per_word(len(MARKUP.findall(text))),
        lines=len(lines),
        median_line=median(line_lengths or [0]),
        longest_line=max(line_lengths, default=0),
        lower_case_lines=ratio(sum(line[0].islower() for line in lines), len(lines)),
        numeric_lines=ratio(sum(line[-1].isdigit() for line in lines), len(lines)),
        text_in_long_lines=of_characters(sum(length for length in line_lengths if length >= LONG_LINE)),
    )
