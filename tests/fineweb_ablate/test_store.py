import errno
import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.digests import file_digests
from fineweb_ablate.inputs.listings import first_answer
from fineweb_ablate.store.entries import MANIFEST, Entry


@pytest.fixture
def entry(tmp_path):
    return Entry(tmp_path, "stage", "key")


def write(folder):
    (folder / "data").write_text("content")
    return {"rows": 1}


def test_a_failed_build_leaves_no_entry(entry):
    def fail(folder):
        write(folder)
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        entry.build({}, fail)
    assert not entry.path.exists()
    assert entry.build({}, write)
    assert entry.counts == {"rows": 1}


def test_builders_that_want_one_key_compute_it_once(entry):
    def slow_write(folder):
        time.sleep(0.1)
        return write(folder)

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(lambda _: entry.build({}, slow_write), range(4))) == 1


@pytest.mark.parametrize("name", ["data", MANIFEST])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_a_deleted_or_cut_file_is_rebuilt(entry, name, damage):
    entry.build({}, write)
    damage(entry.path / name)
    assert not entry.is_complete()
    assert entry.build({}, write)
    assert (entry.path / "data").read_text() == "content"


def refuse_folders(monkeypatch, code):
    """Root may write anywhere, so permissions cannot stand in for a read-only mount."""

    def mkdir(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "mkdir", mkdir)
    monkeypatch.setattr(Path, "mkdir", lambda *_, **__: mkdir())


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES])
def test_a_read_only_store_gives_digests_and_listings_without_remembering(tmp_path, monkeypatch, code):
    write(tmp_path)
    refuse_folders(monkeypatch, code)
    assert file_digests([tmp_path / "data"], tmp_path / "store") == [hashlib.sha256(b"content").hexdigest()]
    assert first_answer(tmp_path / "store", {}, lambda: "answer") == "answer"
    assert not (tmp_path / "store").exists()


def test_a_full_disk_does_not_leave_a_model_unpinned_in_silence(tmp_path, monkeypatch):
    refuse_folders(monkeypatch, errno.ENOSPC)
    with pytest.raises(OSError, match="No space"):
        first_answer(tmp_path / "store", {}, lambda: "answer")


def test_a_newer_format_is_refused_and_left_alone(entry):
    entry.build({}, write)
    manifest = json.dumps(entry.manifest() | {"format": 2})
    (entry.path / MANIFEST).write_text(manifest)
    with pytest.raises(UserError, match="newer"):
        entry.build({}, write)
    assert (entry.path / MANIFEST).read_text() == manifest
