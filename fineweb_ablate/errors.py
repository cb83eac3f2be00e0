"""Errors that reach the user as a message, without a traceback."""

from fineweb_ablate.text import printable


class UserError(Exception):
    """A mistake in the command, the configuration or the input. The message names the cause."""


class StageFailed(Exception):
    """Work stopped through no fault of the user's: a lost worker, a failed download, a full disk."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a command as Ctrl-C does."""


class Cancelled(StageFailed):
    """Another command has cancelled the experiment."""


def describe(error: BaseException) -> str:
    """The error's message and its notes, as the command line prints them."""
    return printable("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
