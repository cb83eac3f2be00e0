import numpy as np
import pandas as pd
import pytest
from support import compose

from fineweb_ablate.errors import UserError
from fineweb_ablate.verdicts.metrics import METRICS, WEIGHTED_METRIC, CheckpointScores, Metric, checkpoint_metrics
from fineweb_ablate.verdicts.score_file import read_score_file
from fineweb_ablate.verdicts.weights import check_weights, task_weights


@pytest.fixture
def perplexity(monkeypatch):
    metric = Metric(
        title="perplexity",
        sign=-1,
        scored_on="held_out",
        of_checkpoint=lambda scores: 2**scores.held_out_bits_per_byte,
        is_score_column=True,
    )
    monkeypatch.setitem(METRICS, "perplexity", metric)


def test_one_entry_makes_a_metric_known_to_the_configuration(perplexity):
    assert compose("experiment.metric=perplexity", "eval.tasks=[]").config.experiment.metric == "perplexity"
    with pytest.raises(UserError, match=r"is perplexity, and eval\.held_out names no corpus"):
        compose("experiment.metric=perplexity", "eval.held_out=null")
    with pytest.raises(UserError, match="must be held_out_bits_per_byte or perplexity"):
        compose("eval.tasks=[]")


def test_one_entry_makes_a_metric_a_column_of_a_file(perplexity, tmp_path):
    (tmp_path / "scores.csv").write_text("variant,seed,perplexity\nbase,1,20.5")
    scores = read_score_file(tmp_path / "scores.csv")
    assert (scores.attrs["metric"], list(scores.score)) == ("perplexity", [-20.5])


def test_a_metric_that_only_a_file_can_give_does_not_decide_an_experiment():
    with pytest.raises(
        UserError, match=r"experiment\.metric: .* 'aggregate' or 'held_out_bits_per_byte', not 'val_loss'"
    ):
        compose("experiment.metric=val_loss")


@pytest.mark.parametrize(
    ("bits", "weights", "expected"),
    [
        ({"hellaswag": 1, "piqa": 2}, None, (0.623 + 2 * 0.133) / (0.623 + 0.133)),
        ({"piqa": 1, "mmlu": 2}, None, (0.133 + 2 * 0.0545) / (0.133 + 0.0545)),
        ({"lm_eval:a": 1, "lm_eval:b": 2}, None, 1.5),
        ({"hellaswag": 9, "piqa": 1, "siqa": 2}, {"piqa": 3, "siqa": 1}, 1.25),
        ({}, None, None),
    ],
)
def test_the_weighted_score(bits, weights, expected):
    tasks = {task: {"acc_norm": 0.5, "bits_per_byte": value} for task, value in bits.items()}
    assert checkpoint_metrics(CheckpointScores(tasks, None, weights))[WEIGHTED_METRIC] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [({"pika": 1}, "Did you mean 'piqa'"), ({"piqa": -1}, "0 or more"), ({"piqa": np.nan}, "nan"), ({}, "above 0")],
)
def test_weights_that_make_no_mean_are_refused(weights, message):
    with pytest.raises(UserError, match=message):
        check_weights(weights, ["piqa", "siqa"])


def pilot(variants=5, seeds=40):
    """Both tasks move alike with the data and with the seed, and one has three times the other's own noise."""
    random = np.random.default_rng(0)
    levels = random.normal(size=seeds)
    rows = [
        (f"v{variant}", seed, step, task, "bits_per_byte", 1 + variant + levels[seed] + random.normal() * noise / step)
        for variant in range(variants)
        for seed in range(seeds)
        for task, noise in {"quiet": 1, "noisy": 3, "overall": 1}.items()
        for step in (1, 10)
    ]
    return pd.DataFrame(rows, columns=["variant", "seed", "step", "task", "metric", "value"])


def test_a_pilot_weights_tasks_by_signal_over_squared_noise_and_counts_shared_runs_once():
    scores = pilot()
    weights = task_weights(scores)
    assert weights == pytest.approx({"quiet": 0.9, "noisy": 0.1}, abs=0.03)
    assert task_weights(pd.concat([scores, scores.query("variant == 'v0'").assign(variant="same")])) == weights


def test_a_small_pilot_gets_a_warning():
    with pytest.warns(UserWarning, match="2 degrees of freedom"):
        assert sum(task_weights(pilot(2, 3)).values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda scores: scores.query("seed == 0"), "several seeds"),
        (lambda scores: scores.query("variant == 'v0'"), "two variants"),
        (lambda scores: scores.drop(columns="task"), "lacks the columns"),
        (lambda scores: scores.assign(metric="acc"), "no task with the metric"),
        (lambda scores: pd.concat([scores, scores]), "a run twice"),
        (lambda scores: scores.drop(index=1), "every task at the last step"),
        (lambda scores: scores.assign(value=scores.value.where(scores.task != "quiet", 1)), "No seed moves"),
    ],
)
def test_a_pilot_that_cannot_give_weights_is_refused(spoil, message):
    with pytest.raises(UserError, match=message):
        task_weights(spoil(pilot(4, 3)))
