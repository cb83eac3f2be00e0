"""Faster stand-ins, with equal results, for the XPath expressions that are most of trafilatura's time.

They all start by testing each element's own attributes, and libxml2 takes microseconds for each test. Here the test
is translated to Python, and remembered for the page. An expression in any other form stays as it is.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from lxml.etree import XPath

Attributes = tuple[tuple[str, str], ...]
Query = Callable[[Any], list[Any]]

LITERAL = r"'[^']*'"
# `.//*[self::a or self::b][test]`, then perhaps more tests, which can only narrow it.
FIRST_STEP = re.compile(
    rf"\(?\.//\*(?:\[(?P<tags>self::\w+(?: or self::\w+)*)\])?\[(?P<test>(?:{LITERAL}|[^]['])*)\]"
    rf"(?P<narrowing>(?:{LITERAL}|[^|'])*)"
)
TOKEN = re.compile(
    rf"""\s*(?:(?P<literal>{LITERAL})|@(?P<name>[\w-]+)\s*=\s*(?P<value>{LITERAL})
    |(?P<attributes>@[\w-]+(?:\|@[\w-]+)*)(?P<as_text>(?=\s*,))?
    |(?P<function>re:test|contains|starts-with|translate)(?=\()|(?P<same>or\b|and\b|not(?=\()|[(),])|(?P<unknown>\S))""",
    re.VERBOSE,
)
_pattern = cache(lambda pattern, flags: re.compile(pattern, re.IGNORECASE if "i" in flags else 0).search)
_table = cache(str.maketrans)
FUNCTIONS = {
    "re_test": lambda text, pattern, flags="": _pattern(pattern, flags)(text),
    "contains": str.__contains__,
    "starts_with": str.startswith,
    "translate": lambda text, old, new: text.translate(_table(old, new)),
    "first": lambda own, names: next((value for name, value in own.items() if name in names), ""),
}
_tests: list[Any] = []


@cache
def speed_up_trafilatura() -> None:
    from trafilatura import xpaths

    for queries in vars(xpaths).values():
        if isinstance(queries, list):
            queries[:] = map(faster, queries)


def forget_page() -> None:
    for test in _tests:
        test.cache_clear()


def faster(query: Query) -> Query:
    step = FIRST_STEP.fullmatch(query.path.strip()) if isinstance(query, XPath) else None
    if not (step and (passes := _translate(step["test"]))):
        return query
    tags, narrowing = re.findall(r"self::(\w+)", step["tags"] or "") or "*", step["narrowing"]
    _tests.append(test := cache(lambda attributes: passes(dict(attributes))))

    def find(tree: Any) -> list[Any]:
        found = (element for element in tree.iterdescendants(tags) if test(tuple(element.items())))
        if narrowing:
            return [] if next(found, None) is None else query(tree)
        return list(found)

    return find


def _translate(test: str) -> Callable[[dict[str, str]], Any] | None:
    """The text comes from trafilatura's source, never from a page."""
    parts = []
    for token in TOKEN.finditer(test):
        if token["unknown"]:
            return None
        if token["attributes"]:
            names = tuple(token["attributes"].replace("@", "").split("|"))
            if token["as_text"] is None:
                parts.append(f"({' or '.join(f'{name!r} in own' for name in names)})")
            else:
                # Of several attributes, XPath reads the one that the page has first.
                parts.append(f"first(own, {names})" if names[1:] else f"own.get({names[0]!r}, '')")
        elif token["name"]:
            parts.append(f"(own.get({token['name']!r}) == {token['value'][1:-1]!r})")
        elif token["literal"]:
            parts.append(repr(token["literal"][1:-1]))
        else:
            parts.append(token["same"] or re.sub("[:-]", "_", token["function"]))
    return eval(f"lambda own: {' '.join(parts)}", dict(FUNCTIONS))
