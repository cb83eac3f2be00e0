"""Checksums, marks and guards, on single entries."""

import json
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from damage import flip, strip_checksums, zero
from support import write_documents, write_files

from fineweb_ablate.inputs.listings import first_answer
from fineweb_ablate.store import entries, marks
from fineweb_ablate.store.damage import DamagedEntry
from fineweb_ablate.store.entries import CHANGED, MANIFEST, WHOLE, Entry
from fineweb_ablate.store.guards import guarding, guarding_a_run
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.locks import delete_if_idle, is_held, locked
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Read


def built(store, files, stage="stream", settings=None):
    description = {"stage": stage, "version": 1, "settings": settings or {}, "identity": {}, "inputs": {}}
    entry = Entry(store, stage, key_of(description))

    def write(folder):
        write_files(folder, files)
        return {"score": 4.25}

    entry.build(description, write)
    return entry


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files that have been hashed."""
    names = []
    file_checksum = entries.file_checksum

    def noting(path):
        names.append(path.name)
        return file_checksum(path)

    monkeypatch.setattr(entries, "file_checksum", noting)
    return names


def test_each_of_200_flipped_bits_in_a_table_is_found(tmp_path):
    generator = random.Random(0)
    texts = [generator.randbytes(100).hex() for _ in range(50)]
    entry = Entry(tmp_path, "extract", "key")
    entry.build({}, lambda folder: {"table": write_documents(folder / "rows.parquet", texts).name})
    table = entry.path / "rows.parquet"
    for bit in generator.sample(range(8 * table.stat().st_size), 200):
        flip(table, bit)
        with pytest.raises(DamagedEntry, match=r"extract/key is damaged: rows\.parquet has changed"):
            Store(tmp_path).file(entry.name, "rows.parquet")
        flip(table, bit)
        assert Store(tmp_path).file(entry.name, "rows.parquet") == table
    assert entry.is_complete()


def test_no_flipped_bit_in_a_manifest_changes_what_is_read(tmp_path):
    entry = built(tmp_path, {"data": "content"})
    file, original = entry.path / MANIFEST, entry.manifest()
    # A higher format number is refused as a newer release's.
    format_number = file.read_bytes().index(b"1")
    for bit in range(8 * file.stat().st_size):
        if bit // 8 != format_number:
            flip(file, bit)
            assert entry.manifest() in (None, original)
            flip(file, bit)
    assert entry.manifest() == original


def test_an_entry_cannot_stand_in_for_another(tmp_path):
    first, second = (built(tmp_path, {"data": "content"}, settings={"seed": seed}) for seed in (1, 2))
    shutil.copytree(first.path, second.path, dirs_exist_ok=True)
    assert (first.is_complete(), second.is_complete()) == (True, False)
    strip_checksums(tmp_path)
    assert (first.is_complete(), second.is_complete()) == (True, False)


def test_a_first_release_entry_with_numbered_arguments_matches_its_key(tmp_path):
    entry = built(tmp_path, {"data": "content"}, stage="signals", settings={"weights": {2: 0.5, 10: 0.1}})
    strip_checksums(tmp_path)
    assert entry.check() == {}


def test_a_marked_entry_counts_as_missing_until_it_is_restored(tmp_path):
    entry = built(tmp_path, {"step-1/weights": "first", "step-10/weights": "second"})
    backup = shutil.copy2(entry.path / "step-10/weights", tmp_path / "backup")
    flip(entry.path / "step-10/weights")
    assert entry.check(["step-1"]) == {}
    assert entry.check() == {"step-10/weights": CHANGED}
    assert (entry.is_complete(), entry.is_complete(["step-1"])) == (False, True)
    shutil.copy2(backup, entry.path / "step-10/weights")
    assert entry.is_complete()
    assert entry.check() == {}


def test_many_readers_hash_a_large_file_once_and_not_for_ever(tmp_path, hashed, monkeypatch):
    entry = built(tmp_path, {"large": "x" * marks.LARGE_FILE_BYTES, "unread": "content"})
    hashed.clear()
    with ThreadPoolExecutor(8) as threads:
        assert not any(threads.map(lambda _: entry.check(["large"]), range(1000)))
    assert hashed == ["large"]

    with monkeypatch.context() as later:
        later.setattr(marks, "SECONDS_TRUSTED", 0)
        assert entry.check(["large"]) == {}
    assert hashed == ["large", "large"]
    flip(entry.path / "large")
    assert entry.check(["large"]) == {"large": CHANGED}


def test_a_damaged_listing_is_named_and_asked_again(tmp_path, capsys):
    first_answer(tmp_path, {}, lambda: "commit 1234")
    flip(next(tmp_path.glob("listing/*/listing.json")))
    assert first_answer(tmp_path, {}, lambda: "commit 1234") == "commit 1234"
    assert "listing.json has changed" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("crashes", [False, True])
def test_damage_during_a_task_is_its_error(tmp_path, crashes):
    entry = built(tmp_path, {"data": "content"})

    def read():
        flip(entry.path / "data")
        if crashes:
            raise IndexError("a token beyond the vocabulary")

    with pytest.raises(DamagedEntry, match="data has changed"), guarding([Read(entry, (WHOLE,))]):
        read()


class Attempts:
    """Attempts at one run, each of which saves a state and ends in its own way."""

    def __init__(self, store):
        self.store = store
        self.stream = self.build_stream()
        self.states = store / "unfinished/train-key/checkpoints"

    def build_stream(self):
        return built(self.store, {"tokens.bin": "tokens"})

    def rebuild_stream(self):
        assert self.stream.check()
        self.build_stream()

    def make(self, step, meanwhile=lambda: None, ends_with=None):
        with guarding_a_run([Read(self.stream, (WHOLE,), is_in_context=True)], self.states):
            resumed_from = self.saved
            # File times move in steps of a few milliseconds, and a real step takes longer.
            time.sleep(0.02)
            meanwhile()
            (self.states / str(step)).mkdir(parents=True)
            if ends_with:
                raise ends_with
        return resumed_from

    def damage(self):
        zero(self.stream.path / "tokens.bin")

    @property
    def saved(self):
        return sorted(int(state.name) for state in self.states.glob("*"))


@pytest.fixture
def attempts(tmp_path):
    """The first attempt has been stopped, and has saved after step 10."""
    attempts = Attempts(tmp_path)
    with pytest.raises(InterruptedError):
        attempts.make(10, ends_with=InterruptedError)
    return attempts


@pytest.mark.parametrize("ends_with", [None, InterruptedError])
def test_a_run_keeps_only_the_states_from_before_its_stream_was_damaged(attempts, ends_with):
    with pytest.raises(DamagedEntry):
        attempts.make(20, meanwhile=attempts.damage, ends_with=ends_with)
    assert attempts.saved == [10]


def test_so_does_one_that_was_killed_before_it_could_check(attempts):
    with pytest.raises(SystemExit):
        attempts.make(20, meanwhile=attempts.damage, ends_with=SystemExit)
    assert attempts.saved == [10, 20]
    attempts.rebuild_stream()
    assert attempts.make(30) == [10]


def test_so_does_one_whose_stream_another_command_has_rebuilt_meanwhile(attempts):
    with pytest.raises(DamagedEntry, match="while a run was reading it"):
        attempts.make(20, meanwhile=lambda: (attempts.damage(), attempts.rebuild_stream()))
    assert attempts.saved == [10]


def test_damage_between_attempts_costs_no_state_and_nor_does_a_kill(attempts):
    attempts.damage()
    attempts.rebuild_stream()
    with pytest.raises(SystemExit):
        attempts.make(20, meanwhile=(attempts.stream.path / "tokens.bin").touch, ends_with=SystemExit)
    assert attempts.make(30) == [10, 20]


def test_a_lock_has_one_holder_while_its_file_is_deleted_again_and_again(tmp_path):
    lock, counter = tmp_path / "locks/entry.lock", tmp_path / "counter"
    counter.write_text("0")

    def count(_):
        for _ in range(100):
            delete_if_idle(lock)
            with locked(lock):
                before = json.loads(counter.read_text())
                assert is_held(lock)
                counter.write_text(str(before + 1))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(count, range(6)))
    assert counter.read_text() == "600"
    assert not list(lock.parent.iterdir())
