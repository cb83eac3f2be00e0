"""What every reader yields."""

import re
from typing import NamedTuple

# Common Crawl cuts a page at 1 MiB, and since March 2025 at 5 MiB.
MAX_RECORD_BYTES = 16 * 2**20


class Record(NamedTuple):
    id: str
    url: str | None
    dump: str | None
    date: str | None
    content: str
    # What seeded samples hash, where the id may also be in another file.
    sample_key: str | None = None


class Skipped(NamedTuple):
    """A record that gives no document. Faults in the file carry a `problem` that locates them."""

    reason: str
    problem: str | None = None


def snapshot_in(text: str) -> str | None:
    """The last Common Crawl snapshot that `text` names, such as CC-MAIN-2019-18."""
    names = re.findall(r"CC-MAIN-\d{4}-\d{2}(?:\d{2})?(?!\d)", text)
    return names[-1] if names else None
