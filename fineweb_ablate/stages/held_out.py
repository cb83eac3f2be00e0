"""The stage that gathers the held-out corpus, as a JSON list of its passages in `texts.json`."""

import json
from dataclasses import replace
from pathlib import Path

from data_pipeline.overlap import WINDOW_BYTES, window_hashes
from data_pipeline.tables import iter_column
from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.assets import fetch
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.entries import MANIFEST
from fineweb_ablate.store.tasks import Counts, Output, Stage

TEXTS_FILE = "texts.json"
MOST_BYTES = 10**7


def read_texts(corpus: Path) -> list[str]:
    return json.loads((corpus / TEXTS_FILE).read_bytes())


def packaged(out: Output) -> Counts:
    from data_pipeline.sources.sample_prose import read_held_out

    # What it leaves out is no concern of the user's.
    return _write(out, read_held_out(fetch("olmo-eval.zip"))) | {"left_out": 0}


def from_files(out: Output, documents: list[Path]) -> Counts:
    for entry in documents:
        if problems := json.loads((entry / MANIFEST).read_bytes())["counts"]["problems"]:
            raise UserError(f"eval.held_out has a record that cannot be read: {problems[0]}")
    return _write(out, [text for entry in documents for text in iter_column(entry / ROWS, "text")])


def _write(out: Output, texts: list[str]) -> Counts:
    check_size(sum(len(text.encode()) for text in texts))
    # A shorter text could not be told in the training data.
    usable = [text for text in dict.fromkeys(texts) if len(window_hashes(text))]
    if not usable:
        raise UserError(f"eval.held_out has no text with {WINDOW_BYTES} letters or more.")
    (out / TEXTS_FILE).write_text(json.dumps(usable))
    return {"passages": len(usable), "left_out": len(texts) - len(usable)}


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"eval.held_out holds {size:,} bytes, and the limit is {MOST_BYTES:,}. Give a sample of it.")


PACKAGED = Stage("held_out", version=2, function=packaged)
FROM_FILES = replace(PACKAGED, function=from_files)
