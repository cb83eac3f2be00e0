"""`experiment.design=factorial`, from the masks to the confirmation."""

import numpy as np
import pytest
from support import MICRO, ablate, ablate_json, compose, jsonl, write_files

import fineweb_ablate
from fineweb_ablate.experiment.candidates import Candidates
from fineweb_ablate.workflow.layout import culprits
from fineweb_ablate.workflow.rounds import current_round

PLUGINS = """\
def number(id):
    return int(id.removeprefix("doc"))

def third(id):
    return number(id) % 3

def is_first_third(id):
    return int(number(id) % 3 == 0 and number(id) > 0)

def tenth(id):
    return number(id) % 10

def mark(text):
    return text + " marked"

def is_marked(text, id):
    return int(text.endswith("marked") or number(id) == 1)
"""
EXPERIMENT = """\
baseline: raw
design: factorial
metric: held_out_bits_per_byte
variants:
  raw:
  no_spam: {steps: [spam], rules: {spam: {signal: top_2gram, max: 0.2}}}
  sham: {steps: [sham], rules: {sham: {signal: 'plugins.py:tenth', min: 1}}}
  same: {steps: [words], rules: {words: {min: 0}}}
  empty: {steps: [sentences], rules: {sentences: {min: 100000}}}
  elsewhere: {extractor: whole_page}
"""
SOURCE = ["source=jsonl", "source.path=crawl.jsonl", *MICRO, "executor.workers=1"]
QUICK = ["eval.tasks=[]", "scale.train.checkpoint_every=20"]


def test_thresholds_of_one_signal_are_rivals_whatever_their_names():
    rivals = Candidates(compose("experiment=table2")).rivals
    assert rivals["words_per_line_7"] == {"words_per_line_5", "words_per_line_9"}
    assert sorted(map(len, rivals.values())) == [0] * 4 + [2] * 12
    ends = ["rules.a={signal: digits, min: 0.1}", "rules.b={signal: digits, max: 0.5}"]
    assert not Candidates(compose("baseline=raw", "candidates=[a,b]", *ends)).rivals["with_a"]


def test_a_pair_is_blamed_only_if_no_trainable_combination_has_it():
    assert culprits([("a", "b", "c")], [("a", "c"), ("b", "c")]) == [("a", "b")]
    assert culprits([("a", "b", "c")], [("a", "b"), ("a", "c"), ("b", "c")]) == [("a", "b", "c")]


def built_round(folder, rules, *settings):
    """Build the data of each round until one has runs, and give that round."""
    from fineweb_ablate.commands.execution import Execution
    from fineweb_ablate.commands.select.supply import DATA_FOR_TRAINING
    from fineweb_ablate.executors.worker_pool import worker_pool

    overrides = [f"rules.{name}={rule}" for name, rule in rules.items()]
    overrides += ["baseline=raw", f"candidates=[{','.join(rules)}]", "experiment.design=factorial"]
    experiment = compose(*overrides, *SOURCE, *settings, f"workdir={folder / 'workdir'}")
    with worker_pool() as pool:
        while not experiment.variant_seeds:
            Execution(DATA_FOR_TRAINING, experiment, pool, None).outcome()
            experiment = current_round(experiment)
    return experiment


@pytest.fixture
def crawl(tmp_path, monkeypatch):
    write_files(tmp_path, {"crawl.jsonl": jsonl(["The same old words again."] * 300), "plugins.py": PLUGINS})
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_design_says_that_it_ignores_against(crawl):
    rules = {"a": "{signal: 'plugins.py:third', min: 1}", "b": "{signal: 'plugins.py:tenth', min: 1}"}
    own = ["experiment.variants.raw={}", "experiment.variants.c={steps:[b],against:with_a}"]
    notes = built_round(crawl, rules, *own, "scale.train.steps=5", "experiment.runs=6").factorial.notes
    assert any(note.endswith("ignores `against` in c.") for note in notes)


@pytest.mark.slow
def test_the_masks_keep_twins_apart_and_a_larger_design_reuses_the_default_one(crawl):
    rules = {
        "a": "{signal: 'plugins.py:third', min: 1}",
        "twin": "{signal: 'plugins.py:is_first_third', max: 0}",
        "b": "{signal: 'plugins.py:tenth', min: 1}",
    }
    experiment = built_round(crawl, rules, "scale.train.steps=5")
    runs = [experiment.factorial.combinations[name] for name in experiment.factorial.runs]
    assert not any({"with_a", "with_twin"} <= set(steps) for steps in runs)
    assert np.mean(["with_b" in steps for steps in runs]) == 0.5
    assert any("with_a / with_twin" in note for note in experiment.factorial.notes)
    seeds = [seed for its_seeds in experiment.variant_seeds.values() for seed in its_seeds]
    assert len(set(seeds)) == len(runs)

    larger = built_round(crawl, rules, "scale.train.steps=5", f"experiment.runs={len(runs) + 7}").factorial
    assert [larger.combinations[name] for name in larger.runs[:-7]] == runs


@pytest.mark.slow
def test_a_combination_that_the_masks_misjudge_is_replaced(crawl):
    rules = {
        "mark": "{edit: 'plugins.py:mark'}",
        "unmarked": "{signal: 'plugins.py:is_marked', max: 0}",
        "b": "{signal: 'plugins.py:tenth', min: 1}",
    }
    factorial = built_round(crawl, rules, "scale.train.steps=5", "experiment.runs=12").factorial
    assert factorial.barred == [("with_mark", "with_unmarked")] and len(factorial.runs) == 12
    assert not any({"with_mark", "with_unmarked"} <= set(steps) for steps in factorial.combinations.values())


@pytest.mark.slow
def test_a_design_finds_the_filter_that_helps_and_confirms_it(tmp_path, articles):
    spam = [f"buy cheap {number} " * 60 for number in range(900)]
    files = {"crawl.jsonl": jsonl(articles[:40] + spam), "conf/experiment/mine.yaml": EXPERIMENT, "plugins.py": PLUGINS}
    write_files(tmp_path, files)
    settings = ["-cd", "conf", "experiment=mine", *SOURCE, *QUICK]
    assert "at least 6" in ablate("run", *settings, "experiment.runs=5", cwd=tmp_path, status=2).stderr

    settings.append("experiment.runs=8")
    output = ablate_json("run", *settings, cwd=tmp_path)
    verdicts = output["verdicts"]
    assert [verdicts[name]["verdict"] for name in ("no_spam", "same", "empty")] == ["keep", "no_change", "inconclusive"]
    assert verdicts["sham"]["verdict"] != "keep" and verdicts["no_spam"]["seeds"] == 4
    assert (verdicts["raw + no_spam"]["verdict"], verdicts["raw + no_spam"]["seeds"]) == ("keep", 5)
    assert sum(label.startswith("train") for label in output["computed"]) == 8 + 10
    assert all(any(word in note for note in output["notes"]) for word in ("states", "elsewhere", "empty"))

    assert ablate_json("run", *settings, cwd=tmp_path)["computed"] == []
    (tmp_path / "crawl.jsonl").unlink()
    assert ablate_json("report", *settings, cwd=tmp_path)["verdicts"] == verdicts
    loaded = fineweb_ablate.load(tmp_path / "workdir").verdicts.set_index("variant")
    assert loaded["low"]["no_spam"] == verdicts["no_spam"]["low"]
