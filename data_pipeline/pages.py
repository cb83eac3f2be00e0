"""One page's way from HTML to text: the limit on nesting, the language screen, the extractor."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from data_pipeline.extractors import whole_page_text
from data_pipeline.signals.language import language_score
from data_pipeline.sources.records import Skipped

SHORTEST_SCREENED, SCREENED_CHARACTERS = 100, 3_000
MAX_HTML_DEPTH = 10_000
# Tags that stay open until they are closed, unlike <p>, <li> or <br>.
CONTAINER_TAG = re.compile(
    r"<(/?)(?:article|b|blockquote|center|div|dl|em|font|i|ol|section|span|strong|table|u|ul)[\s>]", re.IGNORECASE
)


@dataclass(frozen=True)
class Screen:
    """Skips a page when the middle of its visible text scores below `below` for the language."""

    language: str
    below: float
    model: Path


@dataclass(frozen=True)
class PageReader:
    extractor: Callable[[str], str]
    screen: Screen | None = None

    def __call__(self, html: str) -> str | Skipped:
        if _is_too_deep(html):
            return Skipped("too_deep")
        if (screen := self.screen) and len(text := whole_page_text(html)) >= SHORTEST_SCREENED:
            start = max(0, len(text) - SCREENED_CHARACTERS) // 2
            (score,) = language_score(text[start : start + SCREENED_CHARACTERS], screen.language, screen.model)
            if score < screen.below:
                return Skipped("other_language")
        return self.extractor(html)


def _is_too_deep(html: str) -> bool:
    """HTML parsers take time quadratic in the depth."""
    if html.count("<") <= MAX_HTML_DEPTH:
        return False
    steps = (-1 if slash else 1 for slash in CONTAINER_TAG.findall(html))
    return max(accumulate(steps, lambda depth, step: max(0, depth + step), initial=0)) > MAX_HTML_DEPTH
