from dataclasses import replace

import numpy as np
import pytest
import torch
from ranks import MODEL, TRAIN, curve, saved_steps, train_here, train_on
from transformers import AutoModelForCausalLM, AutoTokenizer

from training.batches import Batches


def loss_of_export(run, step, at_step):
    """The loss that stock transformers gives the export of `step`, on the batch of `at_step`."""
    model = AutoModelForCausalLM.from_pretrained(run.out / f"step-{step}")
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.num_parameters() == MODEL.parameters
    rows = torch.from_numpy(
        Batches(run.tokens, run.token_dtype, MODEL.sequence_length, TRAIN.batch_size, TRAIN.steps).at(at_step)
    )
    return model(input_ids=rows, labels=rows).loss.item()


def test_the_seed_alone_decides_a_run(reference, new_run):
    same_seed = new_run()
    other_seed = replace(new_run(), seed=2)
    assert train_here(same_seed) == train_here(other_seed) == ""
    assert curve(same_seed) == curve(reference) != curve(other_seed)
    assert curve(reference)[-1] < curve(reference)[0] - 0.5


@pytest.mark.ranks
@pytest.mark.parametrize(("parallelism", "ranks", "nodes"), [("ddp", 2, 1), ("fsdp", 2, 1), ("fsdp", 4, 2)])
def test_ranks_match_one_process_and_export_what_they_trained(reference, new_run, parallelism, ranks, nodes):
    run = new_run(parallelism=parallelism, activation_checkpointing=nodes > 1)
    assert train_on(run, ranks, nodes) == ""
    for key in ("loss", "gradient_norm"):
        assert curve(run, key) == pytest.approx(curve(reference, key), rel=1e-5)
    assert loss_of_export(run, 10, at_step=11) == pytest.approx(curve(run)[10], rel=1e-6)


@pytest.mark.ranks
@pytest.mark.parametrize("parallelism", ["ddp", "fsdp"])
def test_bf16_follows_fp32_and_keeps_fp32_weights(reference, new_run, parallelism):
    run = new_run(replace(TRAIN, precision="bf16"), parallelism=parallelism)
    assert train_on(run, 2) == ""
    assert curve(reference) != curve(run) == pytest.approx(curve(reference), rel=2e-3)
    weight = AutoModelForCausalLM.from_pretrained(run.out / "step-12").lm_head.weight
    assert weight.dtype == torch.float32
    assert not torch.equal(weight, weight.bfloat16().float())


@pytest.mark.ranks
@pytest.mark.slow
@pytest.mark.parametrize("parallelism", ["ddp", "fsdp"])
def test_the_settings_for_gpus_follow_fp32_on_cpus(reference, new_run, parallelism):
    run = new_run(replace(TRAIN, precision="bf16"), parallelism=parallelism, compile=True)
    assert train_on(run, 2) == ""
    assert curve(run) == pytest.approx(curve(reference), rel=2e-3)


@pytest.mark.kills
@pytest.mark.ranks
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("parallelism", ["ddp", "fsdp"])
def test_gpus_match_the_cpu_across_a_kill(reference, new_run, parallelism):
    run = new_run(replace(TRAIN, precision="bf16"), "cuda", parallelism=parallelism, compile="auto", save_minutes=0)
    train_on(run, min(2, torch.cuda.device_count()), mishaps={7: "kill"})
    assert train_on(run) == "Resuming after step 6."
    assert curve(run) == pytest.approx(curve(reference), rel=5e-3)


def test_each_evaluation_step_is_exported_with_its_tokenizer(reference):
    assert {path.name for path in reference.out.iterdir()} == {"log.jsonl", "step-5", "step-10", "step-12"}
    tokenizer = AutoTokenizer.from_pretrained(reference.out / "step-5")
    assert (tokenizer(" the").input_ids, tokenizer.eos_token_id) == ([262], 511)


def test_a_run_starts_from_a_checkpoints_weights(reference, new_run):
    run = replace(new_run(), start_from=str(reference.out / "step-12"))
    assert train_here(run) == ""
    assert curve(run)[0] == pytest.approx(loss_of_export(reference, 12, at_step=1), rel=1e-6)


@pytest.mark.ranks
def test_a_non_finite_loss_stops_every_rank_and_is_never_saved(new_run):
    run = new_run(replace(TRAIN, learning_rate=1e30), save_minutes=0)
    said = train_on(run, 2)
    assert said.count(f"Error: Training diverged at step {len(curve(run)) + 1}") == 2
    assert saved_steps(run)[-1] == len(curve(run))


@pytest.mark.ranks
def test_the_log_measures_speed_over_all_ranks(new_run):
    run = new_run(peak_tflops=0.001)
    train_on(run, 2)
    rates = np.array(curve(run, "tokens_per_second"))
    assert rates * curve(run, "seconds") == pytest.approx(TRAIN.batch_size * MODEL.sequence_length)
    assert curve(run, "mfu") == pytest.approx(rates * MODEL.flops_per_token / 2e9)
    assert curve(run, "seconds_left")[-1] == 0 < curve(run, "seconds_left")[0]
    assert 0.05 < curve(run, "memory_gb")[-1] < 5
