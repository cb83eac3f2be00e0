"""The stage that makes a scale's tokenizer."""

from pathlib import Path

from data_pipeline.tokenizer import copy_tokenizer, cut_gpt2_tokenizer, describe
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.scale import GPT2, ScaleConfig
from fineweb_ablate.inputs.assets import ASSETS, fetch
from fineweb_ablate.inputs.pretrained import find_model
from fineweb_ablate.store.tasks import Counts, Output, Stage, Task, library_versions


def cut(out: Output, vocab_size: int) -> Counts:
    cut_gpt2_tokenizer(fetch("gpt2-tokenizer.json"), vocab_size, out.folder)
    return describe(out.folder)


def copy(out: Output, name: str, revision: str) -> Counts:
    copy_tokenizer(name, revision, out.folder)
    return describe(out.folder)


CUT = Stage("tokenizer", 1, cut)
COPY = Stage("tokenizer", 1, copy)


def tokenizer_task(scale: ScaleConfig, store: Path) -> Task:
    if scale.tokenizer == GPT2:
        identity = {"gpt2": ASSETS["gpt2-tokenizer.json"].sha256, "libraries": library_versions("tokenizers")}
        return Task(CUT, "tokenizer", settings={"vocab_size": scale.model.vocab_size}, identity=identity)
    found = find_model("scale.tokenizer", scale.tokenizer, store, "tokenizer_config.json")
    return Task(
        COPY,
        "tokenizer",
        identity={"files": found.identity, "libraries": library_versions("tokenizers")},
        context={"name": found.location, "revision": found.revision},
    )


def check_fit(scale: ScaleConfig, counts: Counts) -> None:
    if (size := counts["vocab_size"]) > scale.model.vocab_size:
        raise UserError(f"The tokenizer {scale.tokenizer} has {size:,} tokens. Set scale.model.vocab_size={size}.")
