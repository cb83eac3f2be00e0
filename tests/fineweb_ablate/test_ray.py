"""On a real Ray, on loopback."""

import os
import shutil
import subprocess
import sys

import pytest
from support import OWN, RUN, ablate, ablate_json

import fineweb_ablate
from fineweb_ablate.executors.ray import connect
from fineweb_ablate.executors.worker_pool import WorkerPool
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.process_state import environment_restored

pytestmark = pytest.mark.ray

# The product's own way to start Ray keeps it on loopback, with no statistics and no look-up of cloud metadata.
CLUSTER = """
import sys
from fineweb_ablate.executors.ray import connect
from fineweb_ablate.executors.worker_pool import worker_pool
from fineweb_ablate.experiment.executor import ExecutorConfig

with worker_pool() as pool:
    ray = connect(ExecutorConfig(name="ray", workers=2, threads=1, device="cpu", address="local"), pool)
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""
SCRIPT = """
import os, sys
import fineweb_ablate

before = (os.getcwd(), dict(os.environ))
results = fineweb_ablate.run(*sys.argv[1:], config_dir="conf")
assert (os.getcwd(), dict(os.environ)) == before
assert not sys.modules["ray"].is_initialized()
print(results.verdicts.to_json())
"""


@pytest.fixture(autouse=True)
def separate_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


def stored(workdir):
    files = (path for path in workdir.glob("store/[a-z]*/*/*") if path.name != "manifest.json")
    return {path.relative_to(workdir): path.read_bytes() for path in files}


def test_a_local_ray_gives_the_local_result_even_when_a_worker_is_killed(shards):
    (shards / "mine.py").rename(shards / "eval.py")
    (shards / "mine.py").write_text("from eval import measure")
    command = ["data", *OWN, "experiment.variants.own={extends: own, steps: [minhash]}", "executor.workers=2"]
    local = ablate_json(*command, "workdir=local", cwd=shards)
    (shards / "die d").touch()
    output = ablate_json(*command, "executor=ray", "workdir=ray", cwd=shards, in_own_process=True)
    assert not (shards / "die d").exists()
    assert output["variants"] == local["variants"]
    assert sorted(output["computed"]) == sorted(local["computed"])
    assert stored(shards / "ray") == stored(shards / "local") != {}


def test_on_an_existing_cluster_a_failing_shard_stops_what_reads_it(shards):
    (shards / "fail b").touch()
    environment = os.environ | {"RAY_AUTH_MODE": "disabled", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=environment, text=True, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        command = ["data", *OWN, "executor=ray", f"executor.address={address}"]
        errors = ablate(*command, cwd=shards, env=environment, status=2).stderr
    assert "this shard is cursed" in errors
    assert "Stopped at: signals mine.py:measure b.jsonl" in errors
    assert len(list(shards.glob("workdir/store/extract/*"))) == 5
    # Another file's mask may be made as soon as its own signals are.
    signals = {f"signals/{entry.name}" for entry in shards.glob("workdir/store/signals/*")}
    assert len(list(shards.glob("workdir/store/select/*"))) <= len(signals) < 5
    assert not (shards / "workdir/store/supply").exists()


def test_the_api_leaves_no_ray_running(copy):
    expected = fineweb_ablate.load(copy / "workdir").verdicts.to_json()
    shutil.rmtree(copy / "workdir/store/stream")
    overrides = [*RUN[2:], "executor=ray"]
    assert ablate(*overrides, cwd=copy, command=[sys.executable, "-c", SCRIPT]).stdout.strip() == expected
    assert list(copy.glob("workdir/store/stream/*"))


def test_a_ray_that_takes_too_long_to_start_gives_a_message(monkeypatch):
    def time_out(**options):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr("ray.init", time_out)
    settings = ExecutorConfig(name="ray", workers=1, threads=1, device="cpu", address="local")
    with environment_restored(), pytest.raises(fineweb_ablate.StageFailed, match=r"Cannot use Ray .* timed out"):
        connect(settings, WorkerPool())
