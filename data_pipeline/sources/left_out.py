"""Why a file in a folder, or a glob's match, is not input, and the notes that tell the user so.

    >>> describe([LeftOut("out/removed/0.jsonl", REMOVED), LeftOut("out/removed/1.jsonl", REMOVED)])
    ["Left out 2 files in removed/, where datatrove puts the documents that it drops (such as out/removed/0.jsonl)."]

Only what a folder or a wildcard brings in is left out. What the path spells out is read.
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple


class Reason(NamedTuple):
    """Together with a count, it makes a sentence: "Left out 2 {noun}s {clause}"."""

    noun: str
    clause: str


class LeftOut(NamedTuple):
    # A path or a URL.
    location: str
    reason: Reason


REMOVED = Reason("file", "in removed/, where datatrove puts the documents that it drops")
UNFINISHED = Reason("file", "in _temporary/, where Spark puts unfinished output")
ATTRIBUTES = Reason("file", "in attributes/, where Dolma puts its taggers' scores")
BOOKKEEPING = Reason("file", "that another tool wrote to describe the data")
HIDDEN = Reason("file", "whose name or folder starts with a dot")
ARROW = Reason("file", "in the Arrow format of save_to_disk, which a data set's to_parquet method makes readable")
OTHER_NAME = Reason("file", "not named as source.format expects")
EMPTY = Reason("file", "with no records")
SAME_FILE = Reason("link", "to input that is already read")
LOOP = Reason("link", "back to an enclosing folder")
BROKEN_LINK = Reason("link", "to nothing")
REMOTE_LINK = Reason("link", "on a remote file system, where links are not followed")
FORBIDDEN = Reason("folder", "that this user may not open")

FOLDER_REASONS = {
    "removed": REMOVED,
    "_temporary": UNFINISHED,
    "attributes": ATTRIBUTES,
    "_delta_log": BOOKKEEPING,
    "_spark_metadata": BOOKKEEPING,
}
# What `datasets` and datatrove write beside their data, under names that pass for JSON Lines.
BOOKKEEPING_FILE = re.compile(r"(dataset_infos?|dataset_dict|state|executor|stats)\.json|stats/\d{5}\.json")
# Nobody takes these for data, so a note on them would only be noise.
COMPANION_FILE = re.compile(
    r"(README|LICEN[CS]E)(\.(md|txt|rst))?|_SUCCESS|\.DS_Store|\.git(ignore|attributes)|\._.*|.*\.crc", re.IGNORECASE
)


def is_companion(parts: Sequence[str]) -> bool:
    """Whether a path, given as its parts, is left out without a note."""
    return ".git" in parts or bool(COMPANION_FILE.fullmatch(parts[-1]))


def reason_in_path(parts: Sequence[str], spelled_out: Sequence[str] = ()) -> Reason | None:
    """Why a file is not input, going by its path's parts below the folder or below a glob's first wildcard.

    `spelled_out` has the glob's own parts. Nothing is left out for a part that the user wrote.
    """
    *folders, name = parts
    for folder in folders:
        if folder in FOLDER_REASONS and folder not in spelled_out:
            return FOLDER_REASONS[folder]
    dotted_patterns = [pattern for pattern in spelled_out if pattern.startswith(".")]
    for part in parts:
        if part.startswith(".") and not any(fnmatchcase(part, pattern) for pattern in dotted_patterns):
            return HIDDEN
    if name.lower().endswith(".arrow"):
        return ARROW
    is_bookkeeping = BOOKKEEPING_FILE.fullmatch(name) or BOOKKEEPING_FILE.fullmatch("/".join(parts[-2:]))
    if is_bookkeeping and name not in spelled_out:
        return BOOKKEEPING
    return None


def describe(left_out: Iterable[LeftOut]) -> list[str]:
    """One sentence for each reason, with a count and an example."""
    by_reason: dict[Reason, list[str]] = {}
    for location, reason in sorted(left_out):
        by_reason.setdefault(reason, []).append(location)
    sentences = []
    for (noun, clause), locations in by_reason.items():
        if len(locations) == 1:
            sentences.append(f"Left out 1 {noun} {clause} ({locations[0]}).")
        else:
            sentences.append(f"Left out {len(locations):,} {noun}s {clause} (such as {locations[0]}).")
    return sentences
