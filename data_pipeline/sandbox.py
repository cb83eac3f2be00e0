"""A helper process for extractors, so that a page that hangs, crashes or swells one costs only that page."""

import gc
import math
import multiprocessing
import signal
from collections.abc import Callable
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

WARM_UP_PAGE = "<html><body><article><p>A page that makes the extractor load all it needs.</p></article></body></html>"
# The limit is on CPU time, so that a busy machine loses no page. This one catches a hang that uses none.
CLOCK_SECONDS_PER_CPU_SECOND = 20
TIMEOUT_EXITS = (-signal.SIGPROF, -signal.SIGALRM)
# A crash may have come from outside, and the memory in use from earlier pages, so a page gets a second, fresh helper.
TRIES_PER_PAGE = 2
NO_TIME_LIMIT = 0
# A tree of a million elements takes this much. It counts from what the helper holds once it has warmed up.
MAX_PAGE_MEMORY_BYTES = 512 * 2**20
SECONDS_BETWEEN_MEMORY_CHECKS = 0.02
ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


class PageFailed(Exception):
    """The function raised, crashed, or ran out of time or memory on this page."""


def call_in_sandbox(function: Callable[[str], T], page: str, seconds: float) -> T:
    """Return `function(page)` from the helper process, or raise PageFailed. It may take `seconds` of CPU time.

    `function` must be hashable and picklable. Its start-up does not count against `seconds`.
    """
    for _ in range(TRIES_PER_PAGE):
        helper = _helper()
        helper.warm_up(function)
        try:
            return helper.call(function, page, seconds)
        except _OverMemoryLimit:
            helper.process.kill()
            helper.reap()
            cause = f"it took over {MAX_PAGE_MEMORY_BYTES // 2**20} MiB of memory"
        except (EOFError, ConnectionError):
            status = helper.reap()
            if status in TIMEOUT_EXITS:
                raise PageFailed(f"it took over {seconds:g} s") from None
            cause = f"it crashed the extractor (exit status {status})"
    raise PageFailed(cause)


class _OverMemoryLimit(Exception):
    pass


class _Helper:
    """The worker's end of the helper process."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, helpers_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(helpers_end,), daemon=True)
        self.process.start()
        helpers_end.close()
        self.warmed_up: set[Callable[[str], Any]] = set()
        self.memory_limit = math.inf

    def warm_up(self, function: Callable[[str], Any]) -> None:
        """Let the function load its libraries and models, so that no real page pays for that."""
        if function in self.warmed_up:
            return
        self.memory_limit = math.inf
        try:
            self.call(function, WARM_UP_PAGE, NO_TIME_LIMIT)
        except (EOFError, ConnectionError, PageFailed) as error:
            _helper.cache_clear()
            raise OSError(f"The extractor does not start: {error!r}") from error
        self.warmed_up.add(function)
        self.memory_limit = self._memory_in_use() + MAX_PAGE_MEMORY_BYTES

    def call(self, function: Callable[[str], T], page: str, seconds: float) -> T:
        self.connection.send((function, page, seconds))
        # A kernel's limit would raise MemoryError inside the extractor, which may catch it and give less text.
        while not self.connection.poll(SECONDS_BETWEEN_MEMORY_CHECKS):
            if self._memory_in_use() > self.memory_limit:
                raise _OverMemoryLimit
        result = self.connection.recv()
        if isinstance(result, PageFailed):
            raise result
        return result

    def _memory_in_use(self) -> int:
        try:
            return psutil.Process(self.process.pid).memory_info().rss
        except psutil.NoSuchProcess:  # The closed connection reports that.
            return 0

    def reap(self) -> int | None:
        """The exit status of a helper that has died. The next page gets a new one."""
        _helper.cache_clear()
        self.process.join()
        return self.process.exitcode


@cache
def _helper() -> _Helper:
    """This process's helper, started on first use."""
    return _Helper()


def _serve(connection: Connection) -> None:
    """The helper process's main loop."""
    # A page makes thousands of short-lived objects, and the default of 700 would search them for garbage many times.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    while True:
        try:
            function, page, seconds = connection.recv()
            connection.send(_call_with_limit(function, page, seconds))
        except (EOFError, ConnectionError):  # The worker has gone.
            return


def _call_with_limit(function: Callable[[str], T], page: str, seconds: float) -> T | PageFailed:
    # With no handler, either signal ends the process, even inside a C library.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_REAL, seconds * CLOCK_SECONDS_PER_CPU_SECOND)
    try:
        return function(page)
    except Exception as error:
        return PageFailed(repr(error))
    finally:
        signal.setitimer(signal.ITIMER_PROF, NO_TIME_LIMIT)
        signal.setitimer(signal.ITIMER_REAL, NO_TIME_LIMIT)
