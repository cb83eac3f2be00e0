"""Keeps a second export out of a folder, from any workdir or machine, by means that do not outlive a kill.

A local folder has a lock, which the system drops when its process ends. An object store has no such thing, so there an
export keeps renewing a claim: the object `.fineweb-ablate.claims/TOKEN`, which holds a counter. A claim that stays
the same for a minute is a dead export's. No clocks are compared, and the store need only list what has been written.
"""

import random
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event, Thread
from typing import Any

from fineweb_ablate.console import console
from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.store import locks
from fineweb_ablate.store.user_files import CLAIMS

SECONDS_BETWEEN_RENEWALS = 5.0
SECONDS_UNTIL_DEAD = 60.0


@contextmanager
def locked(file: Path, location: str) -> Iterator[None]:
    """Hold a local folder's lock, or refuse because another export does."""
    with ExitStack() as held:
        try:
            held.enter_context(locks.locked(file, wait=False))
        except BlockingIOError:
            raise _busy(location) from None
        yield


class Claim:
    """Holds a folder of an object store while its `with` block runs."""

    def __init__(self, system: Any, root: str, location: str) -> None:
        self._system = system
        self._location = location
        self._folder = f"{root}/{CLAIMS}"
        self._file = f"{self._folder}/{secrets.token_hex(8)}"
        self._released = Event()
        self._renewer = Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "Claim":
        while True:
            self._outlast_dead_claims()
            self._system.pipe_file(self._file, b"0")
            # Of two that claim at once, at least one sees the other, and tries again.
            if self._is_only_claim():
                break
            self._withdraw()
            time.sleep(random.SystemRandom().uniform(0, SECONDS_BETWEEN_RENEWALS))
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        self._withdraw()

    def check_held(self) -> None:
        """Stop an export that was suspended or cut off for so long that another took it for dead."""
        if not self._is_only_claim():
            raise StageFailed(f"Another export has taken over {self._location}, while this one was not responding.")

    def _outlast_dead_claims(self) -> None:
        """Return once there is no claim. Refuse as soon as one shows life."""
        first_seen = self._read_claims()
        if not first_seen:
            return
        console.print(f"Waiting up to {SECONDS_UNTIL_DEAD:.0f} s to see if another export to this folder is alive.")
        deadline = time.monotonic() + SECONDS_UNTIL_DEAD
        while time.monotonic() < deadline:
            time.sleep(SECONDS_BETWEEN_RENEWALS / 2)
            claims = self._read_claims()
            if not claims:
                return
            if not claims.items() <= first_seen.items():
                raise _busy(self._location)
        for file in first_seen:
            with suppress(FileNotFoundError):
                self._system.rm_file(file)

    def _keep_renewing(self) -> None:
        for renewal in count(1):
            if self._released.wait(SECONDS_BETWEEN_RENEWALS):
                return
            # The next renewal may get through. If none does, `check_held` tells.
            with suppress(Exception):
                if self._system.exists(self._file):
                    self._system.pipe_file(self._file, str(renewal).encode())

    def _withdraw(self) -> None:
        with suppress(FileNotFoundError):
            self._system.rm_file(self._file)

    def _is_only_claim(self) -> bool:
        return self._system.find(self._folder) == [self._file]

    def _read_claims(self) -> dict[str, bytes]:
        claims = {}
        for file in self._system.find(self._folder):
            with suppress(FileNotFoundError):
                claims[file] = self._system.cat_file(file)
        return claims


def _busy(location: str) -> UserError:
    return UserError(f"Another export is writing to {location}. Wait until it ends, or choose another out=.")
