import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import FILTERED, MICRO, RUN, ablate, jsonl, write_files

import fineweb_ablate
from fineweb_ablate import StageFailed, UserError, decide

OVERRIDES = RUN[2:]
GUIDE = Path(__file__).parents[2] / "docs" / "python.md"


@pytest.fixture
def results(copy):
    """From a store whose inputs and configuration are gone."""
    shutil.rmtree(copy / "crawl")
    shutil.rmtree(copy / "conf")
    return fineweb_ablate.load(copy / "workdir")


def test_run_does_what_the_command_does_and_changes_neither_folder_nor_environment(finished, copy, monkeypatch):
    monkeypatch.chdir(copy)
    shutil.rmtree(copy / "workdir/store/select")
    monkeypatch.setattr(os, "chdir", lambda folder: pytest.fail(f"It went to {folder}"))
    environment = dict(os.environ)
    results = fineweb_ablate.run(*OVERRIDES, "offline=true", config_dir="conf")
    monkeypatch.undo()
    assert {**os.environ} == environment
    assert results.verdicts.set_index("variant").low[FILTERED] == finished[1]["verdicts"][FILTERED]["low"]
    assert (results.report, results.notes) == (copy / "workdir/reports/mine.html", finished[1]["notes"])


def test_the_verdicts_are_what_decide_makes_of_the_scores(finished, results):
    overall = results.scores.query("task == 'overall' and metric == 'bits_per_byte' and step == 20")
    expected = decide(overall.assign(score=-overall.value)[["variant", "seed", "step", "score"]], "raw")
    columns = [column for column in expected if column != "paper_rule"]
    assert list(results.verdicts) == list(expected)
    pd.testing.assert_frame_equal(results.verdicts[columns], expected[columns])
    # Four items a task cannot be told from chance.
    assert results.verdicts.paper_rule.isna().all()
    assert finished[1]["verdicts"][FILTERED]["weak_tasks"] == ["arc_easy", "piqa"]


def test_the_scores_have_every_task_at_every_checkpoint(results):
    scores = results.scores
    assert list(scores) == ["variant", "seed", "step", "tokens", "task", "metric", "value"]
    assert sorted(set(zip(scores.step, scores.tokens, strict=True))) == [(n, 256 * n) for n in (5, 10, 15, 20)]
    bits = scores[scores.metric == "bits_per_byte"].pivot(
        index=["variant", "seed", "step"], columns="task", values="value"
    )
    assert len(bits) == 3 * 2 * 4
    assert list(bits.overall) == pytest.approx(list((bits.piqa + bits.arc_easy) / 2))


def test_the_funnel_and_the_documents_agree(results):
    funnel = results.funnel.set_index(["variant", "rule"])
    assert funnel.loc[FILTERED, "top_2gram"].to_dict() == {"documents_in": 125, "dropped": 60, "documents_kept": 65}
    assert funnel.documents_kept["raw", "input"] == 125
    documents = results.documents(FILTERED, text=True)
    assert documents.dropped_by.value_counts().to_dict() == {"top_2gram": 60}
    assert (documents.dropped_by.notna() == documents.text.str.startswith("buy cheap")).all()
    assert (documents.dropped_by.notna() == (documents.top_2gram > 0.2)).all()
    assert (documents.url == "https://site.example/" + documents.id).all()
    with pytest.raises(UserError, match="Did you mean 'raw'"):
        results.documents("rwa")


def test_documents_are_followed_through_a_pool(tmp_path):
    texts = ["one two three", "one", "four five six seven", "one two three", "two"]
    distinct = "{extends: long, pool: true, steps: [exact_dedup]}"
    variants = f"baseline: long\nvariants:\n  long: {{steps: [words]}}\n  distinct: {distinct}"
    write_files(tmp_path, {"crawl.jsonl": jsonl(texts), "conf/experiment/mine.yaml": variants})
    ablate(
        "data",
        "-cd",
        "conf",
        "experiment=mine",
        "source=jsonl",
        "source.path=crawl.jsonl",
        "rules.words.min=2",
        cwd=tmp_path,
    )
    results = fineweb_ablate.load(tmp_path / "workdir")
    documents = results.documents("distinct")
    assert list(documents.words) == [3, 1, 4, 3, 1]
    assert list(documents.exact_dedup.isna()) == [False, True, False, False, True]
    assert sorted(documents.dropped_by.fillna("kept")) == ["exact_dedup", "kept", "kept", "words", "words"]
    assert results.scores.empty
    with pytest.raises(UserError, match="no scored run"):
        _ = results.verdicts


def test_load_takes_the_latest_experiment_with_results_or_the_one_that_is_named(copy):
    ablate("data", "variant=pii", "source=jsonl", "source.path=crawl", cwd=copy)
    assert fineweb_ablate.load(copy / "workdir").name == "mine"
    assert fineweb_ablate.load(str(copy / "workdir"), "pii").variants == ["pii"]
    with pytest.raises(UserError, match="Did you mean 'mine'"):
        fineweb_ablate.load(copy / "workdir", "mien")
    with pytest.raises(UserError, match="holds no experiment"):
        fineweb_ablate.load(copy / "crawl")


def test_loading_writes_nothing(copy):
    fineweb_ablate.load(copy / "workdir")

    def files():
        return {path: path.stat().st_mtime_ns for path in copy.rglob("*") if path.is_file()}

    before, results = files(), fineweb_ablate.load(copy / "workdir")
    assert len(results.verdicts) == 2 and len(results.documents("raw")) == 125
    assert files() == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["experiment=dmeo"], "demo"),
        (["experiment=demo", "source=warc", "source.path=nowhere"], "nowhere"),
        (["experiment=demo", "eval.data=nowhere"], "nowhere"),
        (["-m", "variant=raw", "scale.train.steps=100,200"], "makes 2 experiments"),
        ([["experiment=demo"]], "one string"),
        (["--config-dir", "conf", "experiment=mine"], "config_dir="),
    ],
)
def test_a_mistake_in_any_layer_raises_one_type(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        fineweb_ablate.run(*overrides, f"workdir={tmp_path}")


def test_a_mistake_in_a_worker_is_the_users_and_a_diverged_run_is_not(shards, monkeypatch):
    monkeypatch.chdir(shards)
    overrides = ["variant=own", "source=jsonl", "source.path=crawl", "seed=1", *MICRO]
    (shards / "fail b").touch()
    with pytest.raises(UserError, match="this shard is cursed"):
        fineweb_ablate.run(*overrides, config_dir=shards / "conf")
    (shards / "fail b").unlink()
    with pytest.raises(StageFailed, match="diverged"):
        fineweb_ablate.run(*overrides, "scale.train.learning_rate=1e30", config_dir=shards / "conf")


@pytest.mark.processes
def test_a_plain_script_beside_the_users_own_modules_runs_and_keeps_them(finished, copy):
    """It has no `if __name__ == "__main__"`, and it has imported its own `training` before."""
    script = f"""
import json, os, training, fineweb_ablate
environment = dict(os.environ)
results = fineweb_ablate.run(*{OVERRIDES}, "experiment.seeds=[1,3]", config_dir="conf")
seeds = sorted(set(fineweb_ablate.load("workdir").scores.seed))
import eval, training as again
print(json.dumps([list(results.verdicts.seeds), seeds, eval.OWNER, again is training, environment == dict(os.environ)]))
"""
    write_files(copy, {"script.py": script, "eval.py": "OWNER = 'user'", "training/__init__.py": "OWNER = 'user'"})
    process = subprocess.run([sys.executable, "script.py"], cwd=copy, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == [[2, 2], [1, 3], "user", True, True]


@pytest.mark.processes
def test_the_guide_leads_from_load_to_a_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    brief = [setting for setting in MICRO if not setting.startswith("eval.tasks")]
    run = fineweb_ablate.run
    monkeypatch.setattr(fineweb_ablate, "run", lambda *overrides: run(*overrides, *brief, "eval.tasks=[piqa]"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        exec(block, names)
    assert (tmp_path / "curves.png").stat().st_size > 0
    assert [line.get_label() for line in names["axes"].lines] == ["raw", "whole_page", "base", "fineweb"]
    assert len(names["just_dropped"]) > 0
