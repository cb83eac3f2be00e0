"""Another trainer's scores and checkpoints, judged as an experiment."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import FILTERED, MICRO, RUN, ablate, ablate_json, stages, write_files

import fineweb_ablate
from fineweb_ablate.errors import UserError
from fineweb_ablate.graph.checkpoint_list import list_checkpoints
from fineweb_ablate.results.recall import recall_by_name

SCORES = pd.DataFrame(
    {"variant": ["RAW"] * 3 + [FILTERED] * 3, "seed": [1, 2, 3] * 2, "score": [40.0, 40.3, 40.1, 43.1, 43.3, 43.4]}
)
FOLDER_NAMES = {"raw": "raw", FILTERED: "i_no_spam_i_x_red"}
STEPS = (10, 15, 20)


def card_of(folder):
    ablate("export", *RUN, f"variant='{FILTERED}'", "out=clean", "count_tokens=false", cwd=folder)
    return (folder / "clean/README.md").read_text()


def test_a_file_of_scores_gets_the_experiments_funnel_and_reaches_its_card(copy, finished):
    SCORES.to_csv(copy / "scores.csv", index=False)
    output = ablate_json("report", *RUN, "scores=scores.csv", cwd=copy)
    verdict, removed = output["verdicts"][FILTERED], finished[1]["verdicts"][FILTERED]["tokens_removed"]
    assert (verdict["verdict"], verdict["against"], verdict["tokens_removed"]) == ("keep", "raw", removed)
    assert "top_2gram" in Path(output["tables"]["funnel"]["csv"]).read_text()
    card = card_of(copy)
    assert "| raw | keep | score | +3.1333 |" in card
    assert "These scores come from another trainer" in card

    limit = f"experiment.max_tokens_removed={removed / 2}"
    output = ablate_json("report", *RUN, "scores=scores.csv", limit, cwd=copy)
    assert output["verdicts"][FILTERED]["verdict"] == "too_costly"
    assert ablate_json("report", *RUN, cwd=copy)["verdicts"] == finished[1]["verdicts"]


def test_scores_are_joined_to_no_other_data_than_the_command_names(copy):
    SCORES.to_csv(copy / "scores.csv", index=False)
    other_data = ["report", *RUN, "scores=scores.csv", "rules.top_2gram.max=0.11", "source.path=crawl/a.jsonl"]
    output = ablate_json(*other_data, cwd=copy)
    assert output["verdicts"][FILTERED]["tokens_removed"] is None
    assert any("The store has none of this experiment's data" in note for note in output["notes"])
    assert "needs token counts" in ablate(*other_data, "experiment.max_tokens_removed=0.5", cwd=copy, status=2).stderr

    SCORES.replace(FILTERED, "sane").to_csv(copy / "scores.csv", index=False)
    assert "a variant that the experiment mine lacks" in ablate(*other_data[:-2], cwd=copy, status=2).stderr


def test_scores_are_not_joined_to_the_documents_of_a_recipe_that_was_edited(copy):
    SCORES.to_csv(copy / "scores.csv", index=False)
    definition = copy / "conf/experiment/mine.yaml"
    definition.write_text(definition.read_text().replace("top_2gram", "gopher_quality"))
    before = ablate_json("report", *RUN, "scores=scores.csv", cwd=copy)
    assert any(f"variant {FILTERED} has changed" in note for note in before["notes"])
    ablate("data", *RUN, cwd=copy)
    after = ablate_json("report", *RUN, "scores=scores.csv", cwd=copy)
    assert "top_2gram" not in Path(after["tables"]["funnel"]["csv"]).read_text()


@pytest.fixture(scope="module")
def scored(finished, tmp_path_factory):
    """Our own runs' checkpoints, laid out as another trainer's and judged, and that command's output."""
    folder = shutil.copytree(finished[0], tmp_path_factory.mktemp("outside") / "copy")
    stored = recall_by_name(folder / "workdir", None)
    for run in stored.catalog.runs:
        for config in stored.store.entry(run.train).path.rglob("config.json"):
            step = int("".join(filter(str.isdigit, config.parent.name)))
            if run.variant in FOLDER_NAMES and step in STEPS:
                name = f"runs/{FOLDER_NAMES[run.variant]}-seed-{run.seed}/checkpoint-{step}"
                shutil.copytree(config.parent, folder / name)
    return folder, ablate_json("run", *RUN, "checkpoints=runs", cwd=folder)


@pytest.fixture
def folder(scored, tmp_path):
    return shutil.copytree(scored[0], tmp_path / "copy")


def test_checkpoints_get_the_verdict_that_the_same_weights_get_as_our_own_runs(scored, finished, folder):
    ours, theirs = finished[1]["verdicts"][FILTERED], scored[1]["verdicts"][FILTERED]
    assert "train" not in stages(scored[1]["computed"])
    for key in ("verdict", "delta", "low", "high", "tokens_removed"):
        assert theirs[key] == pytest.approx(ours[key], abs=1e-4)
    assert scored[1]["report"] != finished[1]["report"]
    assert ablate_json("report", *RUN, cwd=folder)["verdicts"] == finished[1]["verdicts"]
    assert "Another trainer made these checkpoints" in card_of(folder)


def test_the_results_outlive_the_checkpoints_and_gc(scored, folder):
    assert ablate_json("plan", *RUN, "checkpoints=runs", cwd=folder)["checkpoints_left"] == 0
    shutil.rmtree(folder / "runs")
    ablate("gc", "delete=true", cwd=folder)
    assert ablate_json("status", *RUN, "checkpoints=runs", cwd=folder)["state"] == "done"
    output = ablate_json("report", *RUN, "checkpoints=runs", cwd=folder)
    assert (output["verdicts"], output["notes"]) == (scored[1]["verdicts"], scored[1]["notes"])
    results = fineweb_ablate.load(folder / "workdir", "mine-checkpoints")
    assert results.verdicts["delta"].item() == scored[1]["verdicts"][FILTERED]["delta"]
    assert set(results.scores["step"]) == set(STEPS)
    assert results.scores["tokens"].isna().all()


def test_a_table_finds_the_same_scores_with_no_experiment(scored, folder):
    rows = [
        f"{name};{seed};{step};runs/{folder_name}-seed-{seed}/checkpoint-{step}\r\n"
        for name, folder_name in zip(["base", "other"], FOLDER_NAMES.values(), strict=True)
        for seed in (1, 2)
        for step in STEPS
    ]
    write_files(folder, {"list.csv": "\ufeffVariant;Seed;Step;Path\r\n" + "".join(rows)})
    output = ablate_json("run", *MICRO, "checkpoints=list.csv", cwd=folder)
    assert not output["computed"]
    assert output["verdicts"]["other"]["delta"] == scored[1]["verdicts"][FILTERED]["delta"]


@pytest.mark.parametrize(
    ("titles", "missing"),
    [("variant,seed,folder", "path"), ("variant,checkpoint", "seed"), ("run,seed,path", "variant")],
)
def test_a_table_that_lacks_a_column_is_told_which(tmp_path, titles, missing):
    write_files(tmp_path, {"list.csv": f"{titles}\n"})
    with pytest.raises(UserError, match=rf"line 1 has no column {missing}\."):
        list_checkpoints(tmp_path / "list.csv")


def test_a_report_says_which_checkpoints_it_has_not_seen(folder):
    shutil.copy(folder / "runs/raw-seed-1/checkpoint-10/model.safetensors", folder / "runs/raw-seed-1/checkpoint-15")
    shutil.copytree(folder / "runs/raw-seed-2/checkpoint-10", folder / "runs/raw-seed-3/checkpoint-10")
    note = ablate_json("report", *RUN, "checkpoints=runs", cwd=folder)["notes"][0]
    assert "raw seed 1 step 15 is new; the checkpoint of raw seed 3 step 10 is new." in note


def test_runs_that_cannot_be_compared_are_refused_or_left_out(folder):
    command = ["run", *RUN, "checkpoints=runs"]
    shutil.copytree(folder / "runs/raw-seed-2", folder / "runs/raw-seed-3")
    assert "the very same weights" in ablate(*command, cwd=folder, status=2).stderr

    shutil.rmtree(folder / "runs/raw-seed-3/checkpoint-20")
    missing = ablate_json(*command, cwd=folder)["missing"]
    assert {
        "variant": "raw",
        "seed": 3,
        "reason": "its last checkpoint is at step 15, and the others' at 20",
    } in missing

    for file in (folder / "runs/raw-seed-2").glob("*/config.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"rms_norm_eps": 0.5}))
    assert "rms_norm_eps=0.5" in ablate(*command, cwd=folder, status=2).stderr


@pytest.mark.parametrize(
    ("layout", "step"),
    [("c4/seed-2/step-100", 100), ("c4_seed2/global_step100-hf", 100), ("c4/2/iter_0000100", 100), ("c4-seed-2", 0)],
)
def test_a_checkpoints_folder_gives_its_run_and_step(tmp_path, layout, step):
    write_files(tmp_path, {f"{layout}/config.json": "{}", "logs/train.txt": ""})
    listing = list_checkpoints(tmp_path)
    assert [checkpoint[:4] for checkpoint in listing.checkpoints] == [("c4", 2, step, str(tmp_path / layout))]
    assert listing.notes == ["Not scored: logs (not named for a run)."]


def test_a_number_that_may_be_a_seed_or_a_step_is_refused(tmp_path):
    write_files(tmp_path, {"c4/1000/config.json": "{}", "c4/2000/config.json": "{}"})
    with pytest.raises(UserError, match="may be a seed or a step"):
        list_checkpoints(tmp_path)


def test_scoring_one_model_says_when_it_scores_held_out_text_unasked(folder):
    def evaluate(*overrides):
        model = "eval.checkpoint=runs/raw-seed-1/checkpoint-20"
        return ablate("eval", model, *MICRO, "json=true", *overrides, cwd=folder)

    unasked, without = evaluate("eval.tasks=[piqa]"), evaluate("eval.tasks=[piqa]", "eval.held_out=null")
    scores = json.loads(unasked.stdout)
    assert scores["held_out_bits_per_byte"] > 0
    assert any("passages of held-out text" in note for note in scores["notes"])
    assert "held-out" not in without.stderr
    assert json.loads(without.stdout)["tasks"]["piqa"] == scores["tasks"]["piqa"]
