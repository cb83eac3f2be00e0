"""Extractors that misbehave. They are a module of their own because another process imports them."""

import os
import re
import signal
import time
from functools import cache


def faulty(page):
    """Fails in the way that the page names, and returns any other page as it is."""
    if page == "raise":
        raise ValueError(page)
    if page == "spin":
        re.fullmatch(r"(a+)+", "a" * 60 + "b")
    if page == "sleep":
        time.sleep(600)
    if page == "swell":
        hoard = b"x" * 64 * 2**20
        time.sleep(600)
        return hoard
    if page == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return page


@cache
def _load():
    """Uses more CPU time, once, than the tests allow a page."""
    until = time.process_time() + 0.3
    while time.process_time() < until:
        pass


def slow_to_start(page):
    _load()
    return page


def never_starts(page):
    raise ImportError("No module named 'parser'")
