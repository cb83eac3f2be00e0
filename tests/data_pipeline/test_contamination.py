"""Finding benchmark items in documents."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.contamination import can_be_found, find_shared, write_index

# "What is the capital of Thailand? Bangkok", and a sentence about water that boils on a mountain.
SHORT_THAI = "เมืองหลวงของประเทศไทยคืออะไร กรุงเทพมหานคร"
LONG_THAI = "น้ำจะเดือดที่อุณหภูมิต่ำกว่าเมื่ออยู่บนภูเขาสูงเพราะความดันอากาศที่กดลงบนผิวน้ำมีค่าน้อยลง"


@pytest.fixture(scope="module")
def items_in(tmp_path_factory):
    index = tmp_path_factory.mktemp("index") / "index.npy"

    def items_in(text, items, n=13):
        assert write_index(items, n, index) == sum(can_be_found(item, n) for item in items)
        counts, pairs = find_shared(["Another page.", text], index, n)
        assert counts[0] == 0
        assert (counts[1] > 0) == (len(pairs) > 0)
        return pairs[:, 1].tolist()

    return items_in


def test_a_short_item_is_found_whole_and_not_in_part(items_in):
    items = ["Question: Which animal lays eggs?\nAnswer: a turtle", "Magnets will attract objects made of iron"]
    assert items_in("Quiz. Which animal lays eggs? A TURTLE! Next one.", items) == [0]
    assert items_in(f"Quiz. {items[0]} {items[1]}.", items) == [0, 1]
    assert items_in("Which animal lays eggs? A hen. Magnets will attract objects made of steel.", items) == []


@pytest.mark.parametrize(
    "item", ["Ice is cold", "it is one of the", "1 + 2 + 3 = 2 + 4", "Photosynthesis needs light", ""]
)
def test_an_item_that_any_text_might_have_is_counted_and_not_looked_for(items_in, item):
    assert not can_be_found(item, 13)
    assert items_in(f"They say {item} today.", [item]) == []


@pytest.mark.parametrize(
    ("before", "item", "after"),
    [
        ("今天的问题是", "中国的首都是哪里?北京", "大家都知道"),
        ("もんだいです", "日本でいちばん高い山は?富士山", "でした"),
        ("คำถามวันนี้", SHORT_THAI, "ถูกต้อง"),
        ("ครูบอกว่า", LONG_THAI, "นั่นเอง"),
        ("សំណួរ", "តើរាជធានីនៃប្រទេសកម្ពុជាឈ្មោះអ្វី ភ្នំពេញ", "ត្រឹមត្រូវ"),
    ],
)
def test_an_item_is_found_in_a_script_without_spaces(items_in, before, item, after):
    assert items_in(before + item.replace(" ", "") + after, [item]) == [0]
    assert items_in(before + item[: len(item) // 2] + after, [item]) == []


def test_thirteen_words_of_thai_are_52_letters(items_in):
    letters = "".join(map(chr, range(ord("ก"), ord("ฮ")))) + SHORT_THAI.replace(" ", "")
    assert items_in(letters[5:57], [letters]) == [0]
    assert items_in(letters[5:56], [letters]) == []


@given(st.lists(st.sampled_from(["alpha", "beta", "7", "中", "ก", "น้ำ", "é"]), max_size=30), st.integers(1, 15))
def test_an_item_is_found_exactly_if_it_is_counted_as_findable(items_in, words, n):
    item = " ".join(words)
    assert items_in(f"Before, {item}, and after.", [item], n) == ([0] if can_be_found(item, n) else [])
