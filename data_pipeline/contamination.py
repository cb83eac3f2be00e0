"""The runs of words that documents share with benchmark items, ignoring punctuation and letter case.

A document holds an item if it has any `n` words of it in a row, or all of a shorter item. An item so short that any
text might have it, such as "Ice is cold", is not looked for, and `can_be_found` tells which those are.

Some scripts have no spaces. In Chinese and Japanese each character counts as a word. In Thai, Lao, Khmer, Burmese and
the like, four letters do.

The index is a .npy file of two rows: the sorted hashes of the items' runs, and the number of each one's item.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize

import numpy as np
import regex
from xxhash import xxh3_64_intdigest

from data_pipeline.ngrams import HashScreen, lengthen
from data_pipeline.pieces import pieces

# A shorter item is looked for if it has this many words, and this many bytes of letters and digits in UTF-8.
FEWEST_WORDS = 5
FEWEST_BYTES = 24
LETTERS_PER_WORD = 4

WORD_CHARACTERS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}"
UNSPACED_LETTERS = r"[\w&&[\p{Line_Break=Complex_Context}\p{Javanese}\p{Balinese}]]"
UNSPACED_LETTER = regex.compile(UNSPACED_LETTERS, regex.V1)
# A unit is a word, or one character of a script without spaces. Runs are made of units.
UNIT = regex.compile(rf"[{WORD_CHARACTERS}{UNSPACED_LETTERS}]|[\w--[_{WORD_CHARACTERS}{UNSPACED_LETTERS}]]+", regex.V1)
# A long document is cut before white space or a unit of one character, or else after far more letters than a word has.
SURE_BOUNDARY = rf"[\s{WORD_CHARACTERS}[\p{{L}}&&{UNSPACED_LETTERS}]]"
BETWEEN_UNITS = regex.compile(rf"\G.{{0,1000}}?\K(?={SURE_BOUNDARY})|\G.{{1000}}\K", regex.V1)
ASCII_MARKS_AS_SPACE = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))
# A prompt adds these, and a page that quotes an item may or may not.
PROMPT_LABELS = re.compile(r"\b(?:Question|Answer):")
LONGEST_CACHED_CHUNK = 48


def write_index(items: Sequence[str], n: int, out: Path) -> int:
    """Write the index of the items, and return how many of them can be found."""
    runs = []
    findable = 0
    for item in items:
        unlabelled = PROMPT_LABELS.sub(" ", item)
        item_runs = _runs_of_item(unlabelled, n)
        findable += len(item_runs) > 0
        runs.append(item_runs if unlabelled == item else np.union1d(item_runs, _runs_of_item(item, n)))
    hashes = np.concatenate(runs)
    item_numbers = np.repeat(np.arange(len(items), dtype=np.uint64), list(map(len, runs)))
    np.save(out, np.stack([hashes, item_numbers]).take(hashes.argsort(kind="stable"), axis=1))
    return findable


def can_be_found(item: str, n: int) -> bool:
    """Whether a document that holds the item word for word is seen to hold it."""
    return len(_runs_of_item(PROMPT_LABELS.sub(" ", item), n)) > 0


def _runs_of_item(item: str, n: int) -> np.ndarray:
    """The distinct hashes of an item's runs of `n` words, or the hash of a shorter item as a whole."""
    units = _units(item)
    # Sizes are counted in letters of a script without spaces, so that they are whole numbers.
    sizes = [1 if _is_unspaced_letter(unit) else LETTERS_PER_WORD for unit in units]
    size_before = np.cumsum([0, *sizes])
    if size_before[-1] >= n * LETTERS_PER_WORD:
        # From each unit, the shortest run that is long enough.
        stops = size_before.searchsorted(size_before[:-1] + n * LETTERS_PER_WORD)
        starts = np.flatnonzero(stops <= len(units))
        lengths = stops[starts] - starts
    elif size_before[-1] >= FEWEST_WORDS * LETTERS_PER_WORD and sum(map(len, units)) >= FEWEST_BYTES:
        starts = np.array([0])
        lengths = np.array([len(units)])
    else:
        return np.empty(0, np.uint64)
    by_length = _runs_by_length(_hashes(units), shortest=lengths.min(), longest=lengths.max())
    return np.unique(np.concatenate([runs[starts[lengths == length]] for length, runs in by_length]))


def find_shared(texts: Iterable[str], index: Path, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each document's count of distinct shared runs, and the (document, item) pairs that share any."""
    hashes, item_numbers = np.asarray(np.load(index, mmap_mode="r"))
    screen = HashScreen(hashes)
    counts = []
    pairs: list[tuple[int, int]] = []
    for row, text in enumerate(texts):
        positions = screen.find(_runs_of_document(text, n))
        counts.append(len(positions))
        # Several items may have the same run.
        spans = map(slice, positions, hashes.searchsorted(hashes[positions], "right"))
        items = {item for span in spans for item in item_numbers[span].tolist()}
        pairs += [(row, item) for item in sorted(items)]
    return np.array(counts, float), np.array(pairs, np.int64).reshape(-1, 2)


def _runs_of_document(text: str, n: int) -> Iterator[np.ndarray]:
    """The hashes of a document's runs of every length that an item's run may have."""
    # Searching only the distinct characters is much faster.
    has_unspaced_letters = not text.isascii() and UNSPACED_LETTER.search("".join(set(text)))
    longest = n * LETTERS_PER_WORD if has_unspaced_letters else n
    units = np.empty(0, np.uint64)
    for piece in pieces(text, BETWEEN_UNITS):
        # A run may begin in the piece before.
        units = np.concatenate([units[-longest:], _hashes(_units(piece))])
        by_length = _runs_by_length(units, shortest=min(n, FEWEST_WORDS), longest=longest)
        yield np.concatenate([runs for _, runs in by_length])


def _runs_by_length(units: np.ndarray, shortest: int, longest: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each length from `shortest` to `longest`, with the hash of the run of that length from each unit."""
    runs = units
    for length in range(1, longest + 1):
        if length > 1:
            runs = lengthen(runs[:-1], units[length - 1 :])
        if length >= shortest:
            yield length, runs


def _hashes(units: list[bytes]) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, units), np.uint64, len(units))


def _units(text: str) -> list[bytes]:
    # Splitting bytes first leaves the slower pattern few chunks.
    chunks = normalize("NFKC", text).casefold().encode().translate(ASCII_MARKS_AS_SPACE).split()
    if text.isascii():
        return chunks
    units = []
    for chunk in chunks:
        if chunk.isascii():
            units.append(chunk)
        elif len(chunk) <= LONGEST_CACHED_CHUNK:
            units += _cached_split(chunk)
        else:
            units += _split_chunk(chunk)
    return units


def _split_chunk(chunk: bytes) -> tuple[bytes, ...]:
    return tuple(unit.encode() for unit in UNIT.findall(chunk.decode()))


_cached_split = lru_cache(maxsize=50_000)(_split_chunk)


def _is_unspaced_letter(unit: bytes) -> bool:
    return not unit.isascii() and bool(UNSPACED_LETTER.match(unit.decode()))
