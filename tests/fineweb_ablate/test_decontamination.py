import json

import pytest
from support import FILTERED, RUN, ablate, ablate_json, jsonl, read_export, write_files

QUESTION = "Mia packs eleven pears into each crate and sells four crates at the market every Friday morning"
WORDS = QUESTION.split()


def test_thirteen_shared_words_remove_a_document_and_twelve_do_not(tmp_path):
    texts = [
        f"Homework: {' '.join(WORDS[2:15]).upper()}!".replace(" AND", ",\n AND"),
        f"Homework: {' '.join(WORDS[2:14])} on Monday.",
    ]
    row = {"id": 7, "problem": {"question": " ".join(WORDS[:9])}, "answer": [" ".join(WORDS[9:])]}
    short = '{"question": "What is two and two?"}'
    write_files(tmp_path, {"crawl.jsonl": jsonl(texts), "test.jsonl": f"\ufeff{json.dumps(row)}\r\n\r\n{short}"})
    command = ["experiment.variants.clean.steps=[decontaminate]", "source=jsonl", "source.path=crawl.jsonl"]
    ablate("export", *command, "rules.decontaminate.decontaminate=[test.jsonl]", "out=out", cwd=tmp_path)
    assert list(read_export(tmp_path / "out").text) == texts[1:]
    assert "2 items of test.jsonl. 1 are too short to look for" in (tmp_path / "out/README.md").read_text()
    missing = ablate("data", *command, "rules.decontaminate.decontaminate=[absent.jsonl]", cwd=tmp_path, status=2)
    assert "no benchmark file" in missing.stderr


@pytest.mark.slow
def test_the_report_shows_planted_test_text_and_the_step_removes_it(finished, copy):
    assert finished[1]["overlap"]["raw"] == {
        "documents": 0,
        "token_share": 0,
        "items_found": {"piqa": 0, "arc_easy": 0},
    }
    entries = (file.parent for file in copy.glob("workdir/store/items/*/manifest.json") if '"piqa"' in file.read_text())
    items = json.loads((next(entries) / "items.json").read_text())
    item = max(items, key=lambda candidate: len(candidate["choices"][candidate["gold"]]))
    leak = f"From a forum. {item['context'].replace('Answer:', '')} {item['choices'][item['gold']]} Thanks!"
    write_files(copy, {"crawl/leak.jsonl": jsonl([leak], "leak")})
    clean = "experiment.variants.clean.steps=[decontaminate]"
    output = ablate_json("run", *RUN, clean, "experiment.seeds=[1]", "eval.tasks=[piqa]", cwd=copy)
    assert {name: overlap["documents"] for name, overlap in output["overlap"].items()} == {
        "raw": 1,
        FILTERED: 1,
        "same": 1,
        "clean": 0,
    }
    assert output["overlap"]["raw"]["items_found"] == {"piqa": 0.25}
    assert output["overlap"][FILTERED]["token_share"] > output["overlap"]["raw"]["token_share"] > 0
    assert "overlap" in output["tables"]
