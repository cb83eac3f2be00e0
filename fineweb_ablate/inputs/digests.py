"""A file's identity is its content, so that moving or renaming it recomputes nothing."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from fineweb_ablate.store.keys import key_of

DIGEST_LENGTH = 64


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digests(paths: Sequence[Path], store: Path) -> list[str]:
    """Each file is read once, and again only when the file system says that it has changed."""
    with ThreadPoolExecutor() as threads:
        return list(threads.map(partial(_remembered_digest, memory=store / ".digests"), paths))


def _remembered_digest(path: Path, memory: Path) -> str:
    status = path.stat()
    # Unlike mtime, ctime also moves when a copy keeps the old timestamps.
    note = memory / key_of([str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    if note.exists() and len(digest := note.read_text()) == DIGEST_LENGTH:
        return digest
    digest = sha256(path)
    memory.mkdir(parents=True, exist_ok=True)
    note.write_text(digest)
    return digest
