"""The doctor command, and each of its checks on a machine that has the fault."""

import os
import socket
import time
from dataclasses import replace

import pytest
from slurm_cluster import SLURM, queued_jobs, running_slurm
from support import RUN, ablate, ablate_json, compose

from fineweb_ablate.commands.doctor import node, probe
from fineweb_ablate.commands.doctor.checks import read_checks
from fineweb_ablate.commands.doctor.needs import check_disk
from fineweb_ablate.commands.doctor.visit import Visit
from fineweb_ablate.results.speeds import Speed, save_speed
from fineweb_ablate.store.locks import locked


@pytest.fixture
def visit(tmp_path):
    config = compose(f"workdir={tmp_path}", "executor.device=cpu", "scale.runtime.compile=true").config
    visit = Visit(tmp_path, config, host="login", assets=[], servers=[], tokenizer=None, items={}, start=None)
    visit.logs.mkdir()
    return visit


def states_of(output):
    return {check["name"]: check["state"] for check in output["checks"]}


def results_in(folder):
    return sorted(path for stage in ("train", "eval", "catalogs") for path in folder.glob(f"workdir/store/{stage}/*"))


@pytest.mark.processes
def test_a_sound_machine_passes_leaves_no_run_and_gives_the_plan_its_speed(copy):
    before = results_in(copy)
    output = ablate_json("doctor", *RUN, cwd=copy)
    assert output["ok"] and set(states_of(output).values()) == {"ok"}
    assert {"locks", "disk", "items", "save", "resume", "speed", "scoring"} <= states_of(output).keys()
    assert results_in(copy) == before and not list(copy.glob("workdir/doctor/*"))
    assert ablate_json("plan", *RUN, cwd=copy)["tokens_per_second"] == output["tokens_per_second"] > 0
    assert ablate_json("plan", *RUN, "scale.model.layers=2", cwd=copy)["tokens_per_second"] is None


@pytest.mark.processes
def test_a_failure_sets_the_exit_status_says_what_to_do_and_holds_up_the_trial(copy, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    printed = ablate("doctor", *RUN, "scale.runtime.compile=true", "gpu_hours=1", cwd=copy, status=1).stdout
    assert "finds no no-such-compiler" in printed and "scale.runtime.compile=false" in printed
    assert "1 failed, 2 skipped" in printed
    assert max(len(line) for line in printed.splitlines() if line.startswith("─")) <= 100
    assert not (copy / "workdir/store/speeds").exists()


@pytest.mark.slurm
def test_jobs_check_both_nodes_and_a_refused_partition_is_named(copy, tmp_path_factory):
    two_nodes = [SLURM, "executor.gpus=2", "executor.nodes=2", "executor.stages.dedup.partition=absent"]
    with running_slurm(tmp_path_factory.mktemp("slurm")):
        output = ablate_json("doctor", *RUN, *two_nodes, cwd=copy, status=1)
        assert not queued_jobs()
    (failure,) = [check for check in output["checks"] if check["state"] != "ok"]
    assert "invalid partition" in failure["detail"].lower() and "executor.stages.dedup" in failure["remedy"]
    places = {check["where"] for check in output["checks"] if check["name"] == "locks"}
    assert {"train job on n1", "train job on n2"} < places
    assert {"collectives", "sbatch", "submit limit", "resume", "scoring"} <= states_of(output).keys()
    assert (output["speed"]["ranks"], output["speed"]["nodes"]) == (2, 2)


def test_gpu_hours_rest_on_a_speed_that_was_measured_on_gpus_unless_the_user_assumes_another(tmp_path):
    overrides = ["variant=raw", "scale=150m"]
    scale = compose(*overrides).config.scale
    speed = Speed(1e6, mfu=0.3, device="cuda", device_name="H100", ranks=4, nodes=1, steps=9, memory_gb=20)
    save_speed(tmp_path / "workdir/store", scale, speed)
    measured = ablate_json("plan", *overrides, cwd=tmp_path)
    assert measured["gpu_hours_per_run"] == pytest.approx(4 * scale.tokens / 1e6 / 3600)
    assumed = ablate_json("plan", *overrides, "plan.mfu=0.5", cwd=tmp_path)
    assert assumed["speed"] is None and assumed["gpu_hours_per_run"] != measured["gpu_hours_per_run"]


def test_a_lock_that_excludes_nobody_and_a_wrong_clock_both_fail(visit):
    assert "took a lock" in node.check_locks(visit).detail
    with locked(visit.lock):
        assert node.check_locks(visit).state == "ok"
        os.utime(visit.lock, (time.time() + 600,) * 2)
        assert "clocks" in node.check_locks(visit).remedy


def test_a_plan_that_is_larger_than_the_disk_fails(tmp_path):
    small = {"disk_gb": 0.001, "disk_gb_while_training": 0, "runs_left": 1, "inodes": 10}
    assert [check.state for check in check_disk(tmp_path, small)] == ["ok", "ok"]
    disk, _ = check_disk(tmp_path, small | {"disk_gb_while_training": 1e9})
    assert disk.state == "failed" and "workdir" in disk.remedy
    _, inodes = check_disk(tmp_path, small | {"inodes": 10**15})
    assert inodes.state == ("failed" if os.statvfs(tmp_path).f_files else "ok")


def test_a_server_is_reached_if_it_answers_at_all(server):
    assert node.check_server(server.url).state == "ok"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "`fetch`" in node.check_server(f"http://127.0.0.1:{closed.getsockname()[1]}").remedy


def test_a_card_that_torch_cannot_use_fails_even_though_auto_would_take_the_cpu(visit, monkeypatch):
    monkeypatch.setattr(node, "gpu_problem", lambda: "Update the driver.")
    auto = replace(visit.config, executor=replace(visit.config.executor, device="auto"))
    with locked(visit.lock):
        *_, check = node.check_node(replace(visit, config=auto), "train")
    assert (check.name, check.state, check.remedy) == ("GPU", "failed", "Update the driver.")


@pytest.mark.parametrize(("launcher", "name"), [(("false",), "process"), (("no-such-launcher",), "launcher")])
def test_a_probe_that_does_not_start_or_dies_is_a_failure(visit, launcher, name):
    settings = replace(visit.config.executor, gpus=2, nodes=2, launcher=launcher)
    probe.examine(replace(visit, config=replace(visit.config, executor=settings)), "train")
    assert [(check.name, check.state) for check in read_checks(visit.checks)] == [
        (name, "failed"),
        ("training", "skipped"),
    ]
