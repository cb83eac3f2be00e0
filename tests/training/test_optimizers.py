import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from ranks import END_OF_TEXT, MODEL, RUNTIME, TRAIN, curve, outcome, train_here, train_on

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
