"""Faults under the local executor, and what `status` says of each."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
from support import COMMAND, OWN, ablate, ablate_json, wait_until, write_files

DATA = ["data", *OWN, "executor.workers=1"]


@contextmanager
def started(folder):
    """The data command, running in a process of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, *DATA, "json=true"], cwd=folder, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def hanging_worker(folder):
    """Wait until the plug-in hangs, and return the id of the process that it hangs in."""
    marker = wait_until(lambda: next(folder.glob("hanging *"), None))
    return int(marker.name.removeprefix("hanging "))


def status_row(folder, name):
    return next(row for row in ablate_json("status", cwd=folder)["rows"] if row["name"] == name)


def check_that_it_finishes_with_no_work_lost(folder):
    before = set(folder.glob("workdir/store/*/*/manifest.json"))
    output = ablate_json(*DATA, cwd=folder)
    after = set(folder.glob("workdir/store/*/*/manifest.json"))
    assert output["variants"]["own"]["documents_kept"] == 20
    assert len(output["computed"]) == len(after) - len(before) > 0
    assert ablate_json("status", cwd=folder)["failures"] == []


def test_a_killed_worker_fails_the_stage_and_does_not_hang_it(shards):
    (shards / "die c").touch()
    assert "A worker died" in ablate(*DATA, cwd=shards, status=1).stderr
    (failure,) = ablate_json("status", cwd=shards)["failures"]
    assert failure["task"] == "signals mine.py:measure c.jsonl for own"
    assert failure["cause"].startswith("A worker died")
    check_that_it_finishes_with_no_work_lost(shards)


@pytest.mark.kills
def test_a_second_user_takes_other_work_and_takes_over_from_a_killed_lock_holder(shards):
    (shards / "hang c").touch()
    with started(shards) as first:
        holder = hanging_worker(shards)
        with started(shards) as second:
            wait_until(lambda: len(list(shards.glob("workdir/store/signals/*"))) == 4)
            assert status_row(shards, "signals") | {"detail": None} == {
                "name": "signals",
                "done": 4,
                "total": 5,
                "state": "running",
                "detail": None,
                "log": None,
            }
            os.kill(holder, signal.SIGKILL)
            assert first.wait() == 1
            (shards / "hang c").unlink()
            output = json.loads(second.communicate()[0])
    assert "signals mine.py:measure c.jsonl for own" in output["computed"]
    assert output["variants"]["own"]["documents_kept"] == 20
    assert status_row(shards, "signals")["state"] == "done"


@pytest.mark.processes
def test_two_users_at_once_compute_each_entry_once(shards):
    with started(shards) as first, started(shards) as second:
        outputs = [json.loads(user.communicate()[0]) for user in (first, second)]
    assert outputs[0]["variants"] == outputs[1]["variants"]
    computed = outputs[0]["computed"] + outputs[1]["computed"]
    assert len(set(computed)) == len(computed) == len(list(shards.glob("workdir/store/*/*/manifest.json")))


@pytest.mark.kills
def test_cancel_stops_a_running_command(shards):
    (shards / "hang c").touch()
    with started(shards) as process:
        hanging_worker(shards)
        ablate("cancel", cwd=shards)
        assert "The experiment was cancelled" in process.communicate()[1]
    assert process.returncode == 1
    (shards / "hang c").unlink()
    check_that_it_finishes_with_no_work_lost(shards)


def test_a_full_disk_is_named_and_loses_nothing(shards):
    workdir = shards / "workdir"
    workdir.mkdir()
    # Room for the tokenizer, the records and a few entries: about half of what the command writes.
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=260k", "tmpfs", workdir], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        assert "No space left on device" in ablate(*DATA, cwd=shards, status=1).stderr
        assert status_row(shards, "extract")["done"] > 0
        subprocess.run(["mount", "-o", "remount,size=20m", workdir], check=True)
        check_that_it_finishes_with_no_work_lost(shards)
    finally:
        subprocess.run(["umount", workdir], check=True)


@pytest.mark.processes
def test_a_file_that_changes_while_its_task_waits_is_not_stored_under_the_old_key(shards):
    plugin = "from pathlib import Path\ndef listed(text, words: Path):\n    return len(words.read_text())\n"
    write_files(shards, {"listed.py": plugin, "words.txt": "one", "hang a": ""})
    rules = "{hangs: {edit: 'hangs.py:edit'}, listed: {signal: 'listed.py:listed', args: {words: words.txt}, min: 1}}"
    hangs = (shards / "mine.py").read_text().replace("def measure", "def edit").replace("len(text)", "text")
    write_files(shards, {"hangs.py": hangs, "conf/variant/own.yaml": f"steps: [hangs, listed]\nrules: {rules}"})
    with started(shards) as process:
        hanging_worker(shards)
        (shards / "words.txt").write_text("another")
        (shards / "hang a").unlink()
        assert "words.txt has changed since the command began" in process.communicate()[1]
    assert not (shards / "workdir/store/signals").exists()
