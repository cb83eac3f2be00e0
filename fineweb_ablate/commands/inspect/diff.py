"""What an edit did to one document, as lines that start with "-" or "+"."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from data_pipeline.edits.pii import EMAIL_PLACEHOLDER, IP_PLACEHOLDER, mask_pii
from fineweb_ablate.results.removed import excerpt

LINES_SHOWN = 6
LINES_COMPARED = 2000
# The characters of a line that are shown before the first that differs.
CONTEXT = 80


class Diff(NamedTuple):
    # In the document's order, without blank lines.
    lines: list[str]
    # Whether more has changed than those.
    has_more: bool


def diff(before: str, after: str) -> Diff:
    """The first lines that the edit removed, and the first that it added. Neither kind crowds the other out."""
    old, new = before.split("\n"), after.split("\n")
    blocks = SequenceMatcher(None, old[:LINES_COMPARED], new[:LINES_COMPARED]).get_opcodes()
    is_cut_off = max(len(old), len(new)) > LINES_COMPARED
    if is_cut_off and len(blocks) > 1:
        # The two versions are cut at different places, so their ends differ even where the edit changed nothing.
        blocks.pop()

    changed: list[str] = []
    for kind, old_start, old_stop, new_start, new_stop in blocks:
        if kind != "equal":
            changed += _replacement(old[old_start:old_stop], new[new_start:new_stop])
    shown = _first_of_each_kind(changed)
    return Diff(lines=shown, has_more=is_cut_off or len(shown) < len(changed))


def _replacement(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """The old lines, and then the new ones. Each starts shortly before it differs from its counterpart."""
    # Addresses are masked before a line is cut, which could leave half of one.
    removed = [mask_pii(line).text for line in old if line.strip()]
    added = [mask_pii(line).text for line in new if line.strip()]
    if removed == added:
        # The edit has masked addresses itself, and the two versions must not look the same.
        removed = [_with_addresses_named(line) for line in removed]
    if removed == added:
        return
    starts = [
        max(0, _length_of_common_start(old_line, new_line) - CONTEXT)
        for old_line, new_line in zip_longest(removed, added, fillvalue="")
    ]
    for sign, lines in (("-", removed), ("+", added)):
        for line, start in zip(lines, starts, strict=False):
            yield f"{sign} {'...' if start else ''}{excerpt(line[start:])}"


def _length_of_common_start(old: str, new: str) -> int:
    shorter = min(len(old), len(new))
    return next((place for place in range(shorter) if old[place] != new[place]), shorter)


def _with_addresses_named(masked: str) -> str:
    return masked.replace(EMAIL_PLACEHOLDER, "[an e-mail address]").replace(IP_PLACEHOLDER, "[an IP address]")


def _first_of_each_kind(lines: Sequence[str]) -> list[str]:
    """Half of LINES_SHOWN for each sign, or more if the other sign has fewer."""
    removed = [place for place, line in enumerate(lines) if line.startswith("-")]
    added = [place for place, line in enumerate(lines) if line.startswith("+")]
    in_turns = [place for pair in zip_longest(removed, added) for place in pair if place is not None]
    return [lines[place] for place in sorted(in_turns[:LINES_SHOWN])]
