"""Signals, checked by hand and against spaCy and datatrove, and the masks that thresholds make of them."""

import math
import tarfile
from importlib.resources import files

import numpy as np
import pytest
import spacy
from datatrove.pipeline.filters.gopher_repetition_filter import find_all_duplicate, find_top_duplicate, get_n_grams
from hypothesis import given, settings
from hypothesis import strategies as st
from support import read_jsonl_gz, write_documents
from xxhash import xxh3_64_intdigest

from data_pipeline import DataError
from data_pipeline.masks import Bounds, read_kept, write_mask
from data_pipeline.operations import OPERATIONS, apply
from data_pipeline.signals.language import language_score
from data_pipeline.signals.lines import LineShape, line_length, line_shape
from data_pipeline.signals.quality import Quality, quality
from data_pipeline.signals.repetition import repetition
from data_pipeline.signals.url import url_matches
from data_pipeline.tables import read_column, write_columns
from data_pipeline.words import count_words_and_sentences, split_words
from fineweb_ablate.inputs.assets import fetch

PIECES = ["The", "cat", "can't", "gonna", "U.S.", "e", "3.5", "7", "km", "é", "'s", "...", *'.,:!"()-#    \t\xa0\n']
TEXTS = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
ENGLISH = spacy.blank("en")
ENGLISH.add_pipe("sentencizer")


def test_line_shape_by_hand():
    shape = line_shape("This line is long enough to count as a long one.\nMenu\n\nMenu\nShort.")
    expected = LineShape(
        punctuated_lines=2 / 4,
        short_lines=3 / 4,
        duplicated_line_characters=4 / 62,
        newlines_per_word=4 / 16,
        sentences=4,
    )
    assert shape == pytest.approx(expected)


def test_the_april_2024_settings_by_hand():
    text = 'He said "no"\n\n終わり。\nThe end of the long line, and the next.'
    assert line_shape(text)[:2] == (2 / 3, 2 / 3)
    assert line_shape(text, marks='."', count_blank_lines=True)[:2] == (2 / 4, 3 / 4)
    assert [quality("the the", distinct).stop_words for distinct in (True, False)] == [1, 2]


def test_line_length_by_hand():
    assert line_length("one two three four\n\nfive") == (11, 2.5, 0.5)


def test_quality_by_hand():
    expected = Quality(
        words=6,
        mean_word_length=16 / 6,
        hashes_per_word=1 / 9,
        ellipses_per_word=1 / 9,
        bullet_lines=0.5,
        ellipsis_lines=0.5,
        words_with_letters=5 / 9,
        stop_words=2,
    )
    assert quality("- the cat #1\nand the dog...") == pytest.approx(expected)


def test_repetition_by_hand():
    signals = repetition("a b c d e\na b c d e\n\nf")
    assert (signals.repeated_paragraphs, signals.repeated_lines) == (0, 1 / 3)
    assert (signals.repeated_line_characters, signals.top_2gram, signals.repeated_5grams) == (9 / 22, 6 / 22, 5 / 22)


def test_blank_lines_are_not_repeated_lines():
    text = "\n\n".join(f"Paragraph number {number}." for number in range(10))
    assert repetition(text).repeated_lines == line_shape(text).duplicated_line_characters == 0


@given(TEXTS | st.text())
def test_signals_are_finite_and_never_negative(text):
    values = [*quality(text), *repetition(text), *line_shape(text), *line_length(text)]
    assert all(math.isfinite(value) and value >= 0 for value in values)


def spacy_words(text):
    return [token.text for token in ENGLISH.tokenizer(text) if not token.is_space]


@settings(max_examples=400)
@given(TEXTS)
def test_words_and_sentences_are_spacys(text):
    words = [word for chunk in text.split() for word in spacy_words(chunk)]
    assert split_words(text)[["hash", "length"]].tolist() == [(xxh3_64_intdigest(word), len(word)) for word in words]
    sentences = sum(len(list(ENGLISH(line).sents)) for line in text.splitlines())
    assert count_words_and_sentences(text) == (len(words), sentences)


@pytest.mark.parity
@pytest.mark.parametrize("name", ["dolma-cc-2019-30", "cc-multilingual-edu"])
def test_real_chunks_split_as_in_spacy(shared, name):
    rows = read_jsonl_gz(shared / f"text/{name}.jsonl.gz")[:150]
    chunks = sorted({chunk for row in rows for chunk in row["text"].split() if len(chunk) < 2000})
    chunks += [f"{word}{mark}" for word in ENGLISH.tokenizer.rules if word.strip() == word for mark in ("", ".", ")")]
    expected = [xxh3_64_intdigest(word) for chunk in chunks for word in spacy_words(chunk)]
    assert split_words(" ".join(chunks))["hash"].tolist() == expected


@given(st.lists(st.sampled_from(["a", "bb", "ccc"]), min_size=4, max_size=80))
def test_ngram_signals_are_datatroves(words):
    text = " ".join(words)
    expected = [find_top_duplicate(get_n_grams(words, n)) for n in range(2, 5)]
    expected += [find_all_duplicate(words, n) for n in range(5, 11)]
    assert list(repetition(text)[4:]) == [characters / len(text) for characters in expected]


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern", ["a", "a-", "word ", "a b\n", ")", ".", "1.", "a@", "[", "\n ", "é", "x" + ")" * 1500 + " "]
)
def test_every_operation_copes_with_a_megabyte_of_one_pattern(pattern):
    """A quadratic one would take hours."""
    text = pattern * (10**6 // len(pattern))
    for name in ("gopher", "line_shape", "line_length", "c4_lines", "pii", "minhash", "lines"):
        assert len(OPERATIONS[name].function(text)) == len(OPERATIONS[name].columns)


def test_random_removal_follows_the_id_and_the_seed_and_not_the_position(tmp_path):
    def draws(ids, seed):
        documents = write_documents(tmp_path / "documents", [""] * len(ids), ids)
        apply("random", OPERATIONS["random"], {"seed": seed}, documents, documents, tmp_path / "out")
        return read_column(tmp_path / "out", "random")

    ids = list(map(str, range(4000)))
    assert (draws(ids, 0) < 0.1).mean() == pytest.approx(0.1, abs=0.015)
    assert draws(ids[::-1], 0).tolist() == draws(ids, 0).tolist()[::-1]
    assert ((draws(ids, 0) < 0.1) & (draws(ids, 1) < 0.1)).mean() == pytest.approx(0.01, abs=0.005)


def test_a_drop_share_spares_the_rest_of_the_failing_documents(tmp_path):
    documents = write_documents(tmp_path / "documents", [""] * 4000)
    values = np.arange(4000) % 2
    write_columns(tmp_path / "signals", value=values)
    check = (tmp_path / "signals", "value", Bounds(min=1, drop_share=0.5))
    (dropped,) = write_mask(documents, [check], tmp_path / "mask")
    assert dropped == pytest.approx(1000, abs=70)
    assert read_kept(tmp_path / "mask")[values == 1].all()


@pytest.mark.parametrize(
    ("bounds", "kept"),
    [
        (Bounds(min=0), [False, True, True]),
        (Bounds(max=0), [True, True, False]),
        (Bounds(above=0), [False, False, True]),
        (Bounds(below=0), [True, False, False]),
        (Bounds(min=1, or_zero=True), [False, True, True]),
        (Bounds(min=0, below=1), [False, True, False]),
    ],
)
def test_bounds_below_at_and_above_a_threshold_of_zero(bounds, kept):
    assert bounds.allow(np.array([-1, 0, 1])).tolist() == kept


def test_the_real_language_model_tells_english_from_french():
    model = fetch("lid.176.ftz")
    french = "Le chat dort sur la table de la cuisine,\net le chien attend dehors."
    assert language_score("The cat is asleep on the kitchen table,\nand the dog waits.", "en", model)[0] > 0.65
    assert language_score(french, "en", model)[0] < 0.1 < 0.65 < language_score(french, "fr", model)[0]
    with pytest.raises(DataError, match=r"no language 'eng'.* en\b"):
        language_score("text", "eng", model)


@pytest.mark.parametrize(
    ("url", "signal"),
    [
        ("https://www.PLAYBOY.com/news", "blocked_domain"),
        ("https://site.example/PORN/1", "banned_url_words"),
    ],
)
def test_listed_urls_match_in_any_letter_case(url, signal):
    assert getattr(url_matches(url, fetch("url-blocklist")), signal) == 1


@pytest.mark.parametrize("url", ["https://en.wikipedia.org/wiki/Harbour", "", None, "http://["])
def test_other_urls_pass(url):
    assert not any(url_matches(url, fetch("url-blocklist")))


def test_a_listed_page_matches_though_the_list_has_no_schemes():
    packed = files("datatrove") / "assets" / "url_filterblacklistsv0_3_0.tar.gz"
    with tarfile.open(packed) as archive:
        page = archive.extractfile("urls").read().split()[1000].decode()
    assert url_matches(f"https://www.{page.upper()}", fetch("url-blocklist")).blocked_page
    assert not url_matches(f"https://{page}/another", fetch("url-blocklist")).blocked_page


def test_a_users_blocklist_is_text(tmp_path):
    (tmp_path / "mine.txt").write_text("Spam.org\r\n\r\nads.site.com\r\n", "utf-8-sig")
    urls = ["https://www.spam.org/a", "http://ads.site.com", "http://site.com"]
    assert [url_matches(url, tmp_path / "mine.txt").blocked_domain for url in urls] == [1, 1, 0]
