"""Working offline: for a block of code in this process, and through the environment in the processes that it starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fineweb_ablate.errors import UserError

OFFLINE_VARIABLE = "FINEWEB_ABLATE_OFFLINE"

_is_offline_block = ContextVar("is_offline_block", default=False)


class NotFetched(UserError):
    """The command works offline, and needs something from the network."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what = what

    def __str__(self) -> str:
        return f"This command works offline, and {self.what} is not fetched. Run `fetch` where there is a network."


@contextmanager
def offline(is_wanted: bool = True) -> Iterator[None]:
    """Refuse all use of the network within the block, also by the model hub's client."""
    if not is_wanted:
        yield
        return
    from huggingface_hub import constants

    token = _is_offline_block.set(True)
    # The client reads its environment variable only when it is imported, and this constant at each request.
    hub_was_offline = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = hub_was_offline
        _is_offline_block.reset(token)


def is_offline() -> bool:
    return _is_offline_block.get() or bool(os.environ.get(OFFLINE_VARIABLE))


def offline_environment() -> dict[str, str]:
    """The variables that keep a worker or a cluster job offline, if this process is."""
    return {OFFLINE_VARIABLE: "1", "HF_HUB_OFFLINE": "1"} if is_offline() else {}


def require_network(what: str) -> None:
    if is_offline():
        raise NotFetched(what)
