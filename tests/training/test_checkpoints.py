import json
import signal
from dataclasses import replace

import pytest
from ranks import TRAIN, curve, saved_steps, train_on


def outcome(run):
    """All that must not depend on a break."""
    weights = {path.parent.name: path.read_bytes() for path in run.out.glob("*/model.safetensors")}
    return weights, [curve(run, key) for key in ("step", "loss", "gradient_norm", "learning_rate")]


@pytest.fixture
def killed(new_run):
    run = new_run(save_minutes=0)
    train_on(run, mishaps={8: "kill"})
    assert saved_steps(run)[-2:] == [6, 7]
    return run


@pytest.mark.parametrize(("parallelism", "ranks"), [("ddp", 1), ("ddp", 3), ("fsdp", 2)])
def test_a_run_killed_twice_equals_an_unbroken_one_bit_for_bit(new_run, parallelism, ranks):
    unbroken, broken = (new_run(parallelism=parallelism, save_minutes=minutes) for minutes in (15, 0))
    train_on(unbroken, ranks)
    train_on(broken, ranks, mishaps={5: "kill"})
    assert train_on(broken, ranks, mishaps={11: "kill"}) == "Resuming after step 4."
    assert train_on(broken, ranks) == "Resuming after step 10."
    assert outcome(broken) == outcome(unbroken)
    assert len(outcome(broken)[0]) == 3
    assert (saved_steps(broken), saved_steps(unbroken)) == ([10, 11], [])


def test_signals_save_and_a_run_resumes_on_other_ranks(alone, new_run):
    run = new_run(parallelism="fsdp")
    assert "Stopped, and saved after step 5" in train_on(run, 2, mishaps={2: signal.SIGUSR1, 4: signal.SIGTERM})
    assert saved_steps(run) == [3, 5]
    assert "Resuming after step 5" in train_on(run, 1, mishaps={7: signal.SIGTERM})
    assert train_on(run, 3) == "Resuming after step 8."
    assert curve(run) == pytest.approx(curve(alone), rel=1e-5)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: flip_a_byte(folder / "__0_0.distcp"),
        lambda folder: (folder / ".metadata").unlink(),
        lambda folder: (folder / "checkpoint.json").write_text("{"),
    ],
)
def test_a_damaged_checkpoint_falls_back_and_says_so(alone, killed, damage):
    damage(killed.resume_folder / "7")
    said = train_on(killed)
    assert "step 7 is damaged" in said
    assert "Resuming after step 6" in said
    assert outcome(killed) == outcome(alone)


def test_a_moved_export_costs_no_state(alone, killed, tmp_path):
    moved = (killed.out / "step-5").rename(tmp_path / "moved")
    assert "Put it back, or delete" in train_on(killed)
    moved.rename(killed.out / "step-5")
    assert train_on(killed) == "Resuming after step 7."
    assert outcome(killed) == outcome(alone)


@pytest.mark.parametrize(
    ("change", "name"),
    [({"fingerprints": {"stream": "b"}}, "stream"), ({"train": replace(TRAIN, weight_decay=0)}, "weight_decay")],
)
def test_a_checkpoint_from_other_data_or_settings_is_refused_and_kept(killed, change, name):
    before = outcome(killed), saved_steps(killed)
    assert f"from a run with another {name}." in train_on(replace(killed, **change))
    assert (outcome(killed), saved_steps(killed)) == before


def test_a_newer_format_is_refused(killed):
    (killed.resume_folder / "7/checkpoint.json").write_text(json.dumps({"format": 2}))
    assert "newer fineweb-ablate" in train_on(killed)
    assert 7 in saved_steps(killed)


@pytest.mark.parametrize(("step", "file"), [(7, "saved/7"), (10, "out/step-10")])
def test_a_full_disk_loses_no_earlier_checkpoint(alone, new_run, step, file):
    run = new_run(save_minutes=0)
    said = train_on(run, mishaps={step: "fill the disk"})
    assert f"Cannot write {run.out.parent / file}" in said
    assert "File too large" in said
    assert saved_steps(run) == [step - 2, step - 1]
    assert train_on(run) == f"Resuming after step {step - 1}."
    assert outcome(run) == outcome(alone)
