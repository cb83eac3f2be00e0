"""Sorts the errors of the three libraries, and the system's, into the user's mistakes and failed work."""

from collections.abc import Iterator
from contextlib import contextmanager

from data_pipeline import DataError
from eval import EvalError
from fineweb_ablate.errors import StageFailed, UserError
from training import TrainingError

USER_ERRORS = (UserError, DataError, EvalError)
FAILURES = (StageFailed, TrainingError, OSError)


@contextmanager
def as_public_errors() -> Iterator[None]:
    """Let only UserError and StageFailed out of the block, besides faults in the code itself."""
    try:
        yield
    except (UserError, StageFailed):
        raise
    except (*USER_ERRORS, *FAILURES) as error:
        public_error = UserError(str(error)) if isinstance(error, USER_ERRORS) else StageFailed(str(error))
        for note in getattr(error, "__notes__", ()):
            public_error.add_note(note)
        raise public_error from error
