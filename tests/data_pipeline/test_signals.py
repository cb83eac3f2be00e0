import math

import numpy as np
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline import DataError
from data_pipeline.select import Bounds
from data_pipeline.signals.language import language_score
from data_pipeline.signals.lines import line_shape, sentences
from data_pipeline.signals.quality import quality
from data_pipeline.signals.repetition import repetition
from data_pipeline.signals.url import url_matches
from data_pipeline.words import count_sentences, split_words
from fineweb_ablate.assets import fetch

PIECES = ["The", "cat", "can't", "U.S.", "3.5", "é", ".", "!", "...", '"', ")", "-", "#", " ", " ", "  ", "\t", "\n"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
ENGLISH = spacy.blank("en")
ENGLISH.add_pipe("sentencizer")


def test_line_shape_by_hand():
    shape = line_shape("This line is long enough to count as a long one.\nMenu\n\nMenu\nShort.")
    assert shape == pytest.approx((2 / 4, 3 / 4, 4 / 62, 4 / 16))


def test_quality_by_hand():
    assert quality("- the cat #1\nand the dog...") == pytest.approx((6, 16 / 6, 1 / 9, 1 / 9, 0.5, 0.5, 5 / 9, 2))


def test_repetition_by_hand():
    signals = repetition("a b c d e\na b c d e\n\nf")
    assert (signals.repeated_paragraphs, signals.repeated_lines) == (0, 1 / 3)
    assert (signals.repeated_line_characters, signals.top_2gram, signals.repeated_5grams) == (9 / 22, 6 / 22, 5 / 22)


def test_blank_lines_are_not_repeated_lines():
    text = "\n\n".join(f"Paragraph number {number}." for number in range(10))
    assert repetition(text).repeated_lines == line_shape(text).duplicated_line_characters == 0


@given(TEXTS | st.text())
def test_signals_are_finite_and_never_negative(text):
    values = [*quality(text), *repetition(text), *line_shape(text), *sentences(text)]
    assert all(math.isfinite(value) and value >= 0 for value in values)


@given(TEXTS)
def test_words_and_sentences_are_spacys(text):
    assert split_words(text) == [token.text for token in ENGLISH(text) if not token.is_space]
    line = text.replace("\n", "")
    assert count_sentences(line) == len(list(ENGLISH(line).sents))


@pytest.mark.parametrize(
    ("bounds", "kept"),
    [
        (Bounds(min=0), [False, True, True]),
        (Bounds(max=0), [True, True, False]),
        (Bounds(above=0), [False, False, True]),
        (Bounds(below=0), [True, False, False]),
        (Bounds(min=0, below=1), [False, True, False]),
    ],
)
def test_bounds_below_at_and_above_a_threshold_of_zero(bounds, kept):
    assert bounds.allow(np.array([-1, 0, 1])).tolist() == kept


def test_the_real_language_model_tells_english_from_french():
    model, french = fetch("lid.176.ftz"), "Le chat dort sur la table de la cuisine,\net le chien attend dehors."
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


def test_a_users_blocklist_is_text(tmp_path):
    (tmp_path / "mine.txt").write_text("Spam.org\r\n\r\nads.site.com\r\n", "utf-8-sig")
    urls = ["https://www.spam.org/a", "http://ads.site.com", "http://site.com"]
    assert [url_matches(url, tmp_path / "mine.txt").blocked_domain for url in urls] == [1, 1, 0]
