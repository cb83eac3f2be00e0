"""SIGUSR1 asks a run to save. SIGTERM asks it to save and stop."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGUSR1, signal.SIGTERM)


@contextmanager
def on_signals(receive: Callable[[int], object]) -> Iterator[None]:
    """Inside the block, call `receive` with the number of each of these signals, in place of its usual handler."""

    def handle(number: int, _frame: object) -> None:
        receive(number)

    earlier_handlers = {}
    for number in SIGNALS:
        earlier_handlers[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
