"""A run's tokenizer, saved as a folder that `AutoTokenizer` opens.

The folder holds two files:

    tokenizer.json          The definition, with no truncation, padding or template
    tokenizer_config.json   Names the end-of-text token, as both `bos_token` and `eos_token`
"""

import hashlib
import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from data_pipeline import DataError
from data_pipeline.control_tokens import read_control_tokens_as_text

DEFINITION_FILE = "tokenizer.json"
CONFIG_FILE = "tokenizer_config.json"
GPT2_END_OF_TEXT = "<|endoftext|>"
BYTE_TOKENS = 256
# Its tokens are part of a tokenizer's fingerprint.
PROBE = "It's  naïve:\r\n\t1,234.5 — 東京 🙂 "


def cut_gpt2_tokenizer(gpt2: Path, vocab_size: int, out: Path) -> None:
    """Save a tokenizer of GPT-2's first tokens, with end of text as the last of `vocab_size`.

    GPT-2 numbers its tokens in the order of its merges, so any prefix of them is a tokenizer.
    """
    definition = json.loads(gpt2.read_bytes())
    model = definition["model"]
    end_of_text = vocab_size - 1
    model["vocab"] = {token: id_ for token, id_ in model["vocab"].items() if id_ < end_of_text}
    model["vocab"][GPT2_END_OF_TEXT] = end_of_text
    model["merges"] = model["merges"][: end_of_text - BYTE_TOKENS]
    definition["added_tokens"][0]["id"] = end_of_text
    _save(definition, GPT2_END_OF_TEXT, out)


def copy_tokenizer(name: str, revision: str, out: Path) -> None:
    """Save a tokenizer from a folder or from the hub."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        read_control_tokens_as_text(tokenizer.backend_tokenizer)
        definition = json.loads(tokenizer.backend_tokenizer.to_str())
    except Exception as error:  # Each file format has its own error types.
        raise DataError(f"Cannot load the tokenizer {name}: {error}") from error
    end_of_text = tokenizer.eos_token or tokenizer.sep_token
    if not end_of_text:
        raise DataError(f"The tokenizer {name} has no eos_token or sep_token to put between documents.")
    _save(definition, end_of_text, out)


def _save(definition: dict[str, Any], end_of_text: str, out: Path) -> None:
    # Truncation would cut documents, and a template would give prompts tokens that training never had.
    plain = definition | {"truncation": None, "padding": None, "post_processor": None}
    (out / DEFINITION_FILE).write_text(json.dumps(plain))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": end_of_text, "eos_token": end_of_text}
    (out / CONFIG_FILE).write_text(json.dumps(config))


def load_tokenizer(folder: Path) -> Tokenizer:
    """The folder's tokenizer. Callers share it, and so must not change it."""
    return _build_tokenizer((folder / DEFINITION_FILE).read_bytes())


@lru_cache(maxsize=1)
def _build_tokenizer(definition: bytes) -> Tokenizer:
    tokenizer = Tokenizer.from_buffer(definition)
    # A page that spells out "<|endoftext|>" must not end a document. The definition cannot hold this setting.
    tokenizer.encode_special_tokens = True
    return tokenizer


@lru_cache(maxsize=1)
def vocab_size(tokenizer: Tokenizer) -> int:
    """The rows that an embedding needs. That may be more than there are tokens, since ids may have gaps."""
    return max(tokenizer.get_vocab().values()) + 1


def token_dtype(tokenizer: Tokenizer) -> str:
    return "<u2" if vocab_size(tokenizer) <= 2**16 else "<u4"


def describe(folder: Path) -> dict[str, Any]:
    """What a reader of its tokens must know about a tokenizer.

    The fingerprint covers how this version of the library encodes, as well as the definition.
    """
    tokenizer = load_tokenizer(folder)
    definition = json.loads((folder / DEFINITION_FILE).read_bytes())
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    end_of_text = tokenizer.token_to_id(config["eos_token"])
    behaviour = json.dumps([definition["model"], tokenizer.encode(PROBE).ids, end_of_text], sort_keys=True)
    return {
        "fingerprint": hashlib.sha256(behaviour.encode()).hexdigest(),
        "vocab_size": vocab_size(tokenizer),
        "end_of_text": end_of_text,
        "dtype": token_dtype(tokenizer),
    }
