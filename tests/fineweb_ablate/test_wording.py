"""Numbers and words agree in messages."""

import pytest

from fineweb_ablate.text import counted


@pytest.mark.parametrize(
    ("number", "words", "expected"),
    [
        (0, ["run"], "0 runs"),
        (1, ["run"], "1 run"),
        (1200, ["run"], "1,200 runs"),
        (1, ["entry is", "entries are"], "1 entry is"),
        (2, ["entry is", "entries are"], "2 entries are"),
    ],
)
def test_words_agree_with_their_number(number, words, expected):
    assert counted(number, *words) == expected
