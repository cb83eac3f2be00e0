"""Text from the web or from users, made safe to show, and the wording that messages share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import PurePath

# Control codes but the line feed, and the marks that reverse the order of what follows.
UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: " " if match[0] in "\t\r" else ascii(match[0])[1:-1], text)


def public(location: str) -> str:
    """Without the user's folders, or a URL's password and signature."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", location) if "://" in location else PurePath(location).name


def unknown(kind: str, name: str, known: Iterable[str], hint: str | None = None) -> str:
    """`hint` is for a list that is too long to show."""
    known = sorted(known)
    if close := get_close_matches(name.lower(), known, 1):
        return f"Unknown {kind} {name!r}. Did you mean {close[0]!r}?"
    return f"Unknown {kind} {name!r}. " + (hint if hint and len(known) > 20 else f"Choose from: {', '.join(known)}.")
