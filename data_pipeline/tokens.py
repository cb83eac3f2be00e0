"""The tokenizer, and the tokens of one shard."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from data_pipeline.tables import batched, iter_column, write_columns

END_OF_TEXT = "<|endoftext|>"
BYTE_TOKENS = 256
PROBE = "It's  naïve:\r\n\t1,234.5 — 東京 🙂 "


def cut_gpt2_tokenizer(gpt2: Path, vocab_size: int, out: Path) -> str:
    """Save GPT-2's tokenizer with only its first merges, and return a fingerprint of how it encodes.

    GPT-2 numbers its tokens in the order of its merges, so any prefix is a tokenizer. End of text comes last.
    """
    definition = json.loads(gpt2.read_bytes())
    model, end_of_text = definition["model"], vocab_size - 1
    model["vocab"] = {token: id_ for token, id_ in model["vocab"].items() if id_ < end_of_text}
    model["vocab"][END_OF_TEXT] = end_of_text
    model["merges"] = model["merges"][: end_of_text - BYTE_TOKENS]
    definition["added_tokens"][0]["id"] = end_of_text
    out.write_text(json.dumps(definition), "utf-8")
    return hashlib.sha256(json.dumps([model, load_tokenizer(out).encode(PROBE).ids]).encode()).hexdigest()


def load_tokenizer(path: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(path))
    # A page that spells out "<|endoftext|>" must not end a document.
    tokenizer.encode_special_tokens = True
    return tokenizer


def token_dtype(vocab_size: int) -> str:
    return "<u2" if vocab_size <= 2**16 else "<u4"


def tokenize_shard(texts: Path, tokenizer_file: Path, tokens_out: Path, lengths_out: Path) -> int:
    """Write every document's tokens end to end, with no separators, and the count for each."""
    tokenizer = _cached_tokenizer(tokenizer_file)
    dtype, lengths = token_dtype(tokenizer.get_vocab_size()), []
    with tokens_out.open("wb") as file:
        for batch in batched(iter_column(texts, "text")):
            for encoding in tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                file.write(np.array(encoding.ids, dtype).tobytes())
                lengths.append(len(encoding))
    write_columns(lengths_out, tokens=np.array(lengths, np.int64))
    return sum(lengths)


_cached_tokenizer = cache(load_tokenizer)
