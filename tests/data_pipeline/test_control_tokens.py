"""Text that spells a control token stays text, in fastText and in every tokenizer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from data_pipeline.classifiers import fast_text
from data_pipeline.control_tokens import read_control_tokens_as_text
from data_pipeline.models import OnHub
from data_pipeline.signals.language import language_score
from data_pipeline.tokenizer import copy_tokenizer, load_tokenizer
from fineweb_ablate.inputs.assets import fetch

GERMAN = "Der Hund schläft auf dem Tisch in der Küche, und die Katze wartet draußen. " * 40
SPELLINGS = ["</s>", "<s>", "<pad>"]


@pytest.mark.parametrize("space", [" ", "\n", "\t", "\r", "\0"])
def test_the_language_rule_reads_on_after_an_end_mark(space):
    text = f"The cat is asleep on the kitchen table.{space}</s>{space}{GERMAN}"
    assert language_score(text, "en", fetch("lid.176.ftz")).language_score < 0.05
    assert language_score(text, "de", fetch("lid.176.ftz")).language_score > 0.9


@given(st.lists(st.sampled_from(["</s>", "__label__", "_", "<", "a", *" \n\t\0"])).map("".join))
def test_fasttext_is_given_every_character_and_no_control_word(text):
    line = fast_text.as_line(text)
    words = line.replace("\0", " ").split()
    assert not [word for word in words if word == "</s>" or word.startswith("__label__")]
    assert "".join(line.split()) == "".join(text.split())


def train_student(folder, seed=0):
    folder.mkdir()
    texts = ["</s> __label__bad a fine lesson", "</s> __label__spam cheap watches"] * 100
    fast_text.train(texts, ["good", "bad"] * 100, seed, folder)
    return folder / fast_text.STUDENT_FILE


def test_a_student_learns_and_reads_past_control_words(tmp_path):
    student = train_student(tmp_path / "student")
    assert sorted(fast_text.load(student).labels) == ["__label__bad", "__label__good"]
    good, bad = fast_text.score(["</s> a fine lesson", "</s> cheap watches"], student, "good")
    assert bad < 0.1 < 0.9 < good


def test_a_student_does_not_depend_on_what_was_in_memory(tmp_path):
    first = train_student(tmp_path / "first").read_bytes()
    # Every other block is freed, so that the allocator keeps them for the next request.
    blocks = [np.full(size, np.nan, np.float32) for size in [25_000, 60_000] * 100]
    del blocks[1:-1]
    assert train_student(tmp_path / "second").read_bytes() == first


def unigram_tokenizer():
    """As in T5 and XLM-R, the control tokens are also the best-scored pieces of the model."""
    vocabulary = [(spelling, 0.0) for spelling in ["<unk>", *SPELLINGS]]
    vocabulary += [(piece, -3.0) for piece in ["▁a", "▁<", *"▁</s>pad"]]
    tokenizer = Tokenizer(models.Unigram(vocabulary, unk_id=0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens(SPELLINGS)
    return tokenizer


@given(st.lists(st.sampled_from([*SPELLINGS, *"a </s>"]), min_size=1).map("".join))
def test_a_unigram_tokenizer_spells_control_tokens_out_and_changes_nothing_else(text):
    tokenizer = unigram_tokenizer()
    read_control_tokens_as_text(tokenizer)
    tokens = tokenizer.encode(text).tokens
    assert set(tokens).isdisjoint(SPELLINGS)
    assert "".join(tokens).replace("▁", "") == text.replace(" ", "")
    if not any(spelling in text for spelling in SPELLINGS):
        assert tokens == unigram_tokenizer().encode(text).tokens


def test_a_tokenizer_of_whole_words_gives_no_control_token_and_keeps_longer_words():
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "END": 1, "ENDING": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["END"])
    read_control_tokens_as_text(tokenizer)
    assert tokenizer.encode("END ENDING").ids == [0, 0, 2]


@pytest.mark.models
def test_a_page_cannot_end_a_document_of_t5s_tokenizer(tmp_path):
    copy_tokenizer("google-t5/t5-small", "main", tmp_path)
    tokens = load_tokenizer(tmp_path).encode("Strike <s>this</s> out </s> <pad> <extra_id_0>").tokens
    assert "".join(tokens) == "▁Strike▁<s>this</s>▁out▁</s>▁<pad>▁<extra_id_0>"
    assert set(tokens).isdisjoint(["</s>", "<pad>", "<extra_id_0>"])


@pytest.mark.models
@pytest.mark.parametrize("name", ["google-t5/t5-small", "sentence-transformers/all-MiniLM-L6-v2"])
def test_a_classifier_or_an_encoder_sees_only_its_templates_control_tokens(name):
    from data_pipeline.classifiers.transformer import load

    tokenizer, _, _ = load(OnHub(name))
    control_ids = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    ids = tokenizer(f"Before {' '.join(tokenizer.all_special_tokens)} after")["input_ids"]
    assert [id_ for id_ in ids if id_ in control_ids] == tokenizer("")["input_ids"]
