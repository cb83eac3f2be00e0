"""Tokenising one shard.

It writes two files. One has every document's token ids end to end, with no separators and no header, in the tokenizer's
`dtype`. The other is a Parquet table whose column `tokens` has each document's count.
"""

from functools import cache
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from data_pipeline.tables import batched, iter_column, write_columns
from data_pipeline.tokenizer import load_tokenizer, token_dtype


def tokenize_shard(texts: Path, tokenizer_folder: Path, tokens_out: Path, lengths_out: Path) -> int:
    """Write both files, and return the count of all tokens."""
    tokenizer, dtype = _load(tokenizer_folder)
    lengths = []
    with tokens_out.open("wb") as file:
        for batch in batched(iter_column(texts, "text")):
            for encoding in tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                file.write(np.array(encoding.ids, dtype).tobytes())
                lengths.append(len(encoding))
    write_columns(lengths_out, tokens=np.array(lengths, np.int64))
    return sum(lengths)


@cache
def _load(folder: Path) -> tuple[Tokenizer, str]:
    tokenizer = load_tokenizer(folder)
    return tokenizer, token_dtype(tokenizer)
