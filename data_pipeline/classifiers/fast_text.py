"""Loading, applying and training fastText models."""

import ctypes
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from random import Random
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from data_pipeline import DataError
from data_pipeline.classifiers import label_weights
from data_pipeline.models import Model, local_file, pretrained
from data_pipeline.pieces import ANYWHERE, join_batches, pieces, substitute, word_batches

LABEL_PREFIX = "__label__"
STUDENT_FILE = "model.bin"
END_OF_DOCUMENT = "</s>"
# The first character of a word that fastText would take for a label, or for the end of the document.
CONTROL_WORD = re.compile(r"(?<![^ \t\r\v\f\0])(?:_(?=_label__)|<(?=/s>(?![^ \t\r\v\f\0])))")
BLANK_LINES = re.compile(r"\n{3,}")
SPACES = re.compile("  +")
# Ultra-FineWeb's code calls re.sub with two backslashes, which writes one.
ULTRA_FINEWEB_ESCAPES = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t"})
# From glibc's malloc.h.
M_PERTURB = -6
# A small set is gone through until it has given this many examples.
FEWEST_EXAMPLES = 50_000
FEWEST_EPOCHS = 3
MOST_EPOCHS = 500
MOST_BUCKETS = 2_000_000


@cache
def load(model: Model) -> Any:
    # fasttext.load_model does the same, and prints a deprecation notice.
    from fasttext.FastText import _FastText

    try:
        return _FastText(str(local_file(model)))
    except (ValueError, OSError) as error:
        raise DataError(f"{model} is not a fastText model: {error}") from error


def as_line(text: str) -> str:
    """A document as one line, all of which fastText reads as text: a control word gets a space inside it."""
    line = text.replace("\n", " ")
    if END_OF_DOCUMENT in line or LABEL_PREFIX in line:
        line = substitute(CONTROL_WORD, lambda first: f"{first[0]} ", line)
    return line


def score(texts: Sequence[str], model: Model, label: str | None) -> np.ndarray:
    """Each text's score, as `label_weights` defines it."""
    classifier = load(model)
    prepare = _preparation(model)
    labels = classifier.labels
    weights = label_weights([name.removeprefix(LABEL_PREFIX) for name in labels], label, model)
    weight_of = dict(zip(labels, weights, strict=True))
    scores = []
    for text in texts:
        names, probabilities = classifier.predict(prepare(text), k=-1)
        scores.append(np.dot([weight_of[name] for name in names], probabilities))
    return np.array(scores, float)


def train(texts: Sequence[str], labels: Sequence[str], seed: int, out: Path) -> None:
    """Train a fastText student, and save it in the folder `out`."""
    import fasttext

    lines = [f"{LABEL_PREFIX}{label} {_one_line(text)}\n" for text, label in zip(texts, labels, strict=True)]
    Random(seed).shuffle(lines)
    with NamedTemporaryFile("w", encoding="utf-8", dir=out) as file, _zeroed_allocations():
        file.writelines(lines)
        file.flush()
        student = fasttext.train_supervised(
            file.name,
            dim=32,
            lr=0.5,
            epoch=int(np.clip(FEWEST_EXAMPLES // len(lines), FEWEST_EPOCHS, MOST_EPOCHS)),
            wordNgrams=2,
            minCount=2,
            bucket=min(MOST_BUCKETS, sum(line.count(" ") for line in lines)),
            # More threads would make the model depend on their timing.
            thread=1,
            seed=seed,
            verbose=0,
        )
    student.save_model(str(out / STUDENT_FILE))


@contextmanager
def _zeroed_allocations() -> Iterator[None]:
    """Make the C library clear the memory that it hands out, where it is glibc.

    With one thread, fastText sets only a tenth of its embeddings, and the rest hold whatever was in that memory. In a
    process that has done other work, the model would then differ from run to run, or stop at a NaN.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        # New memory is filled with the complement of this byte.
        mallopt(M_PERTURB, 0xFF)
    try:
        yield
    finally:
        if mallopt:
            mallopt(M_PERTURB, 0)


def _one_line(text: str) -> str:
    """A document as a student reads it: its words, with one space between them."""
    return as_line(join_batches(" ", word_batches(text.replace("\0", " "))))


@cache
def _preparation(model: Model) -> Callable[[str], str]:
    """The function that turns a document into the kind of line that the model learned from."""
    if Path(str(model)).name.startswith("ultra_fineweb_"):
        return _ultra_fineweb_preparation(model)
    return _one_line


def _ultra_fineweb_preparation(model: Model) -> Callable[[str], str]:
    """Ultra-FineWeb's models read lower-case text without accents, split by a tokenizer beside their folder."""
    from transformers import AutoTokenizer

    from data_pipeline.control_tokens import read_control_tokens_as_text
    from data_pipeline.tokens import token_ids

    root = model.parents[1] if isinstance(model, Path) else model
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(**pretrained(root), subfolder="local_tokenizer")
    except Exception as error:  # Each file format has its own error types.
        raise DataError(f"{model} needs its repository's local_tokenizer folder: {error}") from error
    encoder = tokenizer.backend_tokenizer
    encoder.no_truncation()
    encoder.no_padding()
    read_control_tokens_as_text(encoder)

    @cache
    def token_text(id_: int) -> str:
        return tokenizer.decode([id_]).translate(ULTRA_FINEWEB_ESCAPES)

    def prepare(text: str) -> str:
        lowered = substitute(BLANK_LINES, "\n\n", text).lower()
        plain = "".join(map(_without_accents, pieces(lowered, ANYWHERE)))
        tokens = join_batches(" ", (list(map(token_text, ids)) for ids in token_ids(encoder, plain)))
        return as_line(substitute(SPACES, " ", tokens).strip())

    return prepare


def _without_accents(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(character for character in decomposed if unicodedata.category(character) != "Mn")
