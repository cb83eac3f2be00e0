import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.extractors import math_text, resiliparse_text, whole_page_text

EXTRACTORS = [resiliparse_text, math_text, whole_page_text]


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize(
    ("between", "text"),
    [
        ("\u2212", "a\u2212b"),
        (" &minus; ", "a \u2212 b"),
        ("<b>&#x4e2d;</b>", "a中b"),
        ("5°", "a5°b"),
        (",&nbsp;", "a,\xa0b"),
    ],
)
def test_a_short_text_between_tags_is_kept(extractor, between, text):
    assert extractor(f"<p><i>a</i>{between}<i>b</i></p>") == text


@given(st.text(st.characters(max_codepoint=0xFFFF, categories=["L", "N", "Sm"], exclude_characters="<"), max_size=3))
def test_any_letters_and_signs_between_tags_are_kept(text):
    assert resiliparse_text(f"<p><i>a</i>{text}<i>b</i></p>") == f"a{text}b"


def test_an_icon_fonts_character_is_still_dropped():
    assert resiliparse_text("<p><i>\ue001</i>Search<i>&#xf002;</i></p>") == "Search"


def test_a_formula_keeps_its_signs_and_not_its_invisible_operators():
    formula = "<math><mi>a</mi><mo> &minus; </mo><mn>2</mn><mo>&#x2062;</mo><mi>b</mi></math>"
    assert math_text(f"<p>So {formula} holds.</p>") == "So $a \u2212 2 b$ holds."


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize(
    "code",
    [
        "  if a:\n    b = 1  \n\n\tc",
        "<code>  <b>if</b> a:\n<i>  </i>  b <i>=</i> 1\n\tc</code>",
        "  if a:<br>    b = 1<br>\tc",
    ],
)
def test_only_preformatted_lines_keep_their_indentation(extractor, code):
    html = f"<p>   Before</p><pre>{code}</pre><p>&nbsp; After</p>"
    assert extractor(html) == "Before\n  if a:\n    b = 1\n\tc\nAfter"
