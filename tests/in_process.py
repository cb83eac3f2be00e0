"""Runs the command in the test's own process, where its imports are paid for once."""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from unittest.mock import patch

STANDARD_OUTPUT, STANDARD_ERROR = 1, 2
HIDDEN_BY_PYTHON = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


def run_command(arguments, folder):
    """Return what `subprocess.run` would for `fineweb-ablate ARGUMENTS` in that folder."""
    from fineweb_ablate.cli import main

    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with ExitStack() as surroundings:
            surroundings.enter_context(chdir(folder))
            surroundings.enter_context(redirect_stdout(surroundings.enter_context(_sent_to(stdout, STANDARD_OUTPUT))))
            surroundings.enter_context(redirect_stderr(surroundings.enter_context(_sent_to(stderr, STANDARD_ERROR))))
            surroundings.enter_context(_warnings_and_logs_shown())
            try:
                status = main(arguments)
            except SystemExit as request:  # argparse ends this way.
                status = request.code or 0
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


@contextmanager
def _sent_to(file, descriptor):
    """Point the descriptor at the file, also for workers and C libraries, and give a stream that writes to it."""
    earlier = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    # It is left open, since a library may keep it for its logs.
    stream = os.fdopen(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False)
    try:
        yield stream
    finally:
        stream.flush()
        os.dup2(earlier, descriptor)
        os.close(earlier)


@contextmanager
def _warnings_and_logs_shown():
    """pytest collects both for itself, but a user sees them on standard error."""

    def show(message, category, filename, lineno, file=None, line=None):
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno, line))

    with warnings.catch_warnings(), patch.object(logging.root, "handlers", []):
        warnings.showwarning = show
        for category in HIDDEN_BY_PYTHON:
            warnings.simplefilter("ignore", category)
        yield
