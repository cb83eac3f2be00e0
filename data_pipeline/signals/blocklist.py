"""A user's own list of sites to block.

It is a text file in UTF-8 or UTF-16, with an entry on each line:

    # A comment, which may also follow an entry
    spam.com                    The domain and all its subdomains. So are these:
    https://spam.com/
    *.spam.com
    0.0.0.0 spam.com            A hosts file
    ||spam.com^                 An ad blocker's list
    spam.com,ads                A table. Only the domain counts
    *.zip                       A whole top-level domain
    forum.org/users/spammer     That page, and all pages below it

Titles may stand above the first entry. Any other line is an error, since passing over it would block too little.
"""

import csv
import ipaddress
import json
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from xxhash import xxh3_64_intdigest

from data_pipeline import DataError

# Two "#" straight after a domain are no comment: they make an ad blocker hide a part of a page.
COMMENT = re.compile(r"^\s*(?:!|;\s|//\s).*|(?:^|\s)#.*|\s(?:;\s|//\s).*|(?<!#)#(?![#@?$]).*")
# Between the cells of a table. The bars that start an ad blocker's rule are none.
DELIMITER = re.compile(r"[,;\t]|(?<!\|)\|(?!\|)")
DOMAIN_COLUMN = re.compile(r"(?:blocked[ _-]?)?(?:domain|host|url|(?:web)?site)s?(?:[ _-]?names?)?")
HOSTS_FILE_LINE = re.compile(r"(?:0\.0\.0\.0|127\.0\.0\.1|255\.255\.255\.255|[0-9a-f]*::[0-9a-f]*(?:%\w+)?)\s+(.+)")
AD_BLOCKER_RULE = re.compile(r"\|\|([^^]+)\^?")
URL = re.compile(r"(?:(?:[a-z][a-z0-9+.-]*:)?//(?:[^/?#]*@)?)?(?P<host>\[[^]]*\]|[^/?#:]*)(?::\d*)?(?P<path>[^#]*)")
TOP_LEVEL_DOMAIN = re.compile(r"[a-z]{2,63}|xn--[a-z0-9-]+")
DOMAIN = re.compile(rf"(?:[a-z0-9_][a-z0-9_-]*\.)+(?:{TOP_LEVEL_DOMAIN.pattern})")
# Text that may be meant as an entry, and so is no title.
LIKE_A_DOMAIN = re.compile(r"\.[^\W\d]{2}")
# The limit of the DNS.
LONGEST_HOST = 253
LONGEST_PATH = 2_000


def is_blocked(url: str, blocklist: Path) -> bool:
    """Whether any entry of the list covers the URL."""
    status = blocklist.stat()
    listed = _read_hashes(blocklist, version=(status.st_mtime_ns, status.st_size))
    wanted = np.fromiter(map(xxh3_64_intdigest, _entries_that_cover(url)), np.uint64)
    return bool((listed.take(listed.searchsorted(wanted), mode="clip") == wanted).any())


def _entries_that_cover(url: str) -> Iterator[str]:
    """The URL's host and each domain above it, alone and with each beginning of its path."""
    host, path = _host_and_path(url.strip().lower())
    labels = host.split(".")
    domains = [".".join(labels[start:]) for start in range(len(labels))]
    paths = ["", path, *(path[: match.start()] for match in re.finditer(r"(?<=.)[/?&]", path))]
    # An entry www.spam.com means spam.com too, but not its other subdomains: www.gov.uk is not all of gov.uk.
    return (domain + beginning for domain in [*domains, f"www.{host}"] for beginning in paths)


def _host_and_path(url: str) -> tuple[str, str]:
    """A lower-case URL's host in ASCII, as the DNS spells it, and its path and query without escapes."""
    parts = URL.match(url)
    assert parts, "every part of the pattern may be empty"
    host = parts["host"][-LONGEST_HOST:]
    if not host.isascii() or "%" in host:
        labels = unicodedata.normalize("NFKC", unquote(host)).lower().replace("\u3002", ".").split(".")
        host = ".".join(label if label.isascii() else f"xn--{label.encode('punycode').decode()}" for label in labels)
    return host.rstrip("."), unquote(parts["path"][:LONGEST_PATH]).lower().rstrip("/")


@lru_cache(maxsize=16)
def _read_hashes(blocklist: Path, version: tuple[int, int]) -> np.ndarray:
    """The sorted hashes of the entries. `version` makes a process read the file again after an edit."""
    try:
        hashes = np.fromiter(map(xxh3_64_intdigest, _read_entries(blocklist)), np.uint64)
    except (UnicodeError, csv.Error) as error:
        raise DataError(f"The blocklist {blocklist} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from error
    if not len(hashes):
        raise DataError(f"The blocklist {blocklist} has no entry. Write a domain, such as spam.com, on each line.")
    return np.sort(hashes)


def _read_entries(blocklist: Path) -> Iterator[str]:
    with blocklist.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    has_begun = False
    column = None
    with blocklist.open(encoding=encoding) as lines:
        for number, line in enumerate(lines, 1):
            # Joined files leave byte order marks inside, and copying from a page leaves spaces of no width.
            content = line.lower().replace("\ufeff", "").replace("\u200b", "").strip()
            if DOMAIN.fullmatch(content):
                has_begun = True
                yield content
                continue
            cells = _cells(COMMENT.sub("", content))
            if not any(cells):
                continue
            entries = _entries_in_row(cells if column is None else cells[column : column + 1] or cells)
            if entries is not None:
                has_begun = True
                yield from entries
            elif has_begun or LIKE_A_DOMAIN.search(" ".join(cells)):
                raise DataError(
                    f"The blocklist {blocklist}, line {number}, is not one domain or URL: {line.strip()[:80]!r}. "
                    'Write one on each line, start a comment with "#", and give a table a column named "domain".'
                )
            elif len(cells) > 1:
                column = next((index for index, cell in enumerate(cells) if DOMAIN_COLUMN.fullmatch(cell)), None)


def _cells(line: str) -> list[str]:
    delimiter = DELIMITER.search(line)
    cells = next(csv.reader([line], delimiter=delimiter[0] if delimiter else ",", skipinitialspace=True))
    return [cell.strip().strip("'") for cell in cells]


def _entries_in_row(cells: list[str]) -> list[str] | None:
    """The entries of a row in which one cell has any, or all cells do. Any other row is unclear, and gives None."""
    filled = [cell for cell in cells if cell]
    readable = [entries for entries in map(_entries_in_cell, filled) if entries is not None]
    if not readable or len(readable) not in (1, len(filled)):
        return None
    # In "0.0.0.0<tab>spam.com", the address says where to send the domain.
    return [entry for entries in readable for entry in entries if entry not in ("0.0.0.0", "127.0.0.1")]


def _entries_in_cell(cell: str) -> list[str] | None:
    """The entries of a cell that holds nothing else, or one entry with one word about it. Otherwise None."""
    if hosts := HOSTS_FILE_LINE.fullmatch(cell):
        # Such a file also names the machine itself, as "localhost".
        return [entry for entry in map(_entry, hosts[1].split()) if entry]
    words = cell.split()
    entries = [entry for entry in map(_entry, words) if entry]
    if len(entries) == len(words) or (len(words) == 2 and _entry(words[0])):
        return entries
    return None


def _entry(word: str) -> str | None:
    """A domain, a URL or a pattern as `_entries_that_cover` spells it, or None if the word is none of those."""
    if rule := AD_BLOCKER_RULE.fullmatch(word):
        word = rule[1]
    if "#" in word:
        return None
    host, path = _host_and_path(word.removesuffix("/*"))
    has_wildcard = host.startswith(("*.", "."))
    host = host.removeprefix("*").removeprefix(".")
    is_host = DOMAIN.fullmatch(host) or _is_address(host) or (has_wildcard and TOP_LEVEL_DOMAIN.fullmatch(host))
    is_path = path[:1] in ("", "/", "?") and "*" not in path
    # 10.0.0.0/8 is a range of addresses, and not a page.
    is_range = _is_address(host) and path[1:].isdecimal()
    return host + path if is_host and is_path and not is_range else None


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True
