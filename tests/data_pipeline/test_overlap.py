"""Finding held-out passages in documents."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.overlap import Passages


@pytest.fixture(scope="module")
def passages(articles):
    return Passages([*articles[:20], "春眠不觉晓处处闻啼鸟夜来风雨声花落知多少床前明月光疑是地上霜"])


def test_a_passage_is_found_however_it_is_set(passages, articles):
    reset = articles[3].upper().replace(", ", ";\r\n").replace(". ", "\u201d\xa0").replace("E", "\xc9")
    assert passages.largest_share_in(f"{articles[50]} {reset} {articles[51]}") == 1
    assert passages.largest_share_in("诗: 春眠不觉晓, 处处闻啼鸟, 夜来风雨声, 花落知多少. 床前明月光, 疑是地上霜") == 1


def test_other_text_holds_none(passages, articles):
    assert {passages.largest_share_in(text) for text in ["", "short", *articles[20:]]} == {0}


@given(st.integers(0, 19), st.floats(0, 1))
def test_a_part_counts_as_about_its_share(articles, index, share):
    passage = articles[index][:800]
    part = passage[: int(share * len(passage))]
    assert share - 0.15 <= Passages([passage]).largest_share_in(part) <= share + 0.03


def test_a_piece_of_a_long_passage_and_a_passage_within_another_are_found(articles):
    passages = Passages([" ".join(articles[:30]), articles[5][:150]])
    assert passages.largest_share_in(articles[9][:400]) > 0.2
    assert passages.largest_share_in(articles[5][:150]) == 1
