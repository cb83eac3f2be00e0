"""A helper process for extractors, so that a page that hangs or crashes one costs only that page."""

import multiprocessing
import signal
from collections.abc import Callable
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, TypeVar

T = TypeVar("T")

WARM_UP_PAGE = "<html><body><article><p>A page that makes the extractor load all it needs.</p></article></body></html>"
# The limit is on CPU time, so that a busy machine loses no page. This one catches a hang that uses none.
CLOCK_SECONDS_PER_CPU_SECOND = 20
TIMEOUT_EXITS = (-signal.SIGPROF, -signal.SIGALRM)


class PageFailed(Exception):
    """The function raised, crashed or ran out of time on this page."""


def call_in_sandbox(function: Callable[[str], T], page: str, seconds: float) -> T:
    """`function` must be hashable and picklable. Its start-up does not count against `seconds`."""
    # A crash may have come from outside, such as a shortage of memory, so it gets a second try.
    for _ in range(2):
        helper = _helper()
        helper.warm_up(function)
        try:
            return helper.call(function, page, seconds)
        except (EOFError, ConnectionError):
            if (status := helper.reap()) in TIMEOUT_EXITS:
                raise PageFailed(f"it took over {seconds:g} s") from None
    raise PageFailed(f"it crashed the extractor (exit status {status})")


class _Helper:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        self.warm: set[Callable[[str], Any]] = set()

    def warm_up(self, function: Callable[[str], Any]) -> None:
        if function not in self.warm:
            try:
                self.call(function, WARM_UP_PAGE, 0)
            except (EOFError, ConnectionError, PageFailed) as error:
                _helper.cache_clear()
                raise OSError(f"The extractor does not start: {error!r}") from error
            self.warm.add(function)

    def call(self, function: Callable[[str], T], page: str, seconds: float) -> T:
        self.connection.send((function, page, seconds))
        result = self.connection.recv()
        if isinstance(result, PageFailed):
            raise result
        return result

    def reap(self) -> int | None:
        _helper.cache_clear()
        self.process.join()
        return self.process.exitcode


_helper = cache(_Helper)


def _serve(connection: Connection) -> None:
    while True:
        try:
            function, page, seconds = connection.recv()
            connection.send(_call_with_limit(function, page, seconds))
        except (EOFError, ConnectionError):  # The worker has gone.
            return


def _call_with_limit(function: Callable[[str], T], page: str, seconds: float) -> T | PageFailed:
    # With no handler, either signal ends the process, even inside a C library. Zero sets no timer.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_REAL, seconds * CLOCK_SECONDS_PER_CPU_SECOND)
    try:
        return function(page)
    except Exception as error:
        return PageFailed(repr(error))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
