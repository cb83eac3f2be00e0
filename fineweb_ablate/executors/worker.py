"""The program that a worker process runs: it fills one store entry after another, as the command sends them."""

import gc
import logging
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

from fineweb_ablate.errors import StageFailed
from fineweb_ablate.library_errors import FAILURES, USER_ERRORS
from fineweb_ablate.store.guards import guarding, guarding_a_run
from fineweb_ablate.store.tasks import Assignment, Counts, Output
from training.signals import on_signals

# The command decides what these mean for its workers.
COMMANDS_SIGNALS = (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
STOP_MESSAGE = b""
# The default of 700 spends much of a large library's import on collecting nothing.
ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000

# transformers imports torchao wherever it is installed, and that warns of kernels that only a GPU needs.
for logger_name in ("torchao", "torch.utils._pytree"):
    logging.getLogger(logger_name).setLevel(logging.ERROR)


def fill_entry(assignment: Assignment) -> bool:
    """Compute the assignment into the store. False if another process had done so."""
    entry, stage = assignment.entry, assignment.stage
    signal_handlers = ExitStack()
    signals: set[int] = set()

    def write(folder: Path) -> Counts:
        if stage.resumable:
            signal_handlers.enter_context(on_signals(signals.add))
        out = Output(folder, entry.progress_file, entry.unfinished / "checkpoints", signals)
        guard = guarding_a_run(assignment.reads, out.resume_folder) if stage.resumable else guarding(assignment.reads)
        assignment.check_unchanged()
        with guard:
            counts = stage.function(out, **assignment.arguments)
        # Training reads its starting point once, and is not thrown away for what happens to it later.
        if not stage.resumable:
            assignment.check_unchanged()
        return counts

    try:
        with signal_handlers:
            return entry.build(assignment.description, write, stage.resumable)
    finally:
        # The stage only put the end off, in order to save.
        if signal.SIGTERM in signals:
            os._exit(128 + signal.SIGTERM)
        _release_gpu_memory()


def serve(connection: Connection) -> None:
    """Answer each pickled assignment with what `fill_entry` returns or raises, until told to stop."""
    for number in COMMANDS_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, COMMANDS_SIGNALS)
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Otherwise a child that outlived this process would hide its death from the command.
    os.set_inheritable(connection.fileno(), False)

    messages: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive, args=(connection, messages), daemon=True).start()
    while (message := messages.get()) != STOP_MESSAGE:
        try:
            answer = pickle.dumps(fill_entry(pickle.loads(message)))
        except (Exception, SystemExit) as error:
            answer = pickle.dumps(portable_error(error))
        connection.send_bytes(answer)


def _receive(connection: Connection, messages: SimpleQueue[bytes]) -> None:
    """Listen even during a task, so that this process dies with the command, however that ends."""
    try:
        while (message := connection.recv_bytes()) != STOP_MESSAGE:
            messages.put(message)
    except (EOFError, OSError):
        os._exit(1)
    messages.put(STOP_MESSAGE)


def portable_error(error: BaseException) -> BaseException:
    """A task's error, in a form that can be sent to the command."""
    if isinstance(error, (*USER_ERRORS, *FAILURES)):
        return error
    # A fault in the code. Its type may not survive pickling, and its traceback would not.
    details = "".join(traceback.format_exception(error))
    return StageFailed(f"A task failed unexpectedly: {error!r}\n{details}")


def _release_gpu_memory() -> None:
    """The next task's ranks may be other processes, which cannot use what torch has cached here."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
    # Otherwise Python searches all that the libraries hold for garbage, several times, as it ends.
    gc.freeze()
