"""The stage that gathers the held-out corpus, as a JSON list of its passages in `texts.json`.

Several named corpora are joined end to end into one, which training must not see. `corpora.json` then has the count of
each one's passages, in order: {"code": 120, "web": 800}.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

from data_pipeline.overlap import WINDOW_BYTES, window_hashes
from data_pipeline.tables import iter_column
from eval.items import Passage, sample_of
from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.assets import fetch
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.entries import MANIFEST
from fineweb_ablate.store.tasks import Counts, Output, Stage

TEXTS_FILE = "texts.json"
CORPORA_FILE = "corpora.json"
MOST_BYTES = 10**7


def read_texts(corpus: Path) -> list[str]:
    return json.loads((corpus / TEXTS_FILE).read_bytes())


def scored_passages(corpus: Path, limit: int) -> list[Passage]:
    """A seeded sample of `limit` passages of each corpus. A corpus has the same sample alone as among others."""
    passages = []
    for name, texts in _texts_by_name(corpus).items():
        for index in sample_of(range(len(texts)), limit):
            passage = Passage(index=index, text=texts[index])
            passages.append(passage | {"corpus": name} if name else passage)
    return passages


def unscored_texts(corpus: Path, limit: int, shares: Mapping[str, float] | None) -> list[str]:
    """The passages that are not scored. Of named corpora, as many as give each about its share of the text."""
    unscored = {}
    for name, texts in _texts_by_name(corpus).items():
        scored = set(sample_of(range(len(texts)), limit))
        unscored[name] = [text for index, text in enumerate(texts) if index not in scored]
    if shares is None:
        return unscored[""]
    characters = min(sum(map(len, unscored[name])) / share for name, share in shares.items())
    chosen = []
    for name, share in shares.items():
        starts = accumulate(map(len, unscored[name]), initial=0)
        chosen += [text for text, start in zip(unscored[name], starts, strict=False) if start < share * characters]
    return chosen


def _texts_by_name(corpus: Path) -> dict[str, list[str]]:
    """A single corpus has the empty name."""
    if not (corpus / CORPORA_FILE).exists():
        return {"": read_texts(corpus)}
    texts = iter(read_texts(corpus))
    counts = json.loads((corpus / CORPORA_FILE).read_bytes())
    return {name: list(islice(texts, count)) for name, count in counts.items()}


def packaged(out: Output) -> Counts:
    from data_pipeline.sources.sample_prose import read_held_out

    # What it leaves out is no concern of the user's.
    return _write(out, read_held_out(fetch("olmo-eval.zip"))) | {"left_out": 0}


def from_files(out: Output, documents: list[Path], key: str = "eval.held_out") -> Counts:
    """`key` is the setting that names the file, for messages."""
    for entry in documents:
        if problems := json.loads((entry / MANIFEST).read_bytes())["counts"]["problems"]:
            raise UserError(f"{key} has a record that cannot be read: {problems[0]}")
    return _write(out, [text for entry in documents for text in iter_column(entry / ROWS, "text")], key)


def join(out: Output, corpora: list[Path], names: list[str]) -> Counts:
    texts = list(map(read_texts, corpora))
    (out / TEXTS_FILE).write_text(json.dumps([text for of_one in texts for text in of_one]))
    (out / CORPORA_FILE).write_text(json.dumps(dict(zip(names, map(len, texts), strict=True))))
    counts = [json.loads((corpus / MANIFEST).read_bytes())["counts"] for corpus in corpora]
    return {key: sum(of_one[key] for of_one in counts) for key in ("passages", "left_out")}


def _write(out: Output, texts: list[str], key: str = "eval.held_out") -> Counts:
    check_size(sum(len(text.encode()) for text in texts), key)
    # A shorter text could not be told in the training data.
    usable = [text for text in dict.fromkeys(texts) if len(window_hashes(text))]
    if not usable:
        raise UserError(f"{key} has no text with {WINDOW_BYTES} letters or more.")
    (out / TEXTS_FILE).write_text(json.dumps(usable))
    return {"passages": len(usable), "left_out": len(texts) - len(usable)}


def check_size(size: int, key: str) -> None:
    if size > MOST_BYTES:
        raise UserError(f"{key} holds {size:,} bytes, and the limit is {MOST_BYTES:,}. Give a sample of it.")


PACKAGED = Stage("held_out", version=2, function=packaged, activity="Preparing benchmarks and held-out text")
FROM_FILES = replace(PACKAGED, function=from_files)
JOINED = replace(PACKAGED, function=join)
