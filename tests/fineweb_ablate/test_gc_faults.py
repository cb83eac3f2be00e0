"""gc on a full disk, after a kill, and among lock files."""

import errno
import os
import shutil
import subprocess
from itertools import count

import pytest
from support import OWN, ablate, ablate_json

from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.locks import locked

DELETE_ALL = ["gc", "forget=own", "delete=true"]


class Killed(BaseException):
    pass


def entries(store):
    return [Entry(store, file.parts[-3], file.parts[-2]) for file in store.glob("[a-z]*/*/manifest.json")]


def files_left(store):
    return [path for path in store.rglob("*") if path.is_file() and path.parent.name != ".digests"]


@pytest.fixture
def store(shards):
    ablate("data", *OWN, cwd=shards)
    return shards / "workdir/store"


def test_commands_leave_no_lock_files_and_gc_deletes_those_that_nobody_holds(shards, store):
    assert not list(store.rglob("*.lock"))
    for entry in entries(store):
        (store / ".scratch" / f"{entry.stage}-{entry.key}.lock").touch()
    held = store / ".scratch/slurm.lock"
    with locked(held):
        ablate(*DELETE_ALL, cwd=shards)
        assert files_left(store) == [held]


@pytest.mark.parametrize("has_scratch", [True, False])
def test_gc_needs_no_free_inode(shards, store, has_scratch):
    if not has_scratch:
        shutil.rmtree(store / ".scratch")
    disk = shards / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=300", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        shutil.copytree(store, disk / "store")
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            for number in count():
                (disk / f"filler {number}").touch()
        assert ablate_json("gc", "workdir=disk", "delete=true", cwd=shards)["entries"] == 0
        assert ablate_json("gc", "workdir=disk", "forget=own", cwd=shards)["entries"] == len(entries(store))
        assert ablate_json(*DELETE_ALL, "workdir=disk", cwd=shards)["entries"] == len(entries(store))
        assert files_left(disk / "store") == []
    finally:
        subprocess.run(["umount", disk], check=True)


@pytest.mark.parametrize("steps_done", [1, 12, 22, 23, 24, 25, 26, 50])
def test_the_same_command_finishes_a_gc_that_was_killed(shards, store, monkeypatch, steps_done):
    steps = count()

    def dying(function):
        def step(*arguments, **options):
            if next(steps) >= steps_done:
                raise Killed
            return function(*arguments, **options)

        return step

    with monkeypatch.context() as patches, pytest.raises(Killed):
        for name in ("rename", "unlink", "rmdir"):
            patches.setattr(os, name, dying(getattr(os, name)))
        ablate(*DELETE_ALL, cwd=shards)
    assert all(entry.check() == {} for entry in entries(store))
    ablate(*DELETE_ALL, cwd=shards)
    assert files_left(store) == []
