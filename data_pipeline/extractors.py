"""HTML to text."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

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
    return _plain_text(html, main_content=True)


def whole_page_text(html: str) -> str:
    """All visible text, a line for each block, as in a WET file."""
    return _plain_text(html, main_content=False)


def _plain_text(html: str, main_content: bool) -> str:
    from resiliparse.extract.html2text import extract_plain_text

    text = extract_plain_text(html, main_content=main_content, list_bullets=False, alt_texts=False)
    return "\n".join(filter(None, (line.strip() for line in text.splitlines())))


class Extractor(NamedTuple):
    function: Callable[[str], str]
    libraries: tuple[str, ...]


EXTRACTORS = {
    "trafilatura": Extractor(trafilatura_text, ("trafilatura", "lxml")),
    "resiliparse": Extractor(resiliparse_text, ("resiliparse",)),
    "whole_page": Extractor(whole_page_text, ("resiliparse",)),
}
