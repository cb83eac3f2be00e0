import json
import signal
from dataclasses import asdict, dataclass, replace

import pytest
from ranks import MODEL, TRAIN, Crash, curve, outcome, saved_steps, train_here, train_on

from training.config import ModelConfig, TrainConfig


@pytest.fixture
def crashed(new_run):
    """A run that logged step 8, and was last saved after step 7."""
    run = new_run(save_minutes=0)
    with pytest.raises(Crash):
        train_here(run, mishaps={8: "crash"})
    assert saved_steps(run) == [6, 7]
    return replace(run, runtime=replace(run.runtime, save_minutes=15))


@pytest.mark.kills
@pytest.mark.ranks
@pytest.mark.parametrize(("parallelism", "ranks"), [("ddp", 1), ("ddp", 3), ("fsdp", 2)])
def test_a_run_killed_twice_equals_an_unbroken_one_bit_for_bit(new_run, parallelism, ranks):
    unbroken = new_run(parallelism=parallelism)
    broken = new_run(parallelism=parallelism, save_minutes=0)
    train_on(unbroken, ranks)
    train_on(broken, ranks, mishaps={5: "kill"})
    assert train_on(broken, ranks, mishaps={11: "kill"}) == "Resuming after step 4."
    assert train_on(broken, ranks) == "Resuming after step 10."
    assert outcome(broken) == outcome(unbroken)
    exports, _curves = outcome(broken)
    assert len(exports) == 3
    assert saved_steps(broken) == [10, 11]
    assert saved_steps(unbroken) == []


@pytest.mark.ranks
def test_signals_save_and_a_run_resumes_on_other_ranks(reference, new_run):
    run = new_run(parallelism="fsdp")
    assert "Stopped, and saved after step 5" in train_on(run, 2, mishaps={2: signal.SIGUSR1, 4: signal.SIGTERM})
    assert saved_steps(run) == [3, 5]
    assert "Resuming after step 5" in train_on(run, 1, mishaps={7: signal.SIGTERM})
    assert train_on(run, 3) == "Resuming after step 8."
    assert curve(run) == pytest.approx(curve(reference), rel=1e-5)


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
def test_a_damaged_checkpoint_falls_back_and_says_so(reference, crashed, damage):
    damage(crashed.resume_folder / "7")
    said = train_here(crashed)
    assert "step 7 is damaged" in said
    assert "Resuming after step 6" in said
    assert outcome(crashed) == outcome(reference)


def test_a_moved_export_costs_no_state(reference, crashed, tmp_path):
    moved = (crashed.out / "step-5").rename(tmp_path / "moved")
    assert "Put it back, or delete" in train_here(crashed)
    moved.rename(crashed.out / "step-5")
    assert train_here(crashed) == "Resuming after step 7."
    assert outcome(crashed) == outcome(reference)


@pytest.mark.parametrize(
    ("change", "name"),
    [({"fingerprints": {"stream": "b"}}, "stream"), ({"train": replace(TRAIN, weight_decay=0)}, "weight_decay")],
)
def test_a_checkpoint_from_other_data_or_settings_is_refused_and_kept(crashed, change, name):
    before = outcome(crashed), saved_steps(crashed)
    assert f"from a run with another {name}." in train_here(replace(crashed, **change))
    assert (outcome(crashed), saved_steps(crashed)) == before


@dataclass(frozen=True)
class LaterModelConfig(ModelConfig):
    positions: str = "rotary"


@dataclass(frozen=True)
class LaterTrainConfig(TrainConfig):
    dropout: float = 0.0


def test_a_field_that_was_added_after_the_save_counts_as_its_default(reference, crashed):
    later = replace(crashed, model=LaterModelConfig(**asdict(MODEL)), train=LaterTrainConfig(**asdict(TRAIN)))
    changed = replace(later, model=replace(later.model, positions="none"), train=replace(later.train, dropout=0.1))
    assert "from a run with another positions, dropout." in train_here(changed)
    assert train_here(later) == "Resuming after step 7."
    assert outcome(later) == outcome(reference)


def test_a_state_that_names_no_optimizer_resumes_with_adamw(reference, crashed):
    path = crashed.resume_folder / "7/checkpoint.json"
    manifest = json.loads(path.read_text())
    del manifest["run"]["optimizer"]
    path.write_text(json.dumps(manifest))
    assert train_here(crashed) == "Resuming after step 7."
    assert outcome(crashed) == outcome(reference)


def test_a_newer_format_is_refused(crashed):
    (crashed.resume_folder / "7/checkpoint.json").write_text(json.dumps({"format": 2}))
    assert "newer fineweb-ablate" in train_here(crashed)
    assert 7 in saved_steps(crashed)


@pytest.mark.ranks
@pytest.mark.parametrize(("step", "file"), [(7, "saved/7"), (10, "out/step-10")])
def test_a_full_disk_loses_no_earlier_checkpoint(reference, new_run, step, file):
    run = new_run(save_minutes=0)
    said = train_on(run, mishaps={step: "fill the disk"})
    assert f"Cannot write {run.out.parent / file}" in said
    assert "File too large" in said
    assert saved_steps(run) == [step - 2, step - 1]
    assert train_on(run) == f"Resuming after step {step - 1}."
    assert outcome(run) == outcome(reference)
