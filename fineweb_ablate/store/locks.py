"""Locks that hold across machines, end with their holder, and leave no file behind.

A holder deletes the lock's file before it lets go. A process that was waiting then gets a lock on a file that no
longer has the name, which excludes nobody, so it starts again. filelock will not do: it leaves its files, and takes
one for deleted only when it has no link left, whereas NFS renames a deleted file that is still open.

Some cluster file systems are mounted without flock. There the lock is a marker file, which filelock breaks only if its
holder has died on the same machine.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLock, Timeout

from fineweb_ablate.store.files import unless_read_only


@contextmanager
def locked(file: Path, wait: bool = True) -> Iterator[None]:
    """Holds the lock for the length of the block. Without `wait`, raises BlockingIOError if another process has it."""
    lock_flags = fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB
    file.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with _attempt(file, os.O_RDWR | os.O_CREAT, lock_flags) as is_ours:
            if is_ours:
                yield
                return


def is_held(file: Path) -> bool:
    """Whether a live process holds the lock."""
    return not delete_if_idle(file)


def delete_if_idle(file: Path) -> bool:
    """Deletes a lock's file that a killed holder has left. False if a live one has it."""
    try:
        with unless_read_only(), suppress(FileNotFoundError), _attempt(file, os.O_RDWR, fcntl.LOCK_EX | fcntl.LOCK_NB):
            pass
    except BlockingIOError:
        return False
    return True


@contextmanager
def _attempt(file: Path, open_flags: int, lock_flags: int) -> Iterator[bool]:
    """Locks the file that has this name now, and tells whether it still has it once the lock is granted."""
    with ExitStack() as release:
        descriptor = os.open(file, open_flags, 0o666)
        release.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, lock_flags)
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            release.enter_context(_marker_of(file, wait=not lock_flags & fcntl.LOCK_NB))
        else:
            # Closing is not enough if a forked child has the descriptor too.
            release.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        is_ours = False
        with suppress(FileNotFoundError):
            is_ours = os.path.samestat(os.fstat(descriptor), file.stat())
        if is_ours:
            release.callback(_delete, file)
        yield is_ours


@contextmanager
def _marker_of(file: Path, wait: bool) -> Iterator[None]:
    marker = SoftFileLock(f"{file}.marker", blocking=wait)
    try:
        marker.acquire()
    except Timeout as error:
        raise BlockingIOError(f"{file} is locked") from error
    try:
        yield
    finally:
        marker.release()


def _delete(file: Path) -> None:
    # In a shared folder, it may be another user's.
    with unless_read_only():
        file.unlink(missing_ok=True)
