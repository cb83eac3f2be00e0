"""A file's identity is its content, so that moving or renaming it recomputes nothing.

`store/.digests/KEY` remembers the SHA-256 of the file whose path, size and times have that key.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from fineweb_ablate.store.files import sha256, unless_read_only
from fineweb_ablate.store.keys import key_of

DIGEST_LENGTH = 64


def file_digests(paths: Sequence[Path], store: Path) -> list[str]:
    """Each file's SHA-256. A file is read again only if it has changed, or if the store is read-only."""
    with ThreadPoolExecutor() as threads:
        return list(threads.map(partial(_remembered_digest, memory=store / ".digests"), paths))


def _remembered_digest(path: Path, memory: Path) -> str:
    status = path.stat()
    # Unlike mtime, ctime also moves when a copy keeps the old timestamps.
    note = memory / key_of([str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    remembered = note.read_text() if note.exists() else ""
    if len(remembered) == DIGEST_LENGTH:
        return remembered
    digest = sha256(path)
    with unless_read_only():
        memory.mkdir(parents=True, exist_ok=True)
        note.write_text(digest)
    return digest
