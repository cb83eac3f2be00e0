import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_jsonl_gz

from data_pipeline import forecast
from data_pipeline.forecast import NOT_COUNTED, SMOOTHING, Target, TokenizedDocuments, gain
from data_pipeline.tokenizer import cut_gpt2_tokenizer, load_tokenizer
from fineweb_ablate.inputs.assets import fetch


def tokenized(documents, halves):
    tokens = np.array([token for document in documents for token in document], "<u2")
    return TokenizedDocuments(tokens, np.array([len(document) for document in documents], int), np.array(halves, int))


def score(target, documents, is_kept):
    return target.score(target.count(documents, np.where(is_kept, 0, NOT_COUNTED))[0])


ROWS = st.tuples(st.lists(st.integers(0, 4), max_size=9), st.integers(0, 1), st.integers(-1, 2), st.integers(0, 3))


@given(st.lists(ROWS, min_size=1), st.integers(1, 12))
def test_counts_are_the_same_wherever_the_chunks_end(rows, tokens_at_once):
    expected = np.zeros((3, 2, 3))
    for tokens, half, group, copies in rows:
        for token in tokens if group != NOT_COUNTED else []:
            expected[group, half, {1: 0, 3: 1}.get(token, 2)] += copies
    documents, halves, groups, copies = zip(*rows, strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forecast, "TOKENS_AT_ONCE", tokens_at_once)
        target = Target(np.array([0, 0.1, 0, 0.2, 0]))
        counts = target.count(tokenized(documents, halves), np.array(groups), 3, np.array(copies))
    assert (counts == expected).all()


def test_the_score_is_a_smoothed_unigram_models_bits_per_byte(small_tokenizer):
    tokenizer = load_tokenizer(small_tokenizer)
    target = Target.of_texts([" the", " of"], tokenizer)
    document = tokenizer.encode(" the the of a").ids
    probabilities = (1 - SMOOTHING) * np.array([1 / 2, 1 / 4]) + SMOOTHING / 512
    expected = pytest.approx(-np.log2(probabilities).sum() / len(" the of"))
    assert score(target, tokenized([document], [1]), [True]) == expected
    # More of the same text is no better.
    assert score(target, tokenized([document] * 50, [0, 1] * 25), [True] * 50) == expected
    assert gain(1.0, score(target, tokenized([document], [0]), [False])) is None


def test_random_removal_forecasts_about_zero_and_removing_spanish_a_gain(shared, articles, tmp_path):
    cut_gpt2_tokenizer(fetch("gpt2-tokenizer.json"), 4096, tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    english = [row["text"][:2500] for row in read_jsonl_gz(shared / "text/c4-en.jsonl.gz")[:800]]
    spanish = [row["text"][:2500] for row in read_jsonl_gz(shared / "text/fineweb2-spa.jsonl.gz")[:50]]
    random = np.random.default_rng(0)
    size = len(english) + len(spanish)
    ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(english + spanish)]
    documents = tokenized(ids, random.integers(0, 2, size))
    target = Target.of_texts(articles, tokenizer)

    def gain_of(is_kept):
        return gain(score(target, documents, np.ones(size, bool)), score(target, documents, is_kept))

    assert gain_of(np.arange(size) < len(english)) > 0.002
    assert gain_of(np.arange(size) >= len(english)) < -0.1
    for share, tolerance in ((0.08, 0.0003), (0.5, 0.002)):
        gains = [gain_of(random.random(size) >= share) for _ in range(60)]
        assert abs(np.mean(gains)) < tolerance


def test_counting_takes_no_more_memory_for_more_tokens(monkeypatch):
    monkeypatch.setattr(forecast, "TOKENS_AT_ONCE", 1000)
    documents = TokenizedDocuments(np.zeros(10**6, "<u2"), lengths=np.array([10**6 - 1, 1]), halves=np.array([0, 1]))
    tracemalloc.start()
    counts = Target(np.array([0.5, 0])).count(documents, groups=np.zeros(2, int))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counts.sum() == 10**6 and peak < documents.tokens.nbytes / 10
