"""MinHash: keys that near-duplicates probably share.

A document is the set of its shingles, which are runs of `ngram` words. Each of `bands * band_size` hash functions gives
its minimum over that set, and each band of minima is hashed to one key. Two documents whose sets have a Jaccard
similarity of s share a key with probability 1 - (1 - s^band_size)^bands: by default, 77% at s = 0.75.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import chain

import numpy as np
import pyarrow as pa
from datatrove.utils.text import PUNCTUATION_TRANS
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from data_pipeline import DataError
from data_pipeline.chunks import Described, in_groups, records_of_texts
from data_pipeline.dedup.keys import Keys
from data_pipeline.languages import word_batches_in
from data_pipeline.ngrams import ngram_hashes
from data_pipeline.pieces import pieces, substitute

# Written to start with one fixed byte, which Python's regular expressions find quickly.
NUMBER = re.compile(rb"00*(?:[.,]0+)?")
NOT_ASCII = re.compile(rb"[\x80-\xff][\x80-\xff]+")
SPACES = re.compile(rb"\s+")
DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
PUNCTUATION_AS_SPACE = bytes(ord(" ") if byte < 128 and byte in PUNCTUATION_TRANS else byte for byte in range(256))
END_OF_CHUNK = b"END"
LONGEST_CACHED_RUN = 100
CHARACTERS_REMEMBERED = 50_000


def signature(text: str, ngram: int = 5, bands: int = 14, band_size: int = 8, language: str | None = None) -> Keys:
    """A key for each band, or none for a document with fewer words than a shingle."""
    return _keys_of([_word_hashes(text, language)], ngram, bands, band_size)[0]


def signatures(
    texts: Sequence[str], ngram: int = 5, bands: int = 14, band_size: int = 8, language: str | None = None
) -> list[Keys]:
    """`signature` of each text, only faster."""
    of_one = partial(signature, ngram=ngram, bands=bands, band_size=band_size, language=language)

    def of_group(group: list[str]) -> list[Keys]:
        return _keys_of(records_of_texts(group, _hash_words_of_chunks), ngram, bands, band_size)

    return list(map(of_one, texts)) if language else in_groups(texts, of_group, of_one)


def _word_hashes(text: str, language: str | None) -> np.ndarray:
    words: Iterable[str | bytes]
    if language:
        spaced = substitute(SPACES, b" ", _normalised(text).strip()).decode()
        words = chain.from_iterable(word_batches_in(language, spaced))
    else:
        words = normalised_words(text)
    return np.fromiter(map(xxh3_64_intdigest, words), np.uint64)


def _hash_words_of_chunks(chunks: pa.StringArray) -> Described:
    """Normalising never reaches across white space, so all the chunks go through it as one text."""
    simplified = [chunk if chunk.isascii() else chunk.lower().translate(_SIMPLIFIED) for chunk in chunks.to_pylist()]
    # Lowering bytes leaves all but ASCII as it is. No capital is left then, so END_OF_CHUNK can be no word of a text.
    content = "\n".join([*simplified, ""]).encode().lower().replace(b"\n", b" " + END_OF_CHUNK + b" ")
    content = NUMBER.sub(b"0", content.translate(DIGITS_AS_ZERO)).translate(PUNCTUATION_AS_SPACE)
    hashes = np.fromiter(map(xxh3_64_intdigest, content.split()), np.uint64)
    ends = np.flatnonzero(hashes == xxh3_64_intdigest(END_OF_CHUNK))
    starts = np.concatenate([[0], ends[:-1] + 1])
    return Described(hashes, starts, ends - starts)


def _keys_of(words_of_texts: Sequence[np.ndarray], ngram: int, bands: int, band_size: int) -> list[Keys]:
    """Each text's keys, from the hashes of its words."""
    if min(ngram, bands, band_size) < 1:
        raise DataError("MinHash needs ngram, bands and band_size of at least 1.")
    shingled = [position for position, words in enumerate(words_of_texts) if len(words) >= ngram]
    keys = [Keys(b"")] * len(words_of_texts)
    if shingled:
        minima = _minima([ngram_hashes(words_of_texts[position], ngram) for position in shingled], bands * band_size)
        for position, of_text in zip(shingled, minima.reshape(-1, bands, band_size), strict=True):
            # Each band has a seed of its own, so that a key can match only the same band of another document.
            keys[position] = Keys(b"".join(map(xxh3_64_digest, of_text, range(bands))))
    return keys


def _minima(shingles_of_texts: Sequence[np.ndarray], functions: int) -> np.ndarray:
    """A row for each text, with each hash function's minimum over its shingles. Each text needs a shingle."""
    starts = np.cumsum([0, *map(len, shingles_of_texts)])[:-1]
    shingles = np.concatenate(shingles_of_texts)
    columns = [np.minimum.reduceat(shingles * multiplier, starts) for multiplier in _multipliers(functions)]
    return np.stack(columns, axis=1)


def normalised_words(text: str) -> Iterator[bytes]:
    """The words as datatrove compares them: in lower case, with every number as 0, and no punctuation or accents."""
    return chain.from_iterable(map(bytes.split, pieces(_normalised(text), SPACES)))


def _normalised(text: str) -> bytes:
    content = text.lower().encode()
    if not text.isascii():
        content = substitute(NOT_ASCII, _simplify_match, content)
    content = substitute(NUMBER, b"0", content.translate(DIGITS_AS_ZERO))
    return content.translate(PUNCTUATION_AS_SPACE)


def _simplify_match(match: re.Match[bytes]) -> bytes:
    run = match[0]
    return _simplify_cached(run) if len(run) <= LONGEST_CACHED_RUN else _simplify(run)


def _simplify(run: bytes) -> bytes:
    """Normalise a run of characters outside ASCII, which the byte tables do not cover."""
    return run.decode().translate(_SIMPLIFIED).encode()


_simplify_cached = lru_cache(maxsize=50_000)(_simplify)


class _Simplified(dict[int, str]):
    """A table for `str.translate` that fills as it is used. It leaves ASCII to the byte tables."""

    def __missing__(self, code: int) -> str:
        if len(self) > CHARACTERS_REMEMBERED:
            self.clear()
        self[code] = chr(code) if code < 128 else _simplify_character(chr(code))
        return self[code]


_SIMPLIFIED = _Simplified()


def _simplify_character(character: str) -> str:
    if character.isspace() or ord(character) in PUNCTUATION_TRANS:
        return " "
    if character.isdecimal():
        return "0"
    return "".join(part for part in unicodedata.normalize("NFD", character) if unicodedata.category(part) != "Mn")


@cache
def _multipliers(count: int) -> np.ndarray:
    """The hash functions, as odd numbers. Multiplying by an odd number permutes the 64-bit integers."""
    return np.array([xxh3_64_intdigest(f"minhash {index}") | 1 for index in range(count)], np.uint64)
