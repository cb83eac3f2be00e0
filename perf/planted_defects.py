"""Corpora with known answers: real English text, and the same text with documents of one defect added.

    clean/          clean.jsonl
    garbled_16/     clean.jsonl, and planted.jsonl with 16% of the folder's tokens

So `clean` is what a perfect filter makes of each of the others.
"""

import gzip
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

from data_pipeline.extractors import whole_page_text
from data_pipeline.sources.records import Record
from data_pipeline.sources.warc import read_warc
from data_pipeline.tokenizer import cut_gpt2_tokenizer, load_tokenizer
from fineweb_ablate.inputs.assets import fetch

CLEAN = "clean"
ENGLISH = (
    "c4-en",
    "fineweb-2024-10",
    "dclm-human-labels",
    "edu-llama3-annotations-train",
    "edu-llama3-annotations-val",
)
FOREIGN = ("fineweb2-spa", "fineweb2-deu")
# The shares are of the tokens of scale=tiny and scale=screen.
VOCAB_SIZE = 4096
COPIED_DOCUMENTS = 10
MOST_WORDS_IN_BOILERPLATE = 4


def foreign(data: Path, random: Random) -> Iterator[str]:
    """Spanish and German pages."""
    yield from _shuffled_texts(data, FOREIGN, random)


def boilerplate(data: Path, random: Random) -> Iterator[str]:
    """The short lines of real pages: their menus, buttons and footers."""
    for file in sorted((data / "pages").glob("*.warc.gz")):
        for record in read_warc(file):
            if isinstance(record, Record):
                lines = whole_page_text(record.content).splitlines()
                short_lines = [line for line in lines if len(line.split()) <= MOST_WORDS_IN_BOILERPLATE]
                # A paragraph of Chinese has few spaces too.
                yield "\n".join(filter(str.isascii, short_lines))


def duplicates(data: Path, random: Random) -> Iterator[str]:
    """A few of the English documents, over and over."""
    yield from cycle(_shuffled_texts(data, ENGLISH, random)[:COPIED_DOCUMENTS])


def garbled(data: Path, random: Random) -> Iterator[str]:
    """English documents with the letters of each word shuffled."""
    for text in _shuffled_texts(data, ENGLISH, random):
        yield re.sub(r"[A-Za-z]+", lambda word: "".join(random.sample(word[0], len(word[0]))), text)


DEFECTS: dict[str, Callable[[Path, Random], Iterator[str]]] = {
    defect.__name__: defect for defect in (foreign, boilerplate, duplicates, garbled)
}


class Planting(NamedTuple):
    defect: str
    # Of the corpus's tokens.
    share: float


def parse_name(name: str) -> Planting:
    defect, _, per_cent = name.partition("_")
    if not (defect in DEFECTS and per_cent.isdigit() and 0 < int(per_cent) < 100):
        raise SystemExit(f"{name} must be DEFECT_PERCENT, such as garbled_16. The defects are {', '.join(DEFECTS)}.")
    return Planting(defect=defect, share=int(per_cent) / 100)


def write_corpora(data: Path, names: Sequence[str], out: Path) -> None:
    """Write `clean`, and a corpus for each name such as garbled_16. They never vary, so one that exists is left."""
    missing = {name: parse_name(name) for name in names if not (out / name / "planted.jsonl").exists()}
    if not missing:
        return
    with TemporaryDirectory() as folder:
        cut_gpt2_tokenizer(fetch("gpt2-tokenizer.json"), VOCAB_SIZE, Path(folder))
        tokenizer = load_tokenizer(Path(folder))
    english = _shuffled_texts(data, ENGLISH, Random(0))
    english_tokens = sum(len(tokenizer.encode(text)) for text in english)
    _write(english, out / CLEAN / "clean.jsonl")
    for name, (defect, share) in missing.items():
        tokens_wanted = english_tokens * share / (1 - share)
        texts = filter(None, DEFECTS[defect](data, Random(defect)))
        planted = []
        while tokens_wanted > 0:
            text = next(texts, None)
            if text is None:
                raise SystemExit(f"{data} has too little text for {name}.")
            planted.append(text)
            tokens_wanted -= len(tokenizer.encode(text))
        _write(english, out / name / "clean.jsonl")
        _write(planted, out / name / "planted.jsonl")


def _shuffled_texts(data: Path, files: Sequence[str], random: Random) -> list[str]:
    texts = []
    for file in files:
        with gzip.open(data / "text" / f"{file}.jsonl.gz", "rt", encoding="utf-8") as lines:
            texts += [json.loads(line)["text"] for line in lines]
    random.shuffle(texts)
    return texts


def _write(texts: Sequence[str], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ({"id": f"{path.stem}-{number}", "text": text} for number, text in enumerate(texts))
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
