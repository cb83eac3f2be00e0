"""C4's rules for lines, the masking of addresses, and datatrove's filters as edits."""

import sys
from importlib.metadata import requires

import pytest
from datatrove.pipeline.filters import LanguageFilter
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from data_pipeline import DataError
from data_pipeline.edits.c4 import c4_lines
from data_pipeline.edits.datatrove import datatrove_filter
from data_pipeline.edits.pii import mask_pii

GOOD = "This line stays as it is."


@pytest.mark.parametrize(
    ("line", "switch"),
    [
        ("Two words", {"min_words": 2}),
        (f"A long {'x' * 1001}", {"max_word_length": None}),
        ("Please enable JavaScript now.", {"javascript": False}),
        ("Read our Privacy Policy here.", {"policy": False}),
    ],
)
def test_each_c4_rule_removes_its_line_until_switched_off(line, switch):
    assert c4_lines(f"{line}\n{GOOD}").text == GOOD
    assert c4_lines(f"{line}\n{GOOD}", **switch).text == f"{line}\n{GOOD}"


def test_c4_strips_citations_and_needs_terminal_punctuation_only_when_asked():
    text = "It was built in 1900.[12]\nNo mark ends this"
    assert c4_lines(text).text == "It was built in 1900.\nNo mark ends this"
    assert c4_lines(text, terminal_punctuation=True).text == "It was built in 1900."


def test_c4_counts_only_lines_that_reach_the_check():
    assert c4_lines("f() {\nuse javascript { here }\nLorem ipsum")[1:] == (0, 0)
    assert c4_lines("if x {\nLorem ipsum dolor")[1:] == (1, 1)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to a.b+c@mail.site.example.", "Write to email@example.com."),
        ("It is 8.8.8.8.", "It is 192.0.2.1."),
        *((same, same) for same in ("10.0.0.1 and 127.0.0.1", "version 1.2.3.4.5", "300.1.1.1", "@name, a@b")),
    ],
)
def test_pii_masks_addresses_and_nothing_else(text, masked):
    assert mask_pii(text).text == masked


@given(st.lists(st.sampled_from(["a@b.example", "8.8.4.4", "10.1.1.1", "word", "@", "1."])).map(" ".join))
def test_masking_leaves_no_address_and_is_stable(text):
    masked = mask_pii(text).text
    assert "b.example" not in masked and "8.8.4.4" not in masked
    assert mask_pii(masked).text == masked


def test_a_documents_placeholders_depend_on_it_alone():
    assert len({mask_pii("Mail a@b.example at 8.8.8.8").text for _ in range(5)}) == 1


def test_a_datatrove_filter_keeps_drops_or_rewrites():
    def run(name, text, **arguments):
        return datatrove_filter(text, "id", None, "", name, arguments).text

    assert [run("RegexFilter", text, regex_exp="casino") for text in ("a casino", GOOD)] == ["", GOOD]
    assert run("C4QualityFilter", f"Menu\n{GOOD}", min_num_sentences=1) == GOOD
    for name, cause in (("Regex", "no attribute"), ("RegexFilter", "regex_exp"), ("SamplerFilter", "random_removal")):
        with pytest.raises(DataError, match=cause):
            run(name, GOOD)


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="that build has no wheels")
def test_we_install_the_build_of_fasttext_that_datatroves_filters_ask_for():
    requirements = map(Requirement, requires("fineweb-ablate"))
    installed = [needed.name for needed in requirements if not needed.marker or needed.marker.evaluate({"extra": ""})]
    (_, distribution), *_ = LanguageFilter._requires_dependencies
    assert distribution in installed
