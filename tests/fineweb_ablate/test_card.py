"""An export's card carries the report's warnings, and nothing private."""

import json

import pytest
from support import FILTERED, MICRO, RUN, ablate, ablate_json, jsonl, write_files

from fineweb_ablate.commands.export.publishing import public_settings, public_text
from fineweb_ablate.report.formats import markdown_text
from fineweb_ablate.results.evidence import _subject


def card_of(*settings, cwd):
    ablate("export", *settings, "out=out", cwd=cwd)
    return (cwd / "out/README.md").read_text()


def test_each_warning_of_the_report_stands_under_the_verdict(finished, copy):
    evidence = card_of(*RUN, f"variant={FILTERED}", "count_tokens=false", cwd=copy).partition("## Evidence")[2]
    notes = finished[1]["notes"]
    assert any("This is a screen" in note for note in notes) and any("not the paper's" in note for note in notes)
    assert all(f"- {markdown_text(note)}\n" in evidence for note in notes)


def test_evidence_without_warnings_is_read_and_said_to_lack_them(copy):
    for file in (copy / "workdir/store/evidence").glob("*.json"):
        stored = json.loads(file.read_text())
        for verdict in stored["verdicts"].values():
            del verdict["warnings"]
        file.write_text(json.dumps(stored))
    settings = [*RUN, f"variant={FILTERED}", "count_tokens=false"]
    card = card_of(*settings, cwd=copy)
    assert "| raw |" in card and "were not stored" in card and "This is a screen" not in card
    ablate("report", *RUN, cwd=copy)
    assert "This is a screen" in card_of(*settings, cwd=copy)


@pytest.mark.slow
def test_warnings_are_the_variants_own_and_quote_neither_folders_nor_input(tmp_path, articles):
    private = tmp_path / "private project"
    files = {
        "crawl/a.jsonl": jsonl([text[:150] for text in articles[:6]]) + '{"WEB_TEXT": 1}\n',
        "crawl/passed_over.txt": "Not input.",
        "mine.py": "def length(text, api_key): return len(text)",
    }
    write_files(private, files)
    settings = [
        *MICRO,
        *("source=jsonl", f"source.path='{private}/crawl'", "source.max_bad_share=0.5"),
        *("baseline=raw", "experiment.seeds=[1,2]", "experiment.allow_repeats=true"),
        "+experiment.variants={raw: null, mine: {steps: [r]}, other: {steps: [words], rules: {words: {min: 0}}}}",
        f"+rules.r={{signal: '{private}/mine.py:length', min: 1, args: {{api_key: hunter2}}}}",
        "experiment.variants.other.steps=[words,minhash]",
    ]
    report = " ".join(ablate_json("run", *settings, cwd=tmp_path)["notes"])
    assert all(text in report for text in ("private project", "The first: a.jsonl", "Deduplication in other"))

    card = card_of(*settings, "variant=mine", cwd=tmp_path)
    assert "- Variant mine repeats its data" in card and "- Variant raw repeats its data" in card
    assert "- Some records could not be read" in card and "mine.py:length" in card
    assert "| tokens kept, by the tokenizer gpt2 |" in card
    private_texts = (tmp_path.name, "private project", "passed_over", "The first", "WEB_TEXT", "hunter2")
    assert [text for text in (*private_texts, "Variant other", "Deduplication in") if text in card] == []


@pytest.mark.slow
def test_the_card_of_a_simulated_crawl_says_so(tmp_path):
    assert "This crawl is simulated" in card_of("variant=raw", "count_tokens=false", cwd=tmp_path)


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ("Variant base source.path=/home/me/my data/a.jsonl repeats", "Variant base source.path=a.jsonl repeats"),
        ("only lm_eval:/home/me/task.yaml, ~/b/c.jsonl, ../d/e", "only lm_eval:task.yaml, c.jsonl, e"),
        ("base path=https://me:secret@site.example/a/b?sig=1 wins", "base path=https://site.example/a/b wins"),
        ("and/or 3/4, owner/model, 1 / 2 / 3", "and/or 3/4, owner/model, 1 / 2 / 3"),
    ],
)
def test_a_sentence_loses_folders_and_credentials(text, published):
    assert public_text(text) == published


def test_a_pattern_that_looks_like_a_path_stays(tmp_path):
    settings = {"patterns": ["/tag/page/", "https?://spam", "/"], "model": str(tmp_path), "min": 2}
    assert public_settings(settings) == settings | {"model": tmp_path.name}


def test_a_note_is_about_the_longest_name_that_it_opens_with():
    names = ["base", "base words.min=5"]
    assert _subject("Variant base words.min=5 may win by favouring test text", names) == names[1]
    assert _subject("Variant base may win by favouring test text", names) == "base"
    assert _subject("This is a screen", names) is None
