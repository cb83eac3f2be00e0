"""Tokenizers, a shard's tokens, and the streams that are sampled from them."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_jsonl_gz, write_documents, write_kept

from data_pipeline.stream import TokenShard, write_stream
from data_pipeline.tables import read_column, write_columns
from data_pipeline.tokenizer import copy_tokenizer, cut_gpt2_tokenizer, describe, load_tokenizer
from data_pipeline.tokens import tokenize_shard
from fineweb_ablate.inputs.assets import fetch

END_OF_TEXT = 9999


@pytest.mark.parity
def test_counts_equal_finewebs_own(shared, tmp_path):
    rows = read_jsonl_gz(shared / "text/fineweb-2024-10.jsonl.gz")
    cut_gpt2_tokenizer(fetch("gpt2-tokenizer.json"), 50_257, tmp_path)
    documents = write_documents(tmp_path / "documents", [row["text"] for row in rows])
    tokenize_shard(documents, tmp_path, tmp_path / "tokens", tmp_path / "lengths")
    assert read_column(tmp_path / "lengths", "tokens").tolist() == [int(row["token_count"]) for row in rows]


@given(st.text())
def test_a_cut_tokenizer_loses_no_text_and_never_ends_a_document(small_tokenizer, text):
    tokenizer = load_tokenizer(small_tokenizer)
    text += "<|endoftext|>"
    ids = tokenizer.encode(text).ids
    assert max(ids) < tokenizer.token_to_id("<|endoftext|>") == 511
    assert tokenizer.decode(ids) == text


@pytest.mark.parametrize("largest_id", [65_535, 65_536, pytest.param(128_000, marks=pytest.mark.slow)])
def test_a_users_tokenizer_neither_overflows_nor_cuts_documents(tmp_path, largest_id):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({f"w{id_}": id_ for id_ in range(largest_id + 1)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.enable_truncation(2)
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w1").save_pretrained(tmp_path / "original")
    copy_tokenizer(str(tmp_path / "original"), "main", tmp_path)
    documents = write_documents(tmp_path / "documents", [f"w5 w6 w{largest_id}"])
    tokenize_shard(documents, tmp_path, tmp_path / "tokens", tmp_path / "lengths")
    facts = describe(tmp_path)
    assert (facts["end_of_text"], facts["vocab_size"]) == (1, largest_id + 1)
    assert np.fromfile(tmp_path / "tokens", facts["dtype"]).tolist() == [5, 6, largest_id]


def sample(folder, shards, seed, length, keep=lambda number: True):
    """Document n is three copies of the token n. Returns the numbers of the stream's documents."""
    token_shards = []
    for index, numbers in enumerate(shards):
        shard = TokenShard(*(folder / f"{name}{index}" for name in TokenShard._fields))
        write_documents(shard.documents, [""] * len(numbers), [f"doc{number}" for number in numbers])
        write_kept(shard.mask, [keep(number) for number in numbers])
        np.repeat(numbers, 3).astype("<u2").tofile(shard.tokens)
        write_columns(shard.lengths, tokens=np.full(len(numbers), 3))
        token_shards.append(shard)
    write_stream(token_shards, seed, length, end_of_text=END_OF_TEXT, dtype="<u2", out=folder / "stream")
    tokens = np.fromfile(folder / "stream", "<u2").tolist()
    assert len(tokens) == length
    assert tokens == [token for number in tokens[::4] for token in (number, number, number, END_OF_TEXT)][:length]
    return tokens[::4]


def test_a_stream_depends_on_the_seed_and_not_on_the_sharding(tmp_path):
    first = sample(tmp_path, [range(200)], seed=1, length=202)
    assert len(set(first)) == 51
    assert sample(tmp_path, [range(150, 200), range(150)], seed=1, length=202) == first
    assert len(set(first) & set(sample(tmp_path, [range(200)], seed=2, length=202))) < 25


def test_variants_with_one_seed_share_their_documents_in_order(tmp_path):
    everything = sample(tmp_path, [range(200)], seed=1, length=800)
    odd = sample(tmp_path, [range(200)], seed=1, length=200, keep=lambda number: number % 2)
    assert odd == [number for number in everything if number % 2][:50]


def test_repeats_come_in_whole_passes_each_in_a_new_order(tmp_path):
    numbers = sample(tmp_path, [range(20)], seed=1, length=160)
    assert Counter(numbers[:20]) == Counter(numbers[20:]) == Counter(range(20))
    assert numbers[:20] != numbers[20:]
