import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from ranks import END_OF_TEXT, MODEL, RUNTIME, TRAIN, curve, outcome, train_here, train_on

from training.config import export_name
from training.model import build_model
from training.muon import Muon
from training.optimizers import OPTIMIZERS, OptimizerPart, adamw
from training.step import Stepper
from training.world import World


def matrices_apart(weights, train):
    """Muon for the blocks' matrices, in two groups of which one has twice the learning rate, and AdamW for the rest."""
    attention = {name: weight for name, weight in weights.items() if ".self_attn." in name}
    mlp = {name: weight for name, weight in weights.items() if ".mlp." in name}
    the_rest = {name: weight for name, weight in weights.items() if name not in attention | mlp}
    groups = [{"params": attention.values()}, {"params": mlp.values(), "lr": 2 * train.learning_rate}]
    muon = torch.optim.Muon(groups, lr=train.learning_rate)
    return [OptimizerPart(muon, lambda weight: {"momentum_buffer": torch.zeros_like(weight)}), *adamw(the_rest, train)]


@pytest.fixture(autouse=True)
def register(monkeypatch):
    monkeypatch.setitem(OPTIMIZERS, "matrices_apart", matrices_apart)


@pytest.mark.parametrize("name", [*OPTIMIZERS, "matrices_apart"])
def test_every_optimizer_trains_and_resumes_bit_for_bit(reference, new_run, name):
    train = replace(TRAIN, optimizer=name)
    unbroken, broken = new_run(train), new_run(train)
    assert train_here(unbroken) == ""
    assert curve(unbroken)[-1] < curve(unbroken)[0] - 0.5
    assert (curve(unbroken) == curve(reference)) == (name == TRAIN.optimizer)

    assert "Stopped, and saved after step 7" in train_here(broken, mishaps={6: signal.SIGTERM})
    assert train_here(broken) == "Resuming after step 7."
    assert outcome(broken) == outcome(unbroken)


@pytest.mark.parametrize("shape", [(16, 16), (48, 16), (16, 48)])
def test_muon_follows_torchs_own(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone(), start.clone()
    muon = Muon([ours], lr=0.1, weight_decay=0.3)
    muon.state[ours] = {"momentum_buffer": torch.zeros(shape)}
    reference = torch.optim.Muon([theirs], lr=0.1, weight_decay=0.3, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(shape)
        muon.step()
        reference.step()
    # torch's works in bf16.
    assert (ours - theirs).norm() < 0.02 * (theirs - start).norm()


@pytest.mark.ranks
@pytest.mark.slow
def test_muon_on_shards_matches_one_process_and_resumes_on_other_ranks(new_run):
    train = replace(TRAIN, optimizer="muon")
    alone, sharded = new_run(train), new_run(train, parallelism="fsdp")
    assert train_here(alone) == ""
    # Three ranks cannot share 16 rows evenly.
    assert "Stopped, and saved after step 9" in train_on(sharded, 3, mishaps={8: signal.SIGTERM})
    assert train_here(sharded) == "Resuming after step 9."
    assert curve(sharded) == pytest.approx(curve(alone), rel=1e-4)


def going_on_from(base, new_run, train, **runtime):
    return replace(new_run(train, **runtime), start_from=str(base.out / export_name(base.train.steps)))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_run_that_inherits_the_optimizer_goes_on_as_if_unbroken(new_run, name):
    steady = replace(TRAIN, optimizer=name, warmup_steps=0, schedule="wsd", decay_share=0)
    half = replace(steady, steps=6, exports_optimizer=True)

    def curve_on_one_batch(run):
        """With every sequence alike, the length of a run does not change its batches."""
        np.resize(np.arange(MODEL.sequence_length), 2000).astype("<u2").tofile(run.tokens)
        assert train_here(run) == ""
        return curve(run)

    whole = curve_on_one_batch(new_run(steady))
    base = new_run(half)
    assert curve_on_one_batch(base) == whole[:6]
    assert [path.parent.name for path in base.out.glob("*/optimizer.safetensors")] == ["step-6"]
    assert curve_on_one_batch(going_on_from(base, new_run, replace(half, inherits_optimizer=True))) == whole[6:]
    assert curve_on_one_batch(going_on_from(base, new_run, half)) != whole[6:]


def test_a_resumed_run_has_its_own_state_and_not_the_inherited_one(new_run):
    base = new_run(replace(TRAIN, optimizer="muon", exports_optimizer=True))
    train_here(base)
    train = replace(TRAIN, optimizer="muon", inherits_optimizer=True)
    unbroken, broken = going_on_from(base, new_run, train), going_on_from(base, new_run, train)
    train_here(unbroken)
    train_here(broken, mishaps={6: signal.SIGTERM})
    assert train_here(broken) == "Resuming after step 7."
    assert outcome(broken) == outcome(unbroken)
    assert "from another optimizer" in train_here(going_on_from(base, new_run, replace(train, optimizer="adamw")))
    assert "a folder with optimizer.safetensors" in train_here(going_on_from(unbroken, new_run, train))


@pytest.mark.ranks
@pytest.mark.slow
def test_shards_export_and_inherit_the_optimizer(new_run):
    base = new_run(replace(TRAIN, optimizer="muon", exports_optimizer=True), parallelism="fsdp")
    assert train_on(base, 2) == ""
    train = replace(TRAIN, optimizer="muon", inherits_optimizer=True)
    alone, sharded = going_on_from(base, new_run, train), going_on_from(base, new_run, train, parallelism="fsdp")
    assert train_here(alone) == train_on(sharded, 2) == ""
    assert curve(sharded) == pytest.approx(curve(alone), rel=1e-4)


def test_the_schedule_reaches_every_group_of_every_part():
    train = replace(TRAIN, optimizer="matrices_apart")
    stepper = Stepper(build_model(MODEL, END_OF_TEXT, seed=1), train, RUNTIME, World(torch.device("cpu")))
    rows = torch.arange(MODEL.sequence_length + 1)[None]
    for step in (1, 3, 12):
        stepper.step(step, rows)
        rates = [group["lr"] for part in stepper.optimizer.parts for group in part.optimizer.param_groups]
        assert rates == [multiple * train.learning_rate_at(step) for multiple in (1, 2, 1)]
        assert all(weight.grad is None for weight in stepper.weights.values())


def test_a_state_from_another_optimizer_is_refused(new_run):
    run = new_run(replace(TRAIN, optimizer="matrices_apart"))
    train_here(run, mishaps={1: signal.SIGTERM})
    assert "from a run with another optimizer." in train_here(replace(run, train=TRAIN))


def test_an_unknown_optimizer_is_refused_with_the_choices():
    with pytest.raises(ValueError, match=r"optimizer must be adamw or .*matrices_apart, not 'adam'"):
        replace(TRAIN, optimizer="adam")


def test_checking_a_config_loads_no_torch():
    script = (
        "import sys; from training.config import TrainConfig; "
        "TrainConfig(10, 1, 0.1, 0, 10, 'fp32'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
