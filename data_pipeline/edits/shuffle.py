"""A control: text with its words intact and its order destroyed."""

from random import Random
from typing import NamedTuple


class Shuffled(NamedTuple):
    text: str


def shuffle_words(text: str) -> Shuffled:
    words = text.split()
    # Seeded by the text, so that no worker count or file order changes the result.
    Random(text).shuffle(words)
    return Shuffled(" ".join(words))
