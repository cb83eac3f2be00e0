"""Answers from the network that the store keeps, so that later commands need none and stay at one commit.

Each is an entry `listing/KEY/`, with the answer in `listing.json`. `gc` never deletes one.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fineweb_ablate.console import console
from fineweb_ablate.inputs.network import require_network
from fineweb_ablate.store.damage import describe_damage
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.files import unless_read_only
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.text import printable

LISTING_FILE = "listing.json"
LISTING_VERSION = 1


def listed_once(store: Path, ask: Callable[..., Any], settings: dict[str, Any], what: str) -> Any:
    """The first answer of `ask(**settings)`, which needs the network. `what` names it in the error when offline."""

    def ask_online() -> Any:
        require_network(what)
        return ask(**settings)

    return first_answer(store, settings, ask_online)


def first_answer(store: Path, question: dict[str, Any], ask: Callable[[], Any]) -> Any:
    """The answer that this store has to `question`. Without one, `ask` gives it, and it is stored."""
    description = {"stage": "listing", "version": LISTING_VERSION, "settings": question, "identity": {}, "inputs": {}}
    entry = Entry(store, "listing", key_of(description))
    if faults := entry.check():
        if entry.path.exists():
            console.print(printable(f"{describe_damage(entry, faults)} Asking again: the answer may be a later one."))
        answer = json.dumps(ask())

        def write(folder: Path) -> dict[str, Any]:
            (folder / LISTING_FILE).write_text(answer)
            return {}

        with unless_read_only():
            entry.build(description, write)
        if entry.check():
            return json.loads(answer)
    # Of two commands that ask at once, both go on with the answer that was stored first.
    return json.loads((entry.path / LISTING_FILE).read_bytes())
