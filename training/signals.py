"""SIGUSR1 asks a run to save. SIGTERM asks it to save and stop."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGUSR1, signal.SIGTERM)


@contextmanager
def on_signals(receive: Callable[[int], object]) -> Iterator[None]:
    earlier = [signal.signal(number, lambda number, _: receive(number)) for number in SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(SIGNALS, earlier, strict=True):
            signal.signal(number, handler)
