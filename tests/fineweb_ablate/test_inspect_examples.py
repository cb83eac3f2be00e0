"""What `inspect` says of single documents, and what its figures are of."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ablate, ablate_json, write_documents, write_files

from data_pipeline.dedup.clusters import Place, kept_copy_of, write_clusters
from data_pipeline.dedup.matches import MATCH, MATCHES_FILE
from data_pipeline.tables import read_column
from fineweb_ablate.commands.inspect.diff import LINES_COMPARED, LINES_SHOWN, diff

SETTINGS = ["-cd", "conf", "source=jsonl", "source.path=crawl", "executor.workers=1"]
RULES = "rules: {size: {signal: 'plugins.py:size', min: 20}}"
PLUGINS = """\
def size(text):
    return len(text.split())

def spam(text):
    return text.count("spam")

def shout(text):
    return text.upper()
"""
NO_SPAM = "rules: {no_spam: {signal: 'plugins.py:spam', max: 0}}"
RECIPES = {
    "sized": f"steps: [size]\n{RULES}",
    "plain": f"extends: sized\nsteps: [no_spam, exact_dedup]\n{NO_SPAM}",
    "pooled": f"extends: sized\npool: true\nsteps: [no_spam, exact_dedup]\n{NO_SPAM}",
    "half": "steps: [size]\nrules: {size: {signal: 'plugins.py:size', min: 20, drop_share: 0.5}}",
    "lines": "steps: [line_dedup]",
    "loud": "steps: [shout]\nrules: {shout: {edit: 'plugins.py:shout'}}",
}
COPY = "\n".join(f"line {number} of the page that was copied" for number in range(10))
TEXTS = {
    **{f"good{size}": f"word{size} " * size for size in range(5, 40) if size not in (20, 21)},
    # These are nearest to the threshold, on the side that it keeps.
    "spam20": "spam " * 20,
    "spam21": "spam " * 21,
    "copy_a": COPY,
    "copy_b": COPY,
    "copy_c": COPY,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    rows = [json.dumps({"id": name, "url": f"https://site.example/{name}", "text": TEXTS[name]}) for name in TEXTS]
    files = {f"crawl/{start}.jsonl": "\n".join(rows[start::2]) for start in (0, 1)}
    files |= {f"conf/variant/{name}.yaml": recipe for name, recipe in RECIPES.items()}
    write_files(folder, files | {"plugins.py": PLUGINS})
    return folder


def inspection(folder, variant, *settings):
    return ablate_json("inspect", *SETTINGS, f"variant={variant}", *settings, cwd=folder)["variants"][variant]


def printed(folder, variant, *settings):
    return ablate("inspect", *SETTINGS, f"variant={variant}", *settings, cwd=folder).stdout


def traced(folder, variant, document):
    (match,) = inspection(folder, variant, f"document={document}")["matches"]
    return match


def test_a_rewrite_of_every_line_shows_both_versions():
    old = COPY.split("\n")[:3]
    expected = [f"- {line}" for line in old] + [f"+ {line.upper()}" for line in old]
    assert diff(COPY, COPY.upper()) == (expected, True)


@pytest.mark.slow
def test_the_terminal_shows_both_versions_of_a_rewrite(folder):
    assert re.search(r"- word\d+ .*\n +\+ WORD\d+ ", printed(folder, "loud", "rule=shout"))


@given(st.lists(st.sampled_from(["keep", "remove", "rewrite", "insert"]), max_size=30))
def test_no_kind_of_change_hides_another(actions):
    before = [f"old {n}" for n, action in enumerate(actions) if action != "insert"]
    after = [f"{'old' if action == 'keep' else 'new'} {n}" for n, action in enumerate(actions) if action != "remove"]
    changes = {f"- {line}" for line in before if line not in after}
    changes |= {f"+ {line}" for line in after if line not in before}
    lines, has_more = diff("\n".join(before), "\n".join(after))
    assert set(lines) <= changes and len(lines) == min(LINES_SHOWN, len(changes))
    assert {line[0] for line in lines} == {line[0] for line in changes}
    assert has_more == (len(changes) > LINES_SHOWN)


def test_a_change_far_into_a_line_is_in_view():
    start = "x" * 1000
    lines = diff(f"{start} one\n{start} tail", f"{start} two\n{start}").lines
    assert [line[-4:] for line in lines] == [" one", "tail", " two", "xxxx"]
    assert all(line[2:].startswith("...") and len(line) < 100 for line in lines)


def test_masking_shows_as_a_change_without_the_address():
    lines = diff("Write to ann@site.example.", "Write to email@example.com.").lines
    assert lines == ["- Write to [an e-mail address].", "+ Write to email@example.com."]


def test_a_removal_from_a_very_long_document_adds_no_line():
    lines = [f"line {number}" for number in range(LINES_COMPARED + 50)]
    assert diff("\n".join(lines), "\n".join(lines[1:])) == (["- line 0"], True)


@pytest.mark.parametrize("variant", ["plain", "pooled"])
@pytest.mark.slow
def test_a_document_that_another_rule_drops_is_not_shown_as_kept(folder, variant):
    shown = re.findall(
        r"^Kept, at \d+: https://site.example/(\w+)", printed(folder, variant, "rule=size"), re.MULTILINE
    )
    assert shown == ["good22", "good23"]


@pytest.mark.slow
def test_a_document_that_a_drop_share_spares_is_not_shown_as_removed(folder):
    shown = re.findall(r"^Removed.*: https://site.example/(\w+)", printed(folder, "half", "rule=size"), re.MULTILINE)
    rule = inspection(folder, "half")["rules"]["size"]
    assert 0 < rule["documents"] < 15
    assert sum(example["value"] < 20 for example in rule["examples"]) == rule["documents"]
    assert [traced(folder, "half", name)["dropped_by"] for name in shown] == ["size", "size"]


@pytest.mark.parametrize(
    ("variant", "rule"), [("plain", "exact_dedup"), ("pooled", "exact_dedup"), ("lines", "line_dedup")]
)
@pytest.mark.slow
def test_the_copy_that_a_dedup_kept_is_named(folder, variant, rule):
    copies = [traced(folder, variant, name) for name in ("copy_a", "copy_b", "copy_c")]
    (kept,) = ({key: copy[key] for key in ("id", "url", "file")} for copy in copies if not copy["dropped_by"])
    dropped = [copy for copy in copies if copy["dropped_by"] == rule]
    assert [copy["steps"][-1]["kept_copy"] for copy in dropped] == [kept, kept]
    description = f"{kept['id']} ({kept['url']}, in {kept['file']})"
    assert description in printed(folder, variant, f"document={dropped[0]['id']}")
    assert description in printed(folder, variant, f"rule={rule}")


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=10))
def test_the_kept_copy_is_found_through_any_chain_of_matches(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("clusters")
    documents = [write_documents(folder / f"{n}.parquet", [""] * 6, [f"{n}.{row}" for row in range(6)]) for n in (0, 1)]
    matches = [(*divmod(repeat, 6), 0, *divmod(first, 6)) for repeat, first in pairs]
    np.array(matches, MATCH).tofile(folder / MATCHES_FILE)
    tables = [folder / f"clusters{n}.parquet" for n in (0, 1)]
    write_clusters(documents, [folder], tables)
    is_duplicate = np.array([read_column(table, "duplicate") for table in tables])

    cluster_of = list(range(12))
    for repeat, first in pairs:
        cluster_of = [cluster_of[first] if cluster == cluster_of[repeat] else cluster for cluster in cluster_of]
    kept_in = {cluster_of[number]: Place(*divmod(number, 6)) for number in range(12) if not is_duplicate.flat[number]}
    for number in range(12):
        expected = kept_in[cluster_of[number]] if is_duplicate.flat[number] else None
        assert kept_copy_of(Place(*divmod(number, 6)), [folder], is_duplicate.__getitem__) == expected


@pytest.mark.slow
def test_shares_come_with_their_wholes_and_tokens_with_their_tokenizer(folder):
    vocabulary, tokenizer = "scale.model.vocab_size=512", "gpt2, cut to a vocabulary of 512"
    raw, sized = (
        ablate_json("data", *SETTINGS, f"variant={name}", vocabulary, cwd=folder) for name in ("raw", "sized")
    )
    assert raw["tokenizer"] == inspection(folder, "pooled", vocabulary)["tokenizer"] == tokenizer
    before, after = raw["variants"]["raw"], sized["variants"]["sized"]
    assert (
        f"{before['documents_kept']} documents with {before['tokens_kept']:,} tokens for size; "
        f"{after['documents_kept']} documents with {after['tokens_kept']:,} tokens for no_spam to exact_dedup. "
        f"The tokenizer is {tokenizer}."
    ) in printed(folder, "pooled", vocabulary)
    whole = ablate("data", *SETTINGS, "variant=raw", "scale.model.vocab_size=50257", cwd=folder).stdout
    assert "Tokens are counted with the tokenizer gpt2." in whole


@pytest.mark.browser
def test_the_page_lists_only_survivors_as_kept_and_names_the_kept_copy(browser, folder):
    figures = inspection(folder, "plain", "rule=size")
    page = browser.new_page(offline=True)
    page.goto(Path(figures["page"]).as_uri())
    captions = page.locator("#kept figcaption").all_inner_texts()
    assert captions == [f"{size}: https://site.example/good{size}" for size in (22, 23, 24)]
    assert f"15 documents (39.5% of {len(TEXTS)})" in page.inner_text("#effect")
    assert f"of the {figures['rules']['size']['tokens_in']:,} tokens" in page.inner_text("#effect")

    page.select_option("#choice", label="exact_dedup")
    (kept,) = (name for name in ("copy_a", "copy_b", "copy_c") if not traced(folder, "plain", name)["dropped_by"])
    assert f"The copy that is kept: {kept} " in page.inner_text("#removed")
