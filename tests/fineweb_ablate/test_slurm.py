"""On a real Slurm of two nodes, whose arrays hold three elements at most."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from damage import flip, stored_entry
from slurm_cluster import HELD, SLURM, empty_the_queue, running_slurm, slurm, states, wait_for_the_queue
from support import (
    COMMAND,
    FILTERED,
    LONG_RUN,
    MICRO,
    OWN,
    RUN,
    ablate,
    ablate_json,
    read_export,
    wait_until,
    write_files,
)

import fineweb_ablate
from fineweb_ablate.verdicts.sequential import FIRST_SEEDS

pytestmark = pytest.mark.slurm

SOURCE = ["source=jsonl", "source.path=crawl"]
PAIR = "baseline: raw\nseeds: [1]\nvariants: {raw: null, no_spam: {steps: [top_2gram]}}"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_slurm(tmp_path_factory.mktemp("slurm")) as folder:
        yield folder


@pytest.fixture(autouse=True)
def empty_queue(cluster):
    yield
    empty_the_queue()


def submit(folder, *arguments):
    """Give the real command. Returns the id of each job that it has submitted, by its work."""
    output = ablate_json(*arguments, cwd=folder, in_own_process=True)
    return {row["work"]: row["job"] for row in output["submitted"]}


def test_an_experiment_runs_to_its_report_on_two_nodes_and_equals_the_local_result(finished, copy):
    workdir = copy / "my 'work'; $(touch ran) \"dir\""
    resources = [
        "executor.gpus=2",
        "executor.nodes=2",
        "executor.stages.train={hours: 0.5, memory_gb: 2, qos: normal}",
        "executor.stages.eval.partition=main",
    ]
    command = ["run", *RUN, "experiment.seeds=[1]", SLURM, *resources, f"workdir={workdir}"]
    jobs = submit(copy, *command)
    assert [work for work in jobs if work.startswith("check")] == ["check inputs", "check supply", "check runs"]
    training = slurm("scontrol", "show", "job", jobs[f"train {FILTERED} seed 1"])
    assert {"TimeLimit=00:30:00", "NumNodes=2-2", "MinMemoryNode=2G"} <= set(training.split())
    assert ablate_json(*command, cwd=copy)["submitted"] == []
    assert states(copy, f"workdir={workdir}")["report"] == "queued"

    experiment = copy / "conf/experiment/mine.yaml"
    original = experiment.read_text()
    experiment.write_text("Not YAML any more: [")
    wait_for_the_queue()
    experiment.write_text(original)

    assert (workdir / "reports/mine.html").is_file()
    assert not list(copy.rglob("ran"))
    assert set(states(copy, f"workdir={workdir}").values()) == {"done"}
    manifests = [json.loads(file.read_text()) for file in workdir.glob("store/train/*/manifest.json")]
    assert [manifest["counts"]["ranks"] for manifest in manifests] == [2, 2]
    output = ablate_json(*command, cwd=copy)
    assert output["computed"] == []
    assert output["verdicts"]["same"]["verdict"] == "no_change"
    assert output["runs"] == [pytest.approx(run, abs=1e-5) for run in finished[1]["runs"] if run["seed"] == 1]


def test_a_failing_shard_stops_what_follows_and_a_second_submission_does_the_rest(shards):
    (shards / "fail c").touch()
    (shards / "mine.py").rename(shards / "eval.py")
    (shards / "mine.py").write_text("from eval import measure")
    command = ["data", *OWN, SLURM]
    # The command must not take the array job that it runs in for one of its own.
    script = f"{shlex.join([COMMAND, *command, 'json=true'])} 2>errors"
    slurm("sbatch", "--array=1", f"--chdir={shards}", "--output=submitted", f"--wrap={script}")
    wait_for_the_queue()
    submitted = json.loads((shards / "submitted").read_text())["submitted"]
    assert max(row["elements"] for row in submitted) == 3

    status = ablate_json("status", cwd=shards)
    (failure,) = status["failures"]
    assert (status["state"], failure["task"]) == ("failed", "signals mine.py:measure c.jsonl for own")
    assert "this shard is cursed" in failure["cause"]
    assert "this shard is cursed" in Path(failure["log"]).read_text()
    assert not (shards / "workdir/store/supply").exists()

    (shards / "fail c").unlink()
    sources = {file: file.read_text() for file in (shards / "mine.py", shards / "eval.py")}
    assert "extract" not in submit(shards, *command)
    # The queued jobs have their own copy of the plug-in and of its helper.
    for file in sources:
        file.write_text("def measure(text): return 0")
    wait_for_the_queue()
    for file, source in sources.items():
        file.write_text(source)
    output = ablate_json(*command, cwd=shards)
    assert output["computed"] == []
    assert output["variants"]["own"]["documents_kept"] == 20


def test_a_job_that_meets_damage_names_it_and_the_next_submission_rebuilds_it(shards):
    ablate("data", "variant=raw", *SOURCE, cwd=shards)
    flip(stored_entry(shards, "extract c.jsonl").path / "rows.parquet")
    submit(shards, "data", *OWN, SLURM)
    wait_for_the_queue()
    assert any("damaged" in failure["cause"] for failure in ablate_json("status", cwd=shards)["failures"])
    assert any("extract" in stages for stages in submit(shards, "data", *OWN, SLURM))
    wait_for_the_queue()
    assert ablate_json("data", *OWN, SLURM, cwd=shards)["variants"]["own"]["documents_kept"] == 20


def test_unreadable_input_stops_at_its_check_before_any_rule_is_applied(tmp_path):
    write_files(tmp_path, {"crawl/a.jsonl": '{"text": "Fine."}\n' * 4 + "{broken\n" * 4})
    submit(tmp_path, "data", "variant=base", *SOURCE, SLURM)
    wait_for_the_queue()
    (failure,) = ablate_json("status", cwd=tmp_path)["failures"]
    assert failure["task"] == "check inputs"
    assert "4 of 8 records cannot be read" in failure["cause"]
    assert not (tmp_path / "workdir/store/signals").exists()


def test_training_that_runs_out_of_time_is_pre_empted_and_is_cancelled_loses_nothing(copy):
    settings = [*LONG_RUN, "scale.train.steps=3000", "scale.train.checkpoint_every=3000"]
    command = ["train", *settings, SLURM, "executor.stages.train.cpus=2", "executor.stages.train.options.nodelist=n1"]
    job = submit(copy, *command)["train raw seed 1"]

    def log():
        return "".join(file.read_text() for file in sorted(copy.glob("workdir/slurm/*/*-train-raw-*/*_log.out")))

    def is_training(resumes):
        has_resumed = log().count("Resuming after step") == resumes
        return has_resumed and any(copy.glob("workdir/store/.scratch/train-*.progress"))

    wait_until(lambda: is_training(resumes=0))
    # What Slurm sends before the time limit.
    slurm("scancel", "--batch", "--signal=USR2", job)
    wait_until(lambda: is_training(resumes=1))
    slurm("sbatch", "--partition=urgent", "--nodelist=n1", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: is_training(resumes=2))
    slurm("scancel", job)
    wait_for_the_queue()
    assert log().count("Stopped, and saved after step") == 3
    assert states(copy)["train raw seed 1"] == "stopped"

    assert list(submit(copy, *command)) == ["train raw seed 1", "finish train"]
    wait_for_the_queue()
    (resumed,) = ablate_json(*command, cwd=copy)["runs"]
    steps = Path(resumed["checkpoint"]).with_name("log.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in steps] == list(range(1, 3001))
    assert re.findall(r"Resuming after step (\d+)", log()) == re.findall(r"saved after step (\d+)", log())


def test_two_users_submit_once_and_cancel_empties_the_queue(shards):
    command = [COMMAND, "data", *OWN, SLURM, "executor.stages.data.options.hold=true", "json=true"]
    users = [subprocess.Popen(command, cwd=shards, stdout=subprocess.PIPE) for _ in range(2)]
    outputs = [json.loads(user.communicate()[0]) for user in users]
    first, second = sorted(outputs, key=lambda output: len(output["submitted"]), reverse=True)
    jobs = {row["job"] for row in first["submitted"]}
    assert second["submitted"] == []
    assert set(second["already_queued"]) == jobs
    assert set(ablate_json("cancel", cwd=shards)["cancelled"]) == jobs
    wait_for_the_queue()
    assert not (shards / "workdir/store/extract").exists()


def test_two_experiments_share_their_queued_data_and_each_has_its_own_last_job(shards):
    first = submit(shards, "data", *OWN, SLURM, HELD)
    other_threshold = [*OWN, "rules.mine.max=100000"]
    second = ablate_json("data", *other_threshold, SLURM, HELD, cwd=shards)
    assert {first["extract"], first["signals, tokens"]} <= set(second["already_queued"])
    assert {"check inputs", "finish data"} <= {row["work"] for row in second["submitted"]}
    assert states(shards, *other_threshold)["extract"] == "queued"


def test_an_export_in_another_format_or_with_other_columns_is_not_taken_for_the_queued_one(shards):
    command = ["export", *OWN, "out=clean", SLURM, HELD]
    assert "finish export" in submit(shards, *command)
    assert ablate_json(*command, cwd=shards)["submitted"] == []
    for other in ("format=nanotron", "columns=[source]"):
        assert [row["work"] for row in ablate_json(*command, other, cwd=shards)["submitted"]] == ["finish export"]


def test_jobs_write_an_export_and_score_a_checkpoint(copy):
    one_run = [*RUN, "variant=raw", "seed=2"]
    (trained,) = ablate_json("train", *one_run, cwd=copy)["runs"]
    (scored,) = ablate_json("eval", *one_run, cwd=copy)["runs"]
    scoring = ["eval", *MICRO, f"eval.checkpoint={trained['checkpoint']}", SLURM]

    assert list(submit(copy, *scoring)) == ["eval", "finish eval"]
    assert "finish export" in submit(copy, "export", "variant=raw", *SOURCE, "out=clean", "count_tokens=false", SLURM)
    wait_for_the_queue()

    assert len(read_export(copy / "clean")) == 125
    alone = ablate_json(*scoring, cwd=copy)
    assert alone["computed"] == []
    assert alone["tasks"] == scored["tasks"]


def test_the_api_submits_an_annealing_and_loads_the_local_result(copy, monkeypatch):
    write_files(copy, {"conf/experiment/pair.yaml": PAIR})
    annealing = ["experiment=pair", *SOURCE, *MICRO, "anneal=true", "anneal.steps=10"]
    monkeypatch.chdir(shutil.copytree(copy, copy.with_name("local")))
    local = fineweb_ablate.run(*annealing, config_dir="conf")

    monkeypatch.chdir(copy)
    environment = dict(os.environ)
    submitted = fineweb_ablate.run(*annealing, SLURM, config_dir="conf")
    assert (submitted.name, submitted.report) == ("pair", None)
    assert dict(os.environ) == environment
    assert states(copy)["train base model"] == "queued"
    wait_for_the_queue()

    loaded = fineweb_ablate.load("workdir")
    assert not loaded.scores.empty
    pd.testing.assert_frame_equal(loaded.scores, local.scores)
    pd.testing.assert_frame_equal(loaded.verdicts, local.verdicts)


def test_a_search_submits_a_round_and_goes_on_from_its_scores(copy):
    write_files(copy, {"conf/experiment/pair.yaml": PAIR})
    # No candidate can gain that much, so the first round is the last.
    search = ["--config-dir", "conf", "experiment=pair", *SOURCE, *MICRO, "experiment.min_gain=100"]
    command = ["select", *search, "scale.train.checkpoint_every=20", SLURM]
    jobs = submit(copy, *command)
    training = {f"train {variant} seed {seed}" for variant in ("raw", "raw + no_spam") for seed in (2000, 2001)}
    assert training <= jobs.keys()
    assert {states(copy)[name] for name in training} <= {"queued", "running"}
    wait_for_the_queue()

    assert set(states(copy).values()) == {"done"}
    output = ablate_json(*command, cwd=copy)
    (decision,) = output["decisions"]
    assert (decision["candidate"], decision["seeds"]) == ("no_spam", 4)
    assert decision["gain"] > 0
    assert (output["computed"], output["selected"]) == ([], [])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("executor.stages.all.partition=absent", "invalid partition"),
        ("executor.stages.data.partition=absent", "Nothing was submitted"),
        ("executor.stages.train.gpus=8", "executor.gpus"),
        ("executor.stages.trian.hours=1", "'train'"),
        ('executor.stages.all.account="a\n#SBATCH --exclusive"', "executor.stages.all.account"),
        ("workdir=100%j", "has a %"),
    ],
)
def test_a_mistake_is_named_and_queues_nothing(shards, setting, message):
    assert message in ablate("data", *OWN, SLURM, setting, cwd=shards, status=2).stderr
    assert not slurm("squeue", "--noheader")


def test_the_last_job_of_a_round_submits_the_next_until_the_budget_is_spent(copy):
    variants = "variants: {raw: null, control: {extends: raw, seed_offset: 100}}"
    write_files(copy, {"conf/experiment/mine.yaml": f"baseline: raw\nseeds: auto\n{variants}"})
    command = ["run", *RUN, f"budget={2 * FIRST_SEEDS + 2}"]
    # The first round is stored but for one run, so that few jobs are needed.
    ablate("eval", *RUN, "experiment.seeds=[1,2,3]", "variant=raw", cwd=copy)
    ablate("eval", *RUN, "experiment.seeds=[1,2]", "variant=control", cwd=copy)
    jobs = submit(copy, *command, SLURM)
    assert f"train control seed {FIRST_SEEDS + 1}" not in jobs
    wait_for_the_queue()

    assert set(states(copy).values()) == {"done"}
    output = ablate_json(*command, SLURM, cwd=copy)
    assert output["computed"] == []
    assert (output["verdicts"]["control"]["seeds"], output["verdicts"]["control"]["look"]) == (FIRST_SEEDS + 1, 2)
