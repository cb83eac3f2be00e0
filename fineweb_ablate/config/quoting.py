"""Quotes the parts of an override's value that Hydra's grammar cannot read, so that users need not.

    b (2).txt                      'b (2).txt'
    [a.txt,b (2).txt]              [a.txt,'b (2).txt']
    {list: données.txt, min: 2}    {list:'données.txt', min: 2}

What Hydra can read stays as it is. So does a bracket that is never closed, which is a slip and not a path.
"""

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

QUOTES = ("'", '"')
CLOSING = {"[": "]", "{": "}", "(": ")"}


def quoted(text: str) -> str:
    """`text` as one value in Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def readable_sweep(value: str) -> str:
    """The same as `readable`, where commas separate the values of a sweep."""
    return value if _parses(value) else ",".join(map(readable, _items(value)))


def readable(value: str) -> str:
    """`value`, with quotes around each text in it that Hydra could not read."""
    if _parses(value):
        return value
    value = value.strip()
    first, last = value[:1], value[-1:]
    if first == "[" and last == "]":
        return f"[{','.join(map(readable, _items(value[1:-1])))}]"
    if first == "{" and last == "}":
        return f"{{{','.join(map(_readable_entry, _items(value[1:-1])))}}}"
    is_unclosed = first in ("[", "{") and value.count(first) > value.count(CLOSING[first])
    return value if not value or is_unclosed or first in QUOTES else quoted(value)


def _readable_entry(entry: str) -> str:
    key, colon, value = entry.partition(":")
    return f"{key}{colon}{readable(value)}"


def _parses(value: str) -> bool:
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return False
    return True


def _items(text: str) -> list[str]:
    """Split at the commas that are outside all brackets and quotes."""
    items = [""]
    # The marks that are yet to close, the innermost last.
    awaited: list[str] = []
    for character in text:
        before = items[-1]
        if character == "," and not awaited:
            items.append("")
            continue
        items[-1] += character
        is_in_quotes = bool(awaited) and awaited[-1] in QUOTES
        if awaited and character == awaited[-1] and not (is_in_quotes and before.endswith("\\")):
            awaited.pop()
        elif is_in_quotes:
            continue
        elif character in CLOSING:
            awaited.append(CLOSING[character])
        # A quote opens only at the start of a value: the one in "it's" does not.
        elif character in QUOTES and before.rstrip()[-1:] in ("", "[", ",", ":"):
            awaited.append(character)
    return items
