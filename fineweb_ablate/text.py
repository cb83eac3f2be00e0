"""Text from the web or from users, made safe to show, and the wording that messages share."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import PurePath
from unicodedata import normalize

MOST_CHOICES_SHOWN = 20
# In a note, this comes before a quotation from the input or from a server, which a card leaves out.
BEFORE_QUOTATION = " The first: "
# Control codes but the line feed, and the marks that reverse the order of what follows.
UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with nothing that a terminal would obey: such characters are shown as escapes, such as \\x1b."""
    return UNPRINTABLE.sub(_shown, text)


def _shown(match: re.Match[str]) -> str:
    character = match[0]
    return " " if character in "\t\r" else ascii(character).strip("'")


def public(location: str) -> str:
    """A path or URL that is safe to publish: without the user's folders, or a URL's password and signature."""
    if "://" in location:
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", location)
    return PurePath(location).name


def unknown(kind: str, name: str, known: Iterable[str], hint: str | None = None) -> str:
    """The message for a name that is not among `known`."""
    return f"Unknown {kind} {name!r}. {suggestion(name, known, hint)}"


def suggestion(name: str, known: Iterable[str], hint: str | None = None) -> str:
    """A sentence that suggests the nearest of `known`, or else lists them all.

    `hint` takes the place of a list that is too long to show.
    """
    choices = sorted(known)
    if nearest := get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if hint and len(choices) > MOST_CHOICES_SHOWN:
        return hint
    return f"Choose from: {', '.join(choices)}."


def some_of(names: Sequence[str], most: int = 12) -> str:
    """The names, or the first few and a count of the rest: "a, b and 3 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, one: str, many: str | None = None) -> str:
    """A number and the words that agree with it: "1 run", "1,200 runs". Give `many` unless it is `one` with an s."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def first_line_of(error: Exception) -> str:
    """A library's error, short enough to quote within a sentence."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def name_key(name: str) -> str:
    """A key that is equal for two spellings of one variant, such as "Base" and "base"."""
    return normalize("NFKC", name).casefold()
