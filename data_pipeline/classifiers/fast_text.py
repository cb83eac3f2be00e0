"""Loading, applying and training fastText models."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from random import Random
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from data_pipeline import DataError
from data_pipeline.classifiers import label_weights
from data_pipeline.models import Model, local_file, pretrained

LABEL_PREFIX = "__label__"
STUDENT_FILE = "model.bin"
# In a page, fastText would take these for a label and for the end of the document.
RESERVED = re.compile(r"__label__|</s>|\0")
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
    with NamedTemporaryFile("w", encoding="utf-8", dir=out) as file:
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


def _one_line(text: str) -> str:
    """A document as fastText reads one: a single line, with no reserved word."""
    return " ".join(RESERVED.sub(" ", text).split())


@cache
def _preparation(model: Model) -> Callable[[str], str]:
    """The function that turns a document into the kind of line that the model learned from."""
    if Path(str(model)).name.startswith("ultra_fineweb_"):
        return _ultra_fineweb_preparation(model)
    return _one_line


def _ultra_fineweb_preparation(model: Model) -> Callable[[str], str]:
    """Ultra-FineWeb's models read lower-case text without accents, split by a tokenizer beside their folder."""
    from transformers import AutoTokenizer

    root = model.parents[1] if isinstance(model, Path) else model
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(**pretrained(root), subfolder="local_tokenizer")
    except Exception as error:  # Each file format has its own error types.
        raise DataError(f"{model} needs its repository's local_tokenizer folder: {error}") from error
    token_text = cache(lambda id_: tokenizer.decode([id_]))
    escapes = str.maketrans({"\n": r"\\n", "\r": r"\\r", "\t": r"\\t"})

    def prepare(text: str) -> str:
        decomposed = unicodedata.normalize("NFKD", re.sub(r"\n{3,}", "\n\n", text).lower())
        plain = "".join(character for character in decomposed if unicodedata.category(character) != "Mn")
        tokens = " ".join(map(token_text, tokenizer.encode(plain, add_special_tokens=False)))
        return re.sub(" +", " ", tokens.translate(escapes)).strip()

    return prepare
