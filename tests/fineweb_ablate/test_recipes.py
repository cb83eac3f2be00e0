"""The packaged rules and recipes, on real text."""

import json
from pathlib import Path

import pytest
import yaml
from support import ablate, ablate_json, jsonl, read_export, write_files

RULE_FILES = Path(__file__).parents[2] / "conf" / "rules"
GOOD = "This line stays as it is."


def funnels(folder, variants, *settings):
    write_files(
        folder, {"conf/experiment/mine.yaml": json.dumps({"baseline": "raw", "variants": {"raw": None, **variants}})}
    )
    return ablate_json("data", "-cd", "conf", "experiment=mine", "source=jsonl", *settings, cwd=folder)["variants"]


@pytest.mark.parity
@pytest.mark.parametrize("files", ["pages-00004.warc.gz", pytest.param("*.warc.gz", marks=pytest.mark.slow)])
def test_heuristics_gives_datatroves_decisions_and_text_on_real_pages(shared, tmp_path, files):
    from datatrove.data import Document
    from datatrove.pipeline import filters

    for variant in ("raw", "heuristics"):
        ablate(
            "export",
            f"variant={variant}",
            "source=warc",
            f"source.path={shared}/pages/{files}",
            f"out={variant}",
            cwd=tmp_path,
        )
    documents = (Document(row.text, row.id) for row in read_export(tmp_path / "raw").itertuples())
    for step in (
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
    ):
        documents = step.run(documents)
    exported = read_export(tmp_path / "heuristics").set_index("id").text.to_dict()
    assert exported == {document.id: document.text for document in documents}
    assert len(exported) > 50


@pytest.mark.parity
def test_published_fineweb_passes_its_own_rules(shared, tmp_path):
    kept = funnels(
        tmp_path,
        {"heuristics": None, "fineweb_april_2024": None},
        f"source.path={shared}/text/fineweb-2024-10.jsonl.gz",
    )
    assert kept["heuristics"]["documents_kept"] >= 0.97 * 500
    assert kept["fineweb_april_2024"]["documents_kept"] >= 0.95 * 500


@pytest.mark.slow
def test_table_2s_rules_are_ordered_by_their_thresholds(shared, tmp_path):
    names = list(yaml.safe_load((RULE_FILES / "table2.yaml").read_text()))[:16]
    variants = {name: {"steps": [name]} for name in names}
    kept = {
        name.removeprefix("t2_"): funnel["documents_kept"]
        for name, funnel in funnels(tmp_path, variants, f"source.path={shared}/text/dolma-cc-2019-30.jsonl.gz").items()
    }
    everything = kept.pop("raw")
    assert all(0 < count < everything for count in kept.values())
    assert kept["punctuation_012"] < kept["punctuation_012_or_0"] < kept["punctuation_008_or_0"]
    assert kept["short_lines_050"] < kept["short_lines_067"] <= kept["short_lines_069"]
    assert kept["words_per_line_9"] < kept["words_per_line_7"] < kept["words_per_line_5"]
    assert kept["line_length_56"] < kept["line_length_56_half"] < kept["line_length_40_half"]


@pytest.mark.slow
def test_each_c4_rule_alone_changes_only_its_own_case(tmp_path):
    cases = {
        "c4_short_lines": "Two words.",
        "c4_long_words": f"A long {'x' * 1001}.",
        "c4_citations": "It was built[1] in 1900.",
        "c4_javascript": "Please enable JavaScript now.",
        "c4_policy": "Read our Privacy Policy here.",
        "c4_terminal_punctuation": "No mark ends this",
        "c4_curly_bracket": "A { is here.",
        "c4_lorem_ipsum": "Lorem Ipsum is here.",
    }
    assert cases.keys() == yaml.safe_load((RULE_FILES / "c4_alone.yaml").read_text()).keys()
    texts = {name: f"{line}\n{GOOD}" for name, line in cases.items()}
    variants = {name: {"steps": [name]} for name in cases}
    write_files(tmp_path, {"rows.jsonl": jsonl(texts.values())})
    funnels(tmp_path, variants, "source.path=rows.jsonl")
    sweep = ["-m", f"variant={','.join(cases)}", "out=${only_variant}"]
    ablate("export", "-cd", "conf", "experiment=mine", "source=jsonl", "source.path=rows.jsonl", *sweep, cwd=tmp_path)
    for name, text in texts.items():
        assert set(texts.values()) - set(read_export(tmp_path / name).text) == {text}


def test_every_dedup_control_and_datatrove_step_through_the_command(tmp_path, articles):
    long_line = "This line has the ten words that a match needs."
    rows = [
        ("a", "CC-MAIN-2013-48", articles[0]),
        ("b", "CC-MAIN-2024-10", articles[0]),
        ("c", "CC-MAIN-2013-48", articles[0] + " Thanks."),
        ("d", "CC-MAIN-2013-48", articles[1]),
        ("d", "CC-MAIN-2024-10", f"{long_line}\nOne. Two.\nRoom 1."),
        ("e", "CC-MAIN-2013-48", f"{long_line}\nOne. Two.\nRoom 2."),
        (
            "f",
            "CC-MAIN-2013-48",
            f"{long_line}\nQuite another ending follows it here, so that MinHash sees no likeness.",
        ),
    ]
    # Nine files, so that the keys are matched in two ranges.
    files = {
        f"crawl/{n}.jsonl": json.dumps({"url": url, "dump": dump, "text": text})
        for n, (url, dump, text) in enumerate(rows)
    }
    write_files(tmp_path, files | {f"crawl/empty{n}.jsonl": json.dumps({"id": n, "text": ""}) for n in range(2)})
    expected = {
        "minhash": 6,
        "global_minhash": 4,
        "removed_by_global_minhash": 3,
        "exact_dedup": 6,
        "url_dedup": 6,
        "line_dedup": 6,
        "span_dedup": 5,
        "one_snapshot": 5,
    }
    variants = {name: {"extends": "raw", "steps": [name]} for name in [*expected, "long_line_dedup"]}
    variants["regex"] = {
        "steps": ["no_rooms"],
        "rules": {"no_rooms": {"datatrove": "RegexFilter", "args": {"regex_exp": "Room"}}},
    }
    by_variant = funnels(tmp_path, variants, "source.path=crawl")
    assert {name: by_variant[name]["documents_kept"] for name in expected} == expected
    assert by_variant["long_line_dedup"]["dropped"]["three_sentences"] >= 1
    assert by_variant["regex"]["dropped"] == {"no_text": 2, "no_rooms": 2}
    assert all(row["documents_kept"] + sum(row["dropped"].values()) == 9 for row in by_variant.values())
