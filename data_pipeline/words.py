"""Words and sentences as spaCy's blank English pipeline splits them."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

# spaCy takes quadratic time on a run without spaces, so a longer run counts as one word.
LONGEST_SPLIT_CHUNK = 2_000
# spaCy keeps all white space as a token, except one space after a word.
CHUNKS_AND_GAPS = re.compile(r"\S+|^\s+|\s{2,}|[^\S ]")


@cache
def _english() -> Any:
    import spacy

    return spacy.blank("en")


@cache
def _sentence_marks() -> frozenset[str]:
    from spacy.pipeline import Sentencizer

    return frozenset(Sentencizer.default_punct_chars)


@lru_cache(maxsize=300_000)
def _split_chunk(chunk: str) -> tuple[str, ...]:
    """spaCy splits at white space first, so a chunk's words do not depend on its neighbours."""
    if len(chunk) > LONGEST_SPLIT_CHUNK:
        return (chunk,)
    with _english().memory_zone():
        return tuple(token.text for token in _english().tokenizer(chunk))


def split_words(text: str) -> list[str]:
    return [word for chunk in text.split() for word in _split_chunk(chunk)]


def count_sentences(line: str) -> int:
    """A sentence starts at the first token after a closing mark that is not punctuation."""
    marks = _sentence_marks()
    count, closed = int(bool(line)), False
    for chunk in CHUNKS_AND_GAPS.findall(line):
        for token in _split_chunk(chunk):
            if token in marks:
                closed = True
            elif closed and not all(unicodedata.category(char).startswith("P") for char in token):
                count, closed = count + 1, False
    return count
