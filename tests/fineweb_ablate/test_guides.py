"""Each guide's own files and commands, with models that take a moment."""

import re
from unittest.mock import patch

import pytest
import yaml
from guides import GUIDES, follow, headings, write_inputs
from slurm_cluster import running_slurm
from support import MICRO

import fineweb_ablate

pytestmark = pytest.mark.slow

# The guides' scale anneals and judges on held-out text, but only while nothing sets its size.
LIKE_THE_SCREEN = [
    *MICRO,
    *("scale.train.steps=40", "scale.train.checkpoint_every=40", "anneal.enabled=null"),
    "experiment.metric=held_out_bits_per_byte",
]


def words_of(text):
    return set(re.findall(r"[A-Za-z_]{2,}", text))


@pytest.fixture
def followed(shared, tmp_path):
    """Follows a guide, and checks that the headings which it quotes are still printed. Returns all that was."""

    def follow_guide(name, overrides=LIKE_THE_SCREEN):
        write_inputs(name, shared, tmp_path, most_rows=150)
        steps = follow(name, tmp_path, overrides)
        assert any(step.quoted for step in steps)
        for step in steps:
            for heading in headings(step.quoted):
                assert words_of(heading) <= words_of(step.printed), step
        return "".join(step.printed for step in steps)

    return follow_guide


def test_every_guide_has_a_test():
    assert {f"test_{guide.stem.replace('-', '_')}" for guide in GUIDES.glob("*.md")} <= globals().keys()


def test_test_a_filter(followed, tmp_path):
    printed = followed("test-a-filter")
    assert "Removed, at 0.0" in printed
    assert "inspect-mine-few_digits.html" in printed
    verdicts = re.findall(r"few_digits digits.max=0.02 +base +(\w+)", printed)
    card = (tmp_path / "clean/README.md").read_text()
    assert len(verdicts) == 2
    assert f"| base | {verdicts[0]} |" in card
    assert re.search(r"num_rows: (\d+)", printed)[1] == re.search(r"documents kept \| (\d+)", card)[1]


def test_reproduce_the_paper(followed):
    few_pages = ["source.format=jsonl", "source.path=pages.jsonl", "experiment.seeds=[1]"]
    printed = followed("reproduce-the-paper", [*LIKE_THE_SCREEN, *few_pages])
    assert "| all_three | 43.02 |" in printed
    assert "Scores are accuracy, whichever metric decides" in printed


def test_plan_a_budget(followed):
    printed = followed("plan-a-budget")
    assert re.search(r"9 +paper +1 seed against 4 +8 ", printed)
    assert "GPU-hours: 37.69" in printed


def test_choose_a_mixture(followed, tmp_path):
    followed("choose-a-mixture", [*LIKE_THE_SCREEN, "eval.tasks=[]", "mix.runs=8", "mix.confirm_seeds=2"])
    weights = yaml.safe_load((tmp_path / "conf/variant/mixed.yaml").read_text())["mix"]
    assert sum(weights.values()) == pytest.approx(1, abs=0.001)
    assert list((tmp_path / "mixed").glob("*.parquet"))


def test_own_scores_and_models(followed):
    printed = followed("own-scores-and-models", [*LIKE_THE_SCREEN, "experiment.seeds=[1,2]"])
    assert re.search(r"scored +high_score +top 40%", printed)
    assert re.search(r"fluent +chance +(keep|drop|inconclusive)", printed)


def test_own_trainer(followed, tmp_path):
    printed = followed("own-trainer", MICRO)
    assert len(list(tmp_path.glob("runs/*/checkpoint-20/model.safetensors"))) == 6
    # One verdict is from the checkpoints, and one from the file of scores.
    assert len(re.findall(r"filtered +raw +(keep|drop|inconclusive)", printed)) == 2


def test_notebook(followed, tmp_path):
    run = fineweb_ablate.run
    few_pages = ["source=jsonl", "source.path=pages.jsonl", "experiment.seeds=[1,2]"]
    with patch.object(fineweb_ablate, "run", lambda *overrides: run(*overrides, *LIKE_THE_SCREEN, *few_pages)):
        assert "fineweb" in followed("notebook")
    assert (tmp_path / "seeds.png").exists()


@pytest.mark.slurm
def test_run_on_a_cluster(followed, tmp_path_factory):
    with running_slurm(tmp_path_factory.mktemp("slurm")):
        assert re.search(r"long_pages +raw +(keep|drop|inconclusive)", followed("run-on-a-cluster"))
