"""What an edit did to one document, as lines that start with "-" or "+"."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice

from data_pipeline.edits.pii import mask_pii
from fineweb_ablate.results.removed import excerpt

LINES_SHOWN = 6
LINES_COMPARED = 2000
# The characters that are shown before the first that differs.
CONTEXT = 80


def changed_lines(before: str, after: str) -> list[str]:
    """The first lines that the edit removed or added. Blank ones are left out."""
    return list(islice(_all_changed_lines(before, after), LINES_SHOWN))


def _all_changed_lines(before: str, after: str) -> Iterator[str]:
    old, new = before.split("\n")[:LINES_COMPARED], after.split("\n")[:LINES_COMPARED]
    for kind, old_start, old_stop, new_start, new_stop in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            continue
        # Addresses are masked before the cut, which could leave half of one.
        removed = [mask_pii(line).text for line in old[old_start:old_stop]]
        added = [mask_pii(line).text for line in new[new_start:new_stop]]
        start = max(0, _first_difference(removed[0], added[0]) - CONTEXT) if removed and added else 0
        yield from _signed("-", removed, start)
        yield from _signed("+", added, start)


def _first_difference(old: str, new: str) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((place for place, (old_character, new_character) in pairs if old_character != new_character), 0)


def _signed(sign: str, lines: Sequence[str], start_of_first: int) -> Iterator[str]:
    for number, line in enumerate(lines):
        if line.strip():
            yield f"{sign} {excerpt(line if number else line[start_of_first:])}"
