"""Saving a model as a Hugging Face checkpoint."""

from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerFast


def save_checkpoint(model: PreTrainedModel, tokenizer_file: Path, out: Path) -> None:
    """`AutoModelForCausalLM` and `AutoTokenizer` open the result."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(tokenizer_file))
    tokenizer.bos_token = tokenizer.eos_token = tokenizer.convert_ids_to_tokens(model.config.eos_token_id)
    tokenizer.save_pretrained(out)
    model.save_pretrained(out)
