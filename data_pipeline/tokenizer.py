"""A run's tokenizer, saved as a folder that `AutoTokenizer` opens."""

import hashlib
import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from data_pipeline import DataError

DEFINITION_FILE = "tokenizer.json"
CONFIG_FILE = "tokenizer_config.json"
GPT2_END_OF_TEXT = "<|endoftext|>"
BYTE_TOKENS = 256
PROBE = "It's  naïve:\r\n\t1,234.5 — 東京 🙂 "


def cut_gpt2_tokenizer(gpt2: Path, vocab_size: int, out: Path) -> None:
    """GPT-2 numbers its tokens in the order of its merges, so any prefix is a tokenizer. End of text comes last."""
    definition = json.loads(gpt2.read_bytes())
    model, end_of_text = definition["model"], vocab_size - 1
    model["vocab"] = {token: id_ for token, id_ in model["vocab"].items() if id_ < end_of_text}
    model["vocab"][GPT2_END_OF_TEXT] = end_of_text
    model["merges"] = model["merges"][: end_of_text - BYTE_TOKENS]
    definition["added_tokens"][0]["id"] = end_of_text
    _save(definition, GPT2_END_OF_TEXT, out)


def copy_tokenizer(name: str, revision: str, out: Path) -> None:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        definition = json.loads(tokenizer.backend_tokenizer.to_str())
    except Exception as error:  # Each file format has its own error types.
        raise DataError(f"Cannot load the tokenizer {name}: {error}") from error
    if not (end_of_text := tokenizer.eos_token or tokenizer.sep_token):
        raise DataError(f"The tokenizer {name} has no eos_token or sep_token to put between documents.")
    _save(definition, end_of_text, out)


def _save(definition: dict[str, Any], end_of_text: str, out: Path) -> None:
    # Truncation would cut documents, and a template would give prompts tokens that training never had.
    plain = definition | {"truncation": None, "padding": None, "post_processor": None}
    (out / DEFINITION_FILE).write_text(json.dumps(plain))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": end_of_text, "eos_token": end_of_text}
    (out / CONFIG_FILE).write_text(json.dumps(config))


def load_tokenizer(folder: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(folder / DEFINITION_FILE))
    # A page that spells out "<|endoftext|>" must not end a document.
    tokenizer.encode_special_tokens = True
    return tokenizer


def vocab_size(tokenizer: Tokenizer) -> int:
    """Ids may have gaps."""
    return max(tokenizer.get_vocab().values()) + 1


def token_dtype(tokenizer: Tokenizer) -> str:
    return "<u2" if vocab_size(tokenizer) <= 2**16 else "<u4"


def describe(folder: Path) -> dict[str, Any]:
    """The fingerprint covers how this version of the library encodes, as well as the definition."""
    tokenizer, definition = load_tokenizer(folder), json.loads((folder / DEFINITION_FILE).read_bytes())
    end_of_text = tokenizer.token_to_id(json.loads((folder / CONFIG_FILE).read_bytes())["eos_token"])
    behaviour = json.dumps([definition["model"], tokenizer.encode(PROBE).ids, end_of_text], sort_keys=True)
    return {
        "fingerprint": hashlib.sha256(behaviour.encode()).hexdigest(),
        "vocab_size": vocab_size(tokenizer),
        "end_of_text": end_of_text,
        "dtype": token_dtype(tokenizer),
    }
