import pytest
from support import compose

from fineweb_ablate.errors import UserError
from fineweb_ablate.verdicts.metrics import METRICS, Metric
from fineweb_ablate.verdicts.score_file import read_score_file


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
