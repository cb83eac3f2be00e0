"""One page's way from HTML to text: the limit on nesting, the language screen, the extractor."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from data_pipeline.extractors import whole_page_text
from data_pipeline.signals.language import language_score
from data_pipeline.sources.records import Skipped

# A page with less visible text than this passes the screen, since its language cannot be told.
MIN_SCREENED_CHARACTERS = 100
MAX_SCREENED_CHARACTERS = 3_000
MAX_HTML_DEPTH = 10_000
# Tags that stay open until they are closed, unlike <p>, <li> or <br>.
CONTAINER_TAG = re.compile(
    r"<(/?)(?:article|b|blockquote|center|div|dl|em|font|i|ol|section|span|strong|table|u|ul)[\s>]", re.IGNORECASE
)


@dataclass(frozen=True)
class Screen:
    """A quick test of a page's language, which saves extracting pages that a language rule would drop."""

    # The language to keep, as the model names it, such as "en".
    language: str
    # A page is skipped if it scores below this for the language.
    below: float
    # The fastText model that scores languages.
    model: Path

    def rejects(self, html: str) -> bool:
        text = whole_page_text(html)
        if len(text) < MIN_SCREENED_CHARACTERS:
            return False
        # The middle of a page is the least likely to be menus.
        start = max(0, len(text) - MAX_SCREENED_CHARACTERS) // 2
        (score,) = language_score(text[start : start + MAX_SCREENED_CHARACTERS], self.language, self.model)
        return score < self.below


@dataclass(frozen=True)
class PageReader:
    """Gives a page's text, or why it was skipped. It is a class so that the sandbox can hash and pickle it."""

    extractor: Callable[[str], str]
    screen: Screen | None = None

    def __call__(self, html: str) -> str | Skipped:
        if _is_too_deep(html):
            return Skipped("too_deep")
        if self.screen and self.screen.rejects(html):
            return Skipped("other_language")
        return self.extractor(html)


def _is_too_deep(html: str) -> bool:
    """Whether tags nest past the limit. It is checked before parsing, which takes time quadratic in the depth."""
    if html.count("<") <= MAX_HTML_DEPTH:
        return False
    depth = 0
    for closing_slash in CONTAINER_TAG.findall(html):
        depth = max(0, depth - 1) if closing_slash else depth + 1
        if depth > MAX_HTML_DEPTH:
            return True
    return False
