"""The extractors, each of which turns a page's HTML into text. A variant names one from EXTRACTORS."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from data_pipeline.formulas import rewrite_formulas
from data_pipeline.text_guards import guard_indentation, guard_short_texts, remove_guards

# Importing trafilatura warns about its downloader, which we never call.
warnings.filterwarnings("ignore", "SOCKS support")


def trafilatura_text(html: str) -> str:
    """The main content, with FineWeb's settings."""
    from trafilatura import extract

    from data_pipeline.fast_xpath import forget_page, speed_up_trafilatura

    speed_up_trafilatura()
    forget_page()
    # FineWeb also set deduplicate=True, which makes a page's text depend on the pages before it.
    return extract(html, favor_precision=True, include_comments=False, deduplicate=False) or ""


def resiliparse_text(html: str) -> str:
    """The main content, by rules that are much faster than trafilatura's and keep more."""
    return _plain_text(_parse(guard_short_texts(html)), main_content=True)


def whole_page_text(html: str) -> str:
    """All visible text, a line for each block, as in a WET file."""
    return _plain_text(_parse(html), main_content=False)


def math_text(html: str) -> str:
    """resiliparse's main content, with each formula as LaTeX."""
    tree = _parse(guard_short_texts(html))
    rewrite_formulas(tree)
    return _plain_text(tree, main_content=True)


def _parse(html: str) -> Any:
    from resiliparse.parse.html import HTMLTree

    return HTMLTree.parse(html)


def _plain_text(tree: Any, main_content: bool) -> str:
    """resiliparse's text of a page, without blank lines, and indented only in <pre>."""
    from resiliparse.extract.html2text import extract_plain_text

    guard_indentation(tree)
    text = extract_plain_text(tree, main_content=main_content, list_bullets=False, alt_texts=False)
    lines = (remove_guards(line.lstrip()).rstrip() for line in text.splitlines())
    return "\n".join(line for line in lines if line)


class Extractor(NamedTuple):
    function: Callable[[str], str]
    # The packages whose versions decide its output.
    libraries: tuple[str, ...]


EXTRACTORS = {
    "trafilatura": Extractor(trafilatura_text, ("trafilatura", "lxml")),
    "resiliparse": Extractor(resiliparse_text, ("resiliparse",)),
    "math": Extractor(math_text, ("resiliparse",)),
    "whole_page": Extractor(whole_page_text, ("resiliparse",)),
}
