"""Names the tokenizer that a count of tokens was made with. Under another, the same text has another count."""

from fineweb_ablate.experiment.scale import GPT2, GPT2_VOCAB_SIZE, ScaleConfig
from fineweb_ablate.results.catalog import Catalog


def tokenizer_of_scale(scale: ScaleConfig) -> str:
    return _describe(scale.tokenizer, scale.model.vocab_size)


def tokenizer_of_catalog(catalog: Catalog) -> str | None:
    """None for an experiment whose settings are lost."""
    scale = catalog.keyed_settings["scale"]
    return _describe(scale["tokenizer"], scale["model"]["vocab_size"]) if "tokenizer" in scale else None


def _describe(tokenizer: str, vocab_size: int) -> str:
    if tokenizer == GPT2 and vocab_size < GPT2_VOCAB_SIZE:
        return f"{GPT2}, cut to a vocabulary of {vocab_size:,}"
    return tokenizer
