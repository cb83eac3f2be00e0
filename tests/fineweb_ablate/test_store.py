import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fineweb_ablate.errors import UserError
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


def test_a_newer_format_is_refused_and_left_alone(entry):
    entry.build({}, write)
    manifest = json.dumps(entry.manifest() | {"format": 2})
    (entry.path / MANIFEST).write_text(manifest)
    with pytest.raises(UserError, match="newer"):
        entry.build({}, write)
    assert (entry.path / MANIFEST).read_text() == manifest
