"""A finished experiment stays readable, whatever happens to its inputs, its configuration or our code."""

import json
import shutil
from dataclasses import replace

import pytest
from support import FILTERED, RUN, ablate, ablate_json, jsonl, results, write_files

import fineweb_ablate
from fineweb_ablate.results import changes
from fineweb_ablate.stages.registry import all_stages

CHANGED = "The inputs or the code have changed"


def change_note(output):
    return next((note for note in output["notes"] if note.startswith(CHANGED)), "")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("arguments", [RUN, []], ids=["as typed", "recalled"])
@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda folder: None, None),
        (lambda folder: shutil.rmtree(folder / "crawl"), "crawl is gone"),
        (lambda folder: write_files(folder, {"crawl/c.jsonl": jsonl(["More"])}), "crawl has changed"),
        (lambda folder: edit(folder / "conf/experiment/mine.yaml", "min: 0", "min: 9"), "variant same has changed"),
        (lambda folder: shutil.rmtree(folder / "conf"), "its configuration cannot be read"),
    ],
    ids=["nothing", "inputs gone", "input added", "threshold edited", "configuration gone"],
)
def test_the_verdicts_stay_and_a_note_names_the_change(finished, copy, arguments, change, note):
    change(copy)
    output = ablate_json("report", *arguments, cwd=copy)
    assert (results(output), output["overlap"]) == (results(finished[1]), finished[1]["overlap"])
    assert note in change_note(output) if note else not change_note(output)
    status = ablate_json("status", *arguments, cwd=copy)
    assert (status["state"], change_note(status)) == ("done", change_note(output))


def test_a_plugin_is_not_run_and_its_edit_loses_no_verdict(copy):
    plugin = "def length(text):\n    return len(text)\n"
    write_files(copy, {"mine.py": plugin})
    command = [
        *RUN,
        "experiment.variants.same={steps: [words, mine], rules: {mine: {signal: 'mine.py:length', min: 0}}}",
    ]
    before = ablate_json("run", *command, cwd=copy)
    write_files(copy, {"mine.py": f"open('ran', 'w')\n{plugin}"})
    output = ablate_json("report", *command, cwd=copy)
    assert results(output) == results(before)
    assert "mine.py has changed" in change_note(output) and not (copy / "ran").exists()


def test_a_raised_stage_version_hides_no_run_and_retrains_none_unasked(finished, copy, monkeypatch):
    raised = [replace(stage, version=stage.version + 1) if stage.name == "extract" else stage for stage in all_stages()]
    monkeypatch.setattr(changes, "all_stages", lambda: raised)
    output = ablate_json("report", *RUN, cwd=copy)
    assert results(output) == results(finished[1])
    assert "this release computes extract differently" in change_note(output)

    # As if the new extraction had given other text.
    edit(copy / "crawl/a.jsonl", "buy cheap", "buy dear")
    refusal = ablate("run", *RUN, cwd=copy, status=2).stderr
    assert "computes extract differently" in refusal and "retrain=true" in refusal


@pytest.mark.slow
def test_an_unfinished_attempt_shows_in_status_and_does_not_displace_the_results(finished, copy):
    edit(copy / "conf/experiment/mine.yaml", "[top_2gram]", "[top_2gram, words], rules: {words: {min: 250}}")
    ablate("run", *RUN, "retrain=false", cwd=copy, status=2)
    states = {row["name"]: row["state"] for row in ablate_json("status", cwd=copy)["rows"]}
    assert (states["train raw seed 1"], states[f"train {FILTERED} seed 1"]) == ("done", "to do")
    ablate("data", *RUN, cwd=copy)
    ablate("gc", "delete=true", cwd=copy)
    kept = ablate_json("report", cwd=copy)
    assert results(kept) == results(finished[1]) and "funnel" in kept["tables"]

    finished_again = ablate_json("run", *RUN, cwd=copy)
    assert results(ablate_json("report", cwd=copy)) == results(finished_again) != results(finished[1])


@pytest.mark.parametrize("arguments", [RUN, []], ids=["as typed", "recalled"])
def test_it_is_judged_anew_without_its_inputs(finished, copy, arguments):
    shutil.rmtree(copy / "crawl")
    before = finished[1]["verdicts"][FILTERED]
    assert (
        ablate_json("report", *arguments, "experiment.min_gain=99", cwd=copy)["verdicts"][FILTERED]["verdict"] == "drop"
    )
    turned = ablate_json("report", *arguments, f"baseline={FILTERED}", cwd=copy)["verdicts"]["raw"]
    assert (turned["against"], turned["delta"]) == (FILTERED, -before["delta"])
    assert {run["seed"] for run in ablate_json("report", *arguments, "seed=2", cwd=copy)["runs"]} == {2}
    assert "baseline" in ablate("report", *arguments, "baseline=absent", cwd=copy, status=2).stderr


def test_a_report_names_the_later_experiment_that_it_passes_over(finished, copy):
    def notes_on_it():
        output = ablate_json("report", cwd=copy)
        assert results(output) == results(finished[1])
        notes = [note for note in output["notes"] if "no results yet" in note]
        for name in (None, "mine"):
            assert [
                note for note in fineweb_ablate.load(copy / "workdir", name).notes if "no results yet" in note
            ] == notes
        return notes

    ablate("data", *RUN, "scale.train.steps=50000", cwd=copy)
    assert not notes_on_it()
    assert "tokens" in ablate("run", *RUN, "scale.train.steps=50000", cwd=copy, status=2).stderr
    (note,) = notes_on_it()
    assert "scale.train.steps=50000" in note
    assert "`status` shows" in ablate("report", *RUN, "scale.train.steps=50000", cwd=copy, status=2).stderr


def test_a_mistyped_command_is_not_answered_with_another_experiment(copy):
    assert "Unknown key typo" in ablate("report", *RUN, "typo=1", cwd=copy, status=2).stderr
    assert "no scored run" in ablate("report", "experiment=demo", "eval.data=packaged", cwd=copy, status=2).stderr


@pytest.mark.slow
def test_the_same_candidates_on_another_baseline_are_another_experiment(copy):
    command = ["source=jsonl", "source.path=crawl", *RUN[5:], "candidates=[top_2gram]", "experiment.seeds=[1]"]
    outputs = {name: ablate_json("run", *command, f"baseline={name}", cwd=copy) for name in ("raw", "pii")}
    ablate("gc", "delete=true", cwd=copy)
    shutil.rmtree(copy / "crawl")
    for name, output in outputs.items():
        assert results(ablate_json("report", *command, f"baseline={name}", cwd=copy)) == results(output)
    assert "were built on pii" in ablate("report", "baseline=with_top_2gram", cwd=copy, status=2).stderr


def test_a_catalog_from_a_newer_release_is_left_alone_and_a_deleted_one_is_made_again(finished, copy):
    (catalog,) = copy.glob("workdir/store/catalogs/*")
    for content, message in ((json.dumps({"format": 2}), "newer"), ("{", "damaged")):
        catalog.write_text(content)
        assert message in ablate("report", cwd=copy, status=2).stderr
        assert catalog.read_text() == content
    catalog.unlink()
    assert results(ablate_json("report", cwd=copy)) == results(finished[1])


@pytest.mark.slow
def test_files_that_are_not_read_are_named_in_every_answer_about_the_data(copy):
    write_files(copy, {"crawl/removed/a.jsonl": jsonl(["Dropped by another tool"])})
    for command in (
        ["data", *RUN],
        ["run", *RUN],
        ["report"],
        ["inspect", *RUN],
        ["export", *RUN, "variant=raw", "out=out"],
    ):
        assert any("removed/a.jsonl" in note for note in ablate_json(*command, "count_tokens=false", cwd=copy)["notes"])


@pytest.mark.slow
def test_runs_that_another_experiment_makes_later_are_found_and_then_kept(copy):
    narrowed = [*RUN, "experiment.seeds=[3]"]
    ablate("run", *narrowed, "variant=raw", cwd=copy)
    ablate("eval", *RUN, "seed=3", cwd=copy)
    assert ablate_json("report", *narrowed, cwd=copy)["missing"] == []
    shutil.rmtree(copy / "crawl")
    assert ablate_json("report", *narrowed, cwd=copy)["missing"] == []
