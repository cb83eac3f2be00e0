import os
import subprocess
import sys

import pytest
from support import OWN, ablate, ablate_json

# The product's own way to start Ray keeps it on loopback, with no statistics and no look-up of cloud metadata.
CLUSTER = """
import sys
from pathlib import Path
from fineweb_ablate.executors.ray import RayExecutor
from fineweb_ablate.experiment.executor import ExecutorConfig

ray = RayExecutor(Path(), ExecutorConfig("ray", 2, 1, "cpu", address="local")).ray
print(ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


def stored(workdir):
    files = (path for path in workdir.glob("store/[a-z]*/*/*") if path.name != "manifest.json")
    return {path.relative_to(workdir): path.read_bytes() for path in files}


def test_a_local_ray_gives_the_local_result_even_when_a_worker_is_killed(shards):
    command = ["data", *OWN, "experiment.variants.own={extends: own, steps: [minhash]}", "executor.workers=2"]
    local = ablate_json(*command, "workdir=local", cwd=shards)
    (shards / "die d").touch()
    output = ablate_json(*command, "executor=ray", "workdir=ray", cwd=shards)
    assert not (shards / "die d").exists()
    assert (output["variants"], sorted(output["computed"])) == (local["variants"], sorted(local["computed"]))
    assert stored(shards / "ray") == stored(shards / "local") != {}


def test_on_an_existing_cluster_a_failing_shard_stops_the_next_stage(shards):
    (shards / "fail b").touch()
    environment = os.environ | {"RAY_AUTH_MODE": "disabled", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=environment, text=True, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        command = ["data", *OWN, "executor=ray", f"executor.address={address}"]
        said = ablate(*command, cwd=shards, env=environment, status=2).stderr
    assert "this shard is cursed" in said and "Stopped at: signals mine.py:measure b.jsonl" in said
    assert len(list(shards.glob("workdir/store/extract/*"))) == 5
    assert not (shards / "workdir/store/select").exists()
