"""Answers from the network that the store keeps, so that later commands need none and stay at one commit."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fineweb_ablate.inputs.network import require_network
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.keys import key_of

LISTING_FILE = "listing.json"
LISTING_VERSION = 1


def listed_once(store: Path, ask: Callable[..., Any], settings: dict[str, Any], what: str) -> Any:
    description = {"stage": "listing", "version": LISTING_VERSION, "settings": settings, "identity": {}, "inputs": {}}

    def write(folder: Path) -> dict[str, Any]:
        (folder / LISTING_FILE).write_text(json.dumps(ask(**settings)))
        return {}

    entry = Entry(store, "listing", key_of(description))
    if not entry.is_complete():
        require_network(what)
        entry.build(description, write)
    return json.loads((entry.path / LISTING_FILE).read_bytes())
