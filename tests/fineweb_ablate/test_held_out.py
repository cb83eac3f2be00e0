import json

import numpy as np
import pytest
from support import FILTERED, RUN, ablate, ablate_json, jsonl, stages
from tokenizers import Tokenizer

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.results.held_out_check import notes_on_missed_harm


def trained_texts(folder):
    tokenizer = Tokenizer.from_file(str(next(folder.glob("workdir/store/tokenizer/*/tokenizer.json"))))
    streams = folder.glob("workdir/store/stream/*/tokens.bin")
    return {stream: tokenizer.decode(np.fromfile(stream, "<u2").tolist()) for stream in streams}


def has_part_of(text, streams):
    """A run reads windows of about 60 characters, from anywhere in a document."""
    return any(text[start : start + 45] in stream for start in range(0, len(text) - 45, 5) for stream in streams)


def test_no_variant_trains_on_held_out_text_and_all_are_scored_on_the_same(copy, articles):
    before = trained_texts(copy)
    seen = [text for text in articles[:60] if has_part_of(text, before.values())][:10]
    (copy / "held.jsonl").write_text(jsonl([*(text.upper() for text in seen), "Too short."]))
    settings = ["eval.held_out=held.jsonl", "experiment.metric=held_out_bits_per_byte", "seed=1"]
    output = ablate_json("run", *RUN, *settings, cwd=copy)

    after = [text for stream, text in trained_texts(copy).items() if stream not in before]
    assert seen and len(after) == 3
    assert not any(has_part_of(text, after) for text in seen)
    # Five articles are in both input files.
    copies = len(seen) + len(set(seen) & set(articles[25:30]))
    assert f"Documents that hold held-out text are kept out of training: {copies} in raw" in " ".join(output["notes"])
    assert "1 held-out texts are left out" in " ".join(output["notes"])
    scores = {name: row["held_out_bits_per_byte"] for name, row in output["scores"].items()}
    assert output["verdicts"][FILTERED]["delta"] == pytest.approx(scores["raw"] - scores[FILTERED])


def test_bits_per_byte_is_all_bits_over_all_bytes(finished):
    entries = [
        file.parent for file in finished[0].glob("workdir/store/eval/*/results.jsonl") if "bytes" in file.read_text()
    ]
    passages = [list(map(json.loads, (entry / "results.jsonl").read_text().splitlines())) for entry in entries]
    assert len(entries) == 4 * 4
    assert len({tuple(row["index"] for row in rows) for rows in passages}) == 1
    counts = json.loads((entries[0] / "manifest.json").read_text())["counts"]
    bits, size = (sum(row[key] for row in passages[0]) for key in ("bits", "bytes"))
    assert counts["held_out_bits_per_byte"] == pytest.approx(bits / size)


def test_a_corpus_that_the_data_lacks_changes_no_run(finished, copy):
    output = ablate_json("run", *RUN, "eval.held_out=null", cwd=copy)
    assert stages(output["computed"]) == {"forecast", "stream"}
    assert output["verdicts"] == finished[1]["verdicts"]


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"text": "short"}', "no text with 64 letters"), (" " * (10**7 + 1), "the limit is 10,000,000")],
    ids=["short", "large"],
)
def test_an_unusable_corpus_is_refused_before_training(copy, content, message):
    (copy / "held.jsonl").write_text(content)
    assert message in ablate("train", *RUN, "eval.held_out=held.jsonl", cwd=copy, status=2).stderr


@pytest.mark.parametrize(
    ("verdict", "harm", "is_noted"),
    [("inconclusive", 0.2, True), ("keep", 0.2, True), ("drop", 0.2, False), ("keep", 0.001, False)],
)
def test_a_harm_that_only_held_out_text_shows_gets_a_note(verdict, harm, is_noted):
    by_seed = {"base": [2.50, 2.52, 2.49], "new": [2.51 + harm, 2.51 + harm, 2.50 + harm]}
    runs = [
        RunResult(Run(name, seed), f"{name}{seed}", {1: {"bits_per_byte": 3.0, "held_out_bits_per_byte": score}})
        for name, scores in by_seed.items()
        for seed, score in enumerate(scores)
    ]
    verdicts = {"new": {"verdict": verdict, "against": "base"}}
    findings = Findings(
        name="", variants=list(by_seed), metric="bits_per_byte", runs=runs, missing={}, verdicts=verdicts
    )
    notes = notes_on_missed_harm(findings)
    assert [note.partition(" on held-out")[0] for note in notes] == (
        ["Variant new is clearly worse than base"] if is_noted else []
    )
