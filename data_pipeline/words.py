"""Words as spaCy's blank English pipeline splits them, each reduced to a hash, a length and some flags.

spaCy splits at white space first, so the words of a chunk between two spaces can be remembered.
"""

import re
import string
import struct
import sys
import unicodedata
from functools import cache, lru_cache
from typing import Any

import numpy as np
from datatrove.utils.text import PUNCTUATION_SET
from xxhash import xxh3_64_intdigest

from data_pipeline.languages import word_batches_in
from data_pipeline.pieces import count_matches, is_long, pieces, substitute, unicode_line_batches, word_batches

# `role` is one byte, padded with a zero: "." for a mark that closes a sentence, "," for other punctuation, "\n" for the
# end of a line, and "w" for all else. So the roles of a text are a string that a pattern can search.
WORD = np.dtype([("hash", "<u8"), ("length", "<u4"), ("flags", "<u2"), ("role", "S2")])
pack_word = struct.Struct("<QIH2s").pack
# The bits of `flags`.
HAS_LETTER = 1
IS_PUNCTUATION = 2
# Among the roles: a closing mark, any other punctuation, and then a word.
NEXT_SENTENCE = re.compile(rb"\.[,\0]*w")
HYPHENATED = re.compile(r"[A-Za-z]+(?:-[A-Za-z]+)+")
SPACE = re.compile(" ")
OTHER_SPACE = re.compile(r"[^\S ]")

# spaCy's time on one chunk is quadratic, so a longer one counts as one word.
LONGEST_SPLIT_CHUNK = 2_000
# No suffix that spaCy splits off is longer, but for a row of full stops.
LONGEST_SUFFIX = 12
CHUNKS_REMEMBERED = 500_000
CHARACTERS_REMEMBERED = 4_000_000
LONGEST_CACHED_WORD = 100
# spaCy splits these marks off the end of any word, but a full stop only after some characters.
MARKS_AFTER_ANY_WORD = frozenset(',;:!?)"”')
BEFORE_FULL_STOP = frozenset(string.ascii_lowercase + string.digits)


def split_words(text: str, language: str | None = None) -> np.ndarray:
    """The text's words, as an array of `WORD`. With a `language`, datatrove splits them, which is far slower."""
    # Several signals ask for the same text in a row. A long one's words are too large to keep.
    return _split_words(text, language) if is_long(text) else _split_remembered(text, language)


def _split_words(text: str, language: str | None) -> np.ndarray:
    splitter = _splitter()
    packed = bytearray()
    if language is None:
        for chunks in word_batches(text):
            packed += splitter.pack(chunks)
    else:
        for words in word_batches_in(language, text):
            packed += b"".join([_pack(word, splitter.closing_marks) for word in words])
    return np.frombuffer(packed, WORD)


_split_remembered = lru_cache(maxsize=1)(_split_words)


def count_words_and_sentences(text: str) -> tuple[int, int]:
    """The text's words, and its sentences as spaCy's sentencizer counts them line by line.

    A sentence starts a line, or starts at the first token after a closing mark that is not punctuation.
    """
    words = sentences = 0
    for batch in unicode_line_batches(text):
        lines = [line.removesuffix(" ") for line in batch if line]
        # spaCy keeps all white space as a token, except one space after a word. Here that token is an empty chunk.
        spaced = (line if line.isprintable() else substitute(OTHER_SPACE, "  ", line) for line in lines)
        roles = bytearray()
        for piece in pieces(" \n ".join(spaced), SPACE):
            tokens = np.frombuffer(_splitter().pack(piece.split(" ")), WORD)
            words += int(np.count_nonzero(tokens["length"]))
            roles += tokens["role"].tobytes()
        sentences += len(lines) + count_matches(NEXT_SENTENCE, bytes(roles))
    return words, sentences


class _Splitter(dict[str, bytes | bytearray]):
    """A cache from each chunk to its words, packed as `WORD` records.

    A chunk that needs spaCy gets an empty bytearray at first, and waits. `_ask_spacy` then fills all of those in place.
    """

    def __init__(self) -> None:
        self.spacy = _import_spacy()
        self.closing_marks = frozenset(self.spacy.pipeline.Sentencizer.default_punct_chars)
        self.english = self.spacy.blank("en").tokenizer
        self.exceptions = self.english.rules
        self.waiting: list[tuple[str, bytearray]] = []
        self.forget()

    def forget(self) -> None:
        """Empty this cache, and spaCy's own."""
        self.clear()
        self.characters = 0
        # Extra white space and the end of a line, which only the count of sentences sees.
        self.update({"": pack_word(0, 0, 0, b"w"), "\n": pack_word(0, 0, 0, b"\n")})
        english = self.english
        # An empty vocabulary computes no attributes for a new word, which is most of spaCy's time.
        self.tokenizer = self.spacy.tokenizer.Tokenizer(
            self.spacy.vocab.Vocab(),
            rules=english.rules,
            prefix_search=english.prefix_search,
            suffix_search=self._find_suffix,
            infix_finditer=english.infix_finditer,
            url_match=english.url_match,
        )

    def pack(self, chunks: list[str]) -> bytes:
        """The words of the chunks, as `WORD` records."""
        if len(self) > CHUNKS_REMEMBERED or self.characters > CHARACTERS_REMEMBERED:
            self.forget()
        parts = list(map(self.__getitem__, chunks))
        if self.waiting:
            self._ask_spacy()
        return b"".join(parts)

    def __missing__(self, chunk: str) -> bytes | bytearray:
        if len(chunk) > LONGEST_SPLIT_CHUNK:
            return _pack(chunk, self.closing_marks)
        packed: bytes | bytearray | None = None if chunk in self.exceptions else self._split_plain(chunk)
        if packed is None:
            packed = bytearray()
            self.waiting.append((chunk, packed))
        self[chunk] = packed
        self.characters += len(chunk)
        return packed

    def _split_plain(self, chunk: str) -> bytes | None:
        """The packed words of a chunk that needs no spaCy, or else None.

        Most chunks are a word, a number or a hyphenated word, perhaps with a mark after it.
        """
        if chunk.isalpha():
            return pack_word(xxh3_64_intdigest(chunk), len(chunk), HAS_LETTER, b"w")
        has_mark = chunk[-1] in MARKS_AFTER_ANY_WORD or (chunk[-1] == "." and chunk[-2:-1] in BEFORE_FULL_STOP)
        word, mark = (chunk[:-1], chunk[-1]) if has_mark else (chunk, "")
        if not (word.isalpha() or word.isdecimal() or HYPHENATED.fullmatch(word)):
            return None
        words = word.replace("-", " - ").split()
        if not self.exceptions.keys().isdisjoint([*words, words[-1] + mark]):
            return None
        return b"".join([_pack(part, self.closing_marks) for part in (*words, *mark)])

    def _ask_spacy(self) -> None:
        """Split all the waiting chunks in one call, since each call costs as much as a chunk."""
        waiting, self.waiting = self.waiting, []
        # A word between the chunks keeps spaCy from seeing one of its exceptions in two of them.
        tokens = self.tokenizer(" x ".join(chunk for chunk, _ in waiting))
        lengths = iter(tokens.to_array("LENGTH").tolist())
        for chunk, packed in waiting:
            start = 0
            while start < len(chunk):
                stop = start + next(lengths)
                packed += _pack(chunk[start:stop], self.closing_marks)
                start = stop
            # That word between the chunks.
            next(lengths, None)

    def _find_suffix(self, text: str) -> re.Match[str] | None:
        """spaCy's search for a suffix, but only near the end: its own tries every position."""
        # No suffix is all letters, unless a digit comes before it.
        if text[-LONGEST_SUFFIX:].isalpha():
            return None
        return self.english.suffix_search(text, len(text.rstrip(".")) - LONGEST_SUFFIX)


def _pack(word: str, closing_marks: frozenset[str]) -> bytes:
    """One word as a `WORD` record."""
    return (_describe_cached if len(word) <= LONGEST_CACHED_WORD else _describe)(word, closing_marks)


def _describe(word: str, closing_marks: frozenset[str]) -> bytes:
    if word.isalpha():
        return pack_word(xxh3_64_intdigest(word), len(word), HAS_LETTER, b"w")
    flags = 0
    if any(map(str.isalpha, word)):
        flags |= HAS_LETTER
    if PUNCTUATION_SET.issuperset(word):
        flags |= IS_PUNCTUATION
    # The flag follows datatrove's list of punctuation, and the role follows Unicode's, as spaCy does.
    if word in closing_marks:
        role = b"."
    elif all(unicodedata.category(character)[0] == "P" for character in word):
        role = b","
    else:
        role = b"w"
    return pack_word(xxh3_64_intdigest(word), len(word), flags, role)


_describe_cached = lru_cache(maxsize=4096)(_describe)
_splitter = cache(_Splitter)


def _import_spacy() -> Any:
    """Import spaCy without torch, which would take seconds and does nothing for a tokenizer."""
    # A module that is None cannot be imported.
    is_hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        import spacy
    finally:
        if is_hidden:
            del sys.modules["torch"]
    return spacy
