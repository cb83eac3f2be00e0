"""FineWeb2's repairs of broken encodings, and of what extraction leaves of tables."""

import re
from typing import NamedTuple

BARS_ALONE = re.compile(r"^[ |]++$", re.MULTILINE)


class Repaired(NamedTuple):
    text: str


def fix_encoding(text: str) -> Repaired:
    """Repair mojibake, HTML entities and control codes. A language's own quotes, ligatures and widths stay."""
    from ftfy import fix_text

    repaired = fix_text(
        text,
        normalization=None,
        fix_latin_ligatures=False,
        fix_character_width=False,
        uncurl_quotes=False,
        fix_line_breaks=False,
    )
    return Repaired(repaired)


def blank_table_rules(text: str) -> Repaired:
    """Empty the lines of bars that an extractor leaves of a table."""
    return Repaired(BARS_ALONE.sub("", text) if "|" in text else text)
