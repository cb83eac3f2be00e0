import os

import numpy as np
import pandas as pd
import pytest
from support import FILTERED, OWN, RUN, ablate, ablate_json, compose, jsonl

from fineweb_ablate import decide
from fineweb_ablate.workflow.stale import needs_consent


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.processes
def test_the_papers_scale_is_priced_with_no_network_and_nothing_stored(tmp_path, server):
    offline = {"env": os.environ | {"FINEWEB_ABLATE_CACHE": str(tmp_path / "cache"), "HF_ENDPOINT": server.url}}
    command = ["plan", "experiment=custom_filters", "scale=paper", f"source.path={server.url}", "plan.mfu=0.293"]
    plan = ablate_json(*command, cwd=tmp_path, **offline)
    assert (plan["parameters"], plan["tokens_per_run"], plan["runs"]) == (1_713_639_424, 28_311_552_000, 15)
    # 11.49 GFLOP a token.
    assert plan["gpu_hours"] == pytest.approx(15 * 11.49e9 * 28.3116e9 / (0.293 * 989e12) / 3600, rel=1e-3)
    assert {"lid.176.ftz", "the list of files of CC-MAIN-2019-18"} <= set(plan["missing_assets"])
    assert (plan["cpu_hours"], plan["supply"]["baseline"]["enough"]) == (None, None)
    assert any("CC-MAIN-2019-18" in text for text in plan["unknown"])
    assert (server.gets, plan["computed"], list(tmp_path.iterdir())) == ([], [], [])


@pytest.mark.slow
def test_the_smallest_effect_is_kept_four_times_in_five(tmp_path):
    effect = ablate_json("plan", "experiment=demo", "plan.noise=0.01", cwd=tmp_path)["detectable"]["effect"]
    runs = pd.DataFrame([(variant, seed) for variant in "abcd" for seed in range(3)], columns=["variant", "seed"])
    noise = np.random.default_rng(1).normal(0, 0.01, (200, len(runs)))
    verdicts = [
        decide(runs.assign(score=errors + effect * (runs.variant == "b")), "a").verdict.iloc[0] for errors in noise
    ]
    assert verdicts.count("keep") / len(verdicts) == pytest.approx(0.8, abs=0.07)


def test_a_finished_experiment_has_nothing_left_and_its_own_noise(finished, copy):
    plan = ablate_json("plan", *RUN, cwd=copy)
    assert [plan[key] for key in ("runs", "runs_left", "gpu_hours", "cpu_hours", "stale")] == [6, 0, 0, 0, []]
    assert not any(row["left"] for row in plan["stages"].values())
    scores = pd.DataFrame(finished[1]["runs"]).pivot(index="seed", columns="variant", values="bits_per_byte")
    assert plan["detectable"]["noise"] == pytest.approx((scores[FILTERED] - scores["raw"]).std() / 2**0.5)


def test_a_trial_on_some_files_tells_the_supply_the_files_needed_and_the_cost_of_the_rest(shards):
    small = ["scale.train.steps=50", "eval.held_out=null"]
    trial = ablate_json("data", *OWN, "source.path=crawl/[ab].jsonl", cwd=shards)["variants"]["own"]
    plan = ablate_json("plan", *OWN, *small, cwd=shards)
    trial_tokens = trial["tokens_kept"] + trial["documents_kept"]
    supply = plan["supply"]["own"]
    assert (supply["files"], supply["files_read"], supply["tokens"]) == (5, 2, trial_tokens * 5 // 2)
    assert (supply["files_needed"] - 1) * trial_tokens / 2 <= 51_200 < supply["files_needed"] * trial_tokens / 2
    assert (supply["enough"], plan["stages"]["extract"]["left"]) == (False, 3)
    # The trial has timed every stage but the search for benchmark text.
    cpu_hours = {stage: row["cpu_hours"] for stage, row in plan["stages"].items()}
    assert plan["cpu_share_measured"] == pytest.approx(1 - cpu_hours["shared"] / sum(cpu_hours.values()))

    before = set(shards.glob("workdir/store/extract/*/rows.parquet"))
    ablate("data", *OWN, cwd=shards)
    written = sum(file.stat().st_size for file in set(shards.glob("workdir/store/extract/*/rows.parquet")) - before)
    assert plan["stages"]["extract"]["disk_gb"] * 1e9 == pytest.approx(written, rel=0.2)


def test_it_names_why_anything_is_stale(shards):
    ablate("data", *OWN, cwd=shards)

    def reasons(*overrides):
        return {row["reason"]: row["tasks"] for row in ablate_json("plan", *OWN, *overrides, cwd=shards)["stale"]}

    assert reasons("rules.mine.max=900") == {"value.max was not set, and is 900.0.": 5}
    (shards / "crawl/a.jsonl").write_text(jsonl(["New"]))
    (shards / "crawl/f.jsonl").write_text(jsonl(["More"]))
    edit(shards / "mine.py", "len(text)", "len(text) + 1")
    assert reasons() == {"the input file changed.": 1, "its code changed.": 5, "it read 5 inputs, and now reads 6.": 1}


def test_a_finished_run_is_trained_again_only_with_consent(copy):
    configs = {scale: compose(f"scale={scale}").config for scale in ("tiny", "20m", "150m", "paper")}
    guarded = {scale: needs_consent(config, has_code_changed=False) for scale, config in configs.items()}
    assert guarded == {"tiny": False, "20m": False, "150m": True, "paper": True}

    edit(copy / "conf/experiment/mine.yaml", "[top_2gram]", "[top_2gram, words], rules: {words: {min: 250}}")
    said = ablate("run", *RUN, "retrain=false", cwd=copy, status=2).stderr
    assert f"train {FILTERED} seed 1: its tokens changed." in said and "train raw" not in said
    assert len(list(copy.glob("workdir/store/train/*"))) == 4
    plan = ablate_json("plan", *RUN, "retrain=false", cwd=copy)
    assert plan["runs_left"] == 2
    assert [row["reason"] for row in plan["stale"]] == ["its tokens changed. It needs retrain=true."] * 2

    for weights in copy.glob("workdir/store/train/*/step-20/model.safetensors"):
        weights.unlink()
    said = ablate("train", *RUN, "variant=raw", "retrain=false", cwd=copy, status=2).stderr
    assert "train raw seed 1: its files are missing or cut short." in said


def test_runs_at_another_scale_are_new_and_not_stale(copy):
    at_any_scale = [setting for setting in RUN if not setting.startswith("scale.")]
    plan = ablate_json("plan", *at_any_scale, "scale=150m", cwd=copy)
    assert plan["runs_left"] == 6
    assert plan["stale"] == []
