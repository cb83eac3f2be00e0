import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from statistics import fmean

import pytest
from support import COMMAND, FILTERED, MICRO, RUN, ablate, ablate_json, results, stages


def entries(folder, stage):
    return sorted((folder / "workdir/store" / stage).glob("*"))


def test_a_run_ends_with_verdicts_from_its_scores(finished):
    _, output = finished
    verdict, scores = output["verdicts"][FILTERED], output["scores"]
    assert verdict["delta"] == pytest.approx(scores["raw"]["bits_per_byte"] - scores[FILTERED]["bits_per_byte"])
    assert verdict["low"] < verdict["delta"] < verdict["high"]
    assert verdict["delta"] > 0, "Dropping spam should help"
    assert Path(output["report"]).is_file()


def test_a_variant_with_its_references_data_is_not_trained(finished):
    folder, output = finished
    assert output["verdicts"]["same"]["verdict"] == "no_change"
    assert len(entries(folder, "train")) == 4


def test_a_run_is_scored_while_others_still_wait(finished):
    """`computed` is in the order of finishing. Two workers cannot have started all four runs by the first score."""
    order = [label.split()[0] for label in finished[1]["computed"] if label.startswith(("train", "eval"))]
    assert order.count("train") == 4
    assert 1 <= order.index("eval") <= 2


@pytest.mark.parametrize(("overrides", "steps"), [([], [20]), (["scale.checkpoints_averaged=3"], [10, 15, 20])])
def test_a_score_is_the_mean_of_the_scales_last_checkpoints(finished, copy, overrides, steps):
    folder, output = finished[0], ablate_json("report", *RUN, *overrides, cwd=copy)
    by_run = {}
    for entry in entries(folder, "eval"):
        manifest = json.loads((entry / "manifest.json").read_text())
        items = [json.loads(line) for line in (entry / "results.jsonl").read_text().splitlines()]
        if "held_out" in manifest["identity"]["items"]:
            continue
        assert len(items) == 8
        if manifest["settings"]["step"] in steps:
            by_run.setdefault(manifest["inputs"]["run"], []).extend(item["bits_per_byte"] for item in items)
    reported = sorted({run["bits_per_byte"] for run in output["runs"]})
    assert reported == pytest.approx(sorted(map(fmean, by_run.values())))


def test_a_second_run_computes_nothing_even_in_a_moved_folder(finished, copy):
    again = ablate_json("run", *RUN, "executor.workers=1", cwd=copy)
    assert (again["computed"], results(again)) == ([], results(finished[1]))
    assert {"extract", "train", "eval"} <= stages(again["reused"])


def test_a_new_variant_computes_only_its_own_work(copy):
    output = ablate_json("run", *RUN, "experiment.variants.long={steps: [words], rules: {words: {min: 500}}}", cwd=copy)
    assert all("long" in label for label in output["computed"])
    assert stages(output["computed"]) == {"select", "supply", "contamination", "forecast", "stream", "train", "eval"}
    assert output["verdicts"]["long"]["seeds"] == 2


@pytest.mark.kills
def test_killed_at_each_stage_it_gives_the_same_result(finished, copy):
    shutil.rmtree(copy / "workdir")
    for stage, kill in (("extract", signal.SIGKILL), ("signals", signal.SIGINT), ("train", signal.SIGKILL)):
        with subprocess.Popen([COMMAND, "run", *RUN], cwd=copy, stderr=subprocess.PIPE, start_new_session=True) as run:
            while not any(copy.glob(f"workdir/store/.scratch/{stage}-*.p*")) and not entries(copy, stage):
                assert run.poll() is None
                time.sleep(0.005)
            # Ctrl-C reaches the whole group. A kill reaches the parent, and the pipe closes once its workers follow.
            if kill == signal.SIGINT:
                os.killpg(run.pid, kill)
                assert b"Traceback" not in run.communicate(timeout=60)[1]
                assert run.returncode == 128 + kill
            else:
                os.kill(run.pid, kill)
                run.communicate(timeout=60)
                assert run.returncode == -kill
    assert results(ablate_json("run", *RUN, cwd=copy)) == results(finished[1])


def test_deleted_checkpoints_cost_no_result(finished, copy):
    for weights in list(copy.rglob("*.safetensors")):
        weights.unlink()
    again = ablate_json("run", *RUN, cwd=copy)
    assert (again["computed"], results(again)) == ([], results(finished[1]))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("rules.top_2gram.max=-1", "keeps no documents: top_2gram dropped 125 of 125"),
        ("scale.train.steps=100000", "Variant raw has"),
    ],
)
def test_too_little_data_stops_before_training_and_loses_nothing(copy, override, message):
    before = set(copy.rglob("manifest.json"))
    assert message in ablate("run", *RUN, "experiment.seeds=[3]", override, cwd=copy, status=2).stderr
    assert before <= set(copy.rglob("manifest.json"))
    assert len(entries(copy, "train")) == 4


def test_allowed_repeats_are_reported(copy):
    (copy / "short.jsonl").write_text(json.dumps({"text": " the" * 1279}))
    settings = ["variant=raw", "seed=1", "source=jsonl", "source.path=short.jsonl", "experiment.allow_repeats=true"]
    output = ablate_json("run", *settings, *MICRO, cwd=copy)
    assert "Variant raw repeats its data: a run makes 4.00 passes over it." in output["notes"]
    assert "4.00 passes" in Path(output["report"]).read_text("utf-8")


def test_a_trained_checkpoint_scores_the_same_as_any_model(copy):
    (trained,) = ablate_json("train", *RUN, "variant=raw", "seed=2", cwd=copy)["runs"]
    (scored,) = ablate_json("eval", *RUN, "variant=raw", "seed=2", cwd=copy)["runs"]
    alone = ablate_json("eval", *MICRO, f"eval.checkpoint={trained['checkpoint']}", cwd=copy)
    assert (trained["variant"], trained["seed"]) == ("raw", 2)
    assert 0 < trained["final_loss"] < 6.3
    assert (alone["tasks"], alone["aggregate"]) == (scored["tasks"], scored["aggregate"])
    assert alone["tasks"]["piqa"].keys() == {"n", "acc", "acc_norm", "bits_per_byte"}


def test_report_computes_nothing_and_names_missing_runs(copy):
    output = ablate_json("report", *RUN, "experiment.seeds=[1,3]", cwd=copy)
    assert output["computed"] == []
    assert {run["seed"] for run in output["missing"]} == {3}
    assert output["verdicts"]["same"]["verdict"] == "no_change"
    assert (output["verdicts"][FILTERED]["verdict"], output["verdicts"][FILTERED]["low"]) == ("inconclusive", None)


def test_the_other_metric_and_the_token_limit_need_no_new_work(finished, copy):
    output = ablate_json("run", *RUN, "experiment.metric=aggregate", "experiment.max_tokens_removed=0.1", cwd=copy)
    scores = finished[1]["scores"]
    assert output["computed"] == []
    assert output["verdicts"][FILTERED]["delta"] == pytest.approx(
        scores[FILTERED]["aggregate"] - scores["raw"]["aggregate"]
    )


def test_the_token_limit_is_never_passed_for_lack_of_counts(finished, copy):
    command = ["report", *RUN, "experiment.max_tokens_removed=0.1"]
    shutil.rmtree(copy / "workdir/store/extract")
    removed = ablate_json(*command, cwd=copy)["verdicts"][FILTERED]["tokens_removed"]
    assert removed == finished[1]["verdicts"][FILTERED]["tokens_removed"] > 0.1
    shutil.rmtree(copy / "workdir/store/supply")
    assert "Run `data` first" in ablate(*command, cwd=copy, status=2).stderr


def test_stored_runs_keep_their_keys(finished, copy):
    """If this fails, the change would retrain every stored run."""
    shutil.rmtree(copy / "workdir/store/train")
    ablate("train", *RUN, "scale=tiny", cwd=copy)
    assert [entry.name for entry in entries(copy, "train")] == [
        "585d2d11bcdaf6c24297635e",
        "898581f51b25f383fc4215e4",
        "b7ce5afef41e1cac57060a2e",
        "e86afba98b0eebc79bfcd292",
    ]
