"""The stage that makes a scale's tokenizer."""

from dataclasses import replace
from typing import TYPE_CHECKING

from data_pipeline.tokenizer import copy_tokenizer, cut_gpt2_tokenizer, describe
from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.assets import fetch
from fineweb_ablate.store.tasks import Counts, Output, Stage

if TYPE_CHECKING:
    from fineweb_ablate.experiment.scale import ScaleConfig


def cut(out: Output, vocab_size: int) -> Counts:
    """GPT-2's tokenizer, cut to its first `vocab_size` tokens."""
    cut_gpt2_tokenizer(fetch("gpt2-tokenizer.json"), vocab_size, out.folder)
    return describe(out.folder)


def copy(out: Output, name: str, revision: str) -> Counts:
    copy_tokenizer(name, revision, out.folder)
    return describe(out.folder)


CUT = Stage("tokenizer", version=2, function=cut, activity="Preparing the tokenizer")
COPY = replace(CUT, function=copy)


def check_fit(scale: "ScaleConfig", counts: Counts) -> None:
    """Refuses a tokenizer with more tokens than the model has embeddings."""
    size = counts["vocab_size"]
    if size > scale.model.vocab_size:
        raise UserError(f"The tokenizer {scale.tokenizer} has {size:,} tokens. Set scale.model.vocab_size={size}.")
