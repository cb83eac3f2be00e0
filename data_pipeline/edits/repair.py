"""FineWeb2's repairs of broken encodings, and of what extraction leaves of tables."""

import re
from typing import NamedTuple

from data_pipeline.pieces import pieces, substitute

BARS_ALONE = re.compile(r"^[ |]++$", re.MULTILINE)
AFTER_NEWLINE = re.compile(r"(?<=\n)")


class Repaired(NamedTuple):
    text: str


def fix_encoding(text: str) -> Repaired:
    """Repair mojibake, HTML entities and control codes. A language's own quotes, ligatures and widths stay."""
    from ftfy import fix_text

    repaired = []
    is_html = False
    for piece in pieces(text, AFTER_NEWLINE):
        repaired.append(
            fix_text(
                piece,
                # ftfy reads line by line, and leaves entities alone from the first "<" on.
                unescape_html=False if is_html else "auto",
                normalization=None,
                fix_latin_ligatures=False,
                fix_character_width=False,
                uncurl_quotes=False,
                fix_line_breaks=False,
            )
        )
        is_html = is_html or "<" in piece
    return Repaired("".join(repaired))


def blank_table_rules(text: str) -> Repaired:
    """Empty the lines of bars that an extractor leaves of a table."""
    return Repaired(substitute(BARS_ALONE, "", text) if "|" in text else text)
