from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from training import TrainingError, loop
from training.batches import Batches
from training.checkpoints import save_checkpoint
from training.config import ModelConfig, TrainConfig
from training.model import build_model

MODEL = ModelConfig(layers=2, width=16, heads=2, mlp_width=32, vocab_size=512, sequence_length=8)
TRAIN = TrainConfig(steps=30, batch_size=6, learning_rate=2e-2, warmup_steps=3, checkpoint_every=20, precision="fp32")
BATCHES = Batches(np.arange(30 * 6 * 8 + 1) % 7, MODEL.sequence_length, TRAIN.batch_size, TRAIN.steps)


def train(config=TRAIN, seed=1, micro_batch_size=6, device="cpu"):
    model = build_model(MODEL, 511, seed)
    return model, [step.loss for step in loop.train(model, BATCHES, config, micro_batch_size, torch.device(device))]


@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 20))
def test_every_token_is_a_target_exactly_once(length, batch_size, steps):
    tokens = np.arange(length * batch_size * steps + 1)
    batches = Batches(tokens, length, batch_size, steps)
    rows = np.concatenate([batches.at(step) for step in range(1, steps + 1)])
    assert (np.diff(rows) == 1).all()
    assert sorted(rows[:, 1:].flatten()) == list(tokens[1:])


def test_a_short_stream_is_refused():
    with pytest.raises(TrainingError, match="needs 9"):
        Batches(np.arange(8), 2, 2, 2)


def test_the_first_loss_is_transformers_own_and_the_model_learns():
    rows = torch.from_numpy(BATCHES.at(1))
    _, losses = train()
    assert losses[0] == pytest.approx(build_model(MODEL, 511, 1)(input_ids=rows, labels=rows).loss.item(), rel=1e-5)
    assert losses[-1] < losses[0] / 3


def test_the_seed_alone_decides_a_run():
    assert train()[1] == train()[1] != train(seed=2)[1]


def test_uneven_micro_batches_change_only_rounding():
    assert train(micro_batch_size=4)[1] == pytest.approx(train()[1], rel=1e-3)


def test_bf16_follows_fp32_and_keeps_fp32_weights():
    model, losses = train(replace(TRAIN, precision="bf16"))
    assert losses != train()[1]
    assert losses[:10] == pytest.approx(train()[1][:10], rel=0.02)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


def test_divergence_stops_the_run():
    with pytest.raises(TrainingError, match="diverged at step"):
        train(replace(TRAIN, learning_rate=1e30))


def test_a_checkpoint_opens_in_transformers_with_the_same_logits(tmp_path, small_tokenizer):
    model, _ = train()
    save_checkpoint(model, small_tokenizer, tmp_path)
    loaded, tokenizer = AutoModelForCausalLM.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    ids = tokenizer(" the cat", return_tensors="pt").input_ids
    assert (ids[0, 0], tokenizer.eos_token_id) == (262, 511)
    assert torch.equal(loaded(ids).logits, model(ids).logits)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert loaded.num_parameters() == MODEL.parameters
