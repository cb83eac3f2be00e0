"""Ultra-FineWeb's models read a document as their published code prepares it."""

import shutil

import pytest

from data_pipeline import DataError
from data_pipeline.classifiers import fast_text
from data_pipeline.tokenizer import cut_gpt2_tokenizer
from fineweb_ablate.inputs.assets import fetch

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Laid out as the published repository is. It has learned that a line break is good."""
    repository = tmp_path_factory.mktemp("repository")
    for folder in ("classifiers", "local_tokenizer"):
        (repository / folder).mkdir()
    cut_gpt2_tokenizer(fetch("gpt2-tokenizer.json"), 50_257, repository / "local_tokenizer")
    fast_text.train([r"one \n two", "one two"] * 100, ["pos", "neg"] * 100, 0, repository)
    return (repository / fast_text.STUDENT_FILE).rename(repository / "classifiers/ultra_fineweb_en.bin")


@pytest.mark.parametrize(
    ("text", "prepared"),
    [
        ("One\ntwo", "one \\n two"),
        ("a\tb\rc", "a \\t b \\r c"),
        ("a\n\n\n\n\nb", "a \\n \\n b"),
        ("  CAFÉ   ﬁne, then ", "cafe fine , then"),
        ("a<|endoftext|>", "a < | end of text | >"),
    ],
)
def test_a_document_becomes_lower_case_tokens_with_one_backslash_in_each_escape(model, text, prepared):
    assert fast_text._preparation(model)(text) == prepared


def test_the_model_sees_a_line_break(model):
    with_break, without = fast_text.score(["One\ntwo", "One two"], model, "pos")
    assert without < 0.1 < 0.9 < with_break


def test_a_model_without_its_tokenizer_is_refused(model, tmp_path):
    (tmp_path / "classifiers").mkdir()
    alone = tmp_path / "classifiers" / model.name
    shutil.copy(model, alone)
    with pytest.raises(DataError, match="local_tokenizer"):
        fast_text.score(["One"], alone, "pos")
