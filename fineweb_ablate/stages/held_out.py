"""The stages that gather the held-out corpus, and find the documents that hold some of it."""

import json
from functools import lru_cache
from pathlib import Path

import numpy as np

from data_pipeline.overlap import WINDOW_BYTES, Passages, window_hashes
from data_pipeline.tables import iter_column, write_columns
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.graph.sources import extract_tasks
from fineweb_ablate.inputs.assets import ASSETS, fetch
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.entries import MANIFEST
from fineweb_ablate.store.tasks import Counts, Output, Stage, Task

TEXTS_FILE = "texts.json"
# A document with this share of a passage is kept out of training.
LEAKED_SHARE = 0.2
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
    _check_size(sum(len(text.encode()) for text in texts))
    # A shorter text could not be told in the training data.
    usable = [text for text in dict.fromkeys(texts) if len(window_hashes(text))]
    if not usable:
        raise UserError(f"eval.held_out has no text with {WINDOW_BYTES} letters or more.")
    (out / TEXTS_FILE).write_text(json.dumps(usable))
    return {"passages": len(usable), "left_out": len(texts) - len(usable)}


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"eval.held_out holds {size:,} bytes, and the limit is {MOST_BYTES:,}. Give a sample of it.")


def overlap(out: Output, texts: Path, corpus: Path) -> Counts:
    shares = np.fromiter(map(_passages(corpus).largest_share_in, iter_column(texts / ROWS, "text")), float)
    write_columns(out / ROWS, overlap=shares)
    return {"documents": len(shares)}


@lru_cache(1)
def _passages(corpus: Path) -> Passages:
    return Passages(read_texts(corpus))


PACKAGED = Stage("held_out", 2, packaged)
FROM_FILES = Stage("held_out", PACKAGED.version, from_files)
OVERLAP = Stage("overlap", 2, overlap)


def corpus_task(setting: str | None, store: Path) -> Task | None:
    if setting is None:
        return None
    if setting == "packaged":
        return Task(PACKAGED, "held_out corpus", identity={"prose": ASSETS["olmo-eval.zip"].sha256})
    if not (path := Path(setting).expanduser()).is_file():
        raise UserError(f"eval.held_out must be packaged, null, or a JSONL or Parquet file. There is no file {path}.")
    _check_size(path.stat().st_size)
    source = SourceConfig("parquet" if path.suffix.lower() == ".parquet" else "jsonl", path=setting)
    extracts = extract_tasks(source, "", store).tasks
    return Task(FROM_FILES, "held_out corpus", {"documents": [task for _, task in extracts]})
