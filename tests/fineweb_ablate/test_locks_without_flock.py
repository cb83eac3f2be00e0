"""Some cluster file systems are mounted without flock."""

import errno
import fcntl
import time
from concurrent.futures import ThreadPoolExecutor

from fineweb_ablate.store.locks import is_held, locked


def test_a_lock_still_has_one_holder_and_leaves_no_file(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    lock, events = tmp_path / "entry.lock", []

    def hold(_):
        with locked(lock):
            events.append("in" if is_held(lock) else "not seen as held")
            time.sleep(0.01)
            events.append("out")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(hold, range(8)))
    assert events == ["in", "out"] * 8
    assert not is_held(lock) and not list(tmp_path.iterdir())
