"""Errors that reach the user as a message, without a traceback."""

from data_pipeline import DataError
from eval import EvalError
from training import TrainingError


class UserError(Exception):
    """A mistake in the command, the configuration or the input."""


class StageFailed(Exception):
    """Work stopped through no fault of the user's: a lost worker, a failed download."""


USER_ERRORS = (UserError, DataError, EvalError)
FAILURES = (StageFailed, TrainingError, OSError)
