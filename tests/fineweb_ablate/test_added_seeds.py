"""Variants with different numbers of seeds: experiment.baseline_seeds, and experiment.seeds=auto."""

from collections import Counter

import pytest
from support import FILTERED, RUN, ablate, ablate_json, compose

import fineweb_ablate
from fineweb_ablate.errors import UserError

# The same data under other seeds, whose verdict stays open.
CONTROL = "experiment.variants.control={extends: raw, seed_offset: 100}"
AUTO = [*RUN, "experiment.seeds=auto", CONTROL, "scale.train.checkpoint_every=20", "eval.held_out=null"]


def seed_counts(output):
    return Counter(run["variant"] for run in output["runs"])


def trained(output):
    return [label for label in output["computed"] if label.startswith("train ")]


@pytest.mark.slow
def test_a_baseline_with_more_seeds_lends_its_noise_to_a_variant_with_one(copy):
    command = [*RUN, "experiment.seeds=[1]", "experiment.baseline_seeds=[1,2,3]"]
    output = ablate_json("run", *command, cwd=copy)
    assert trained(output) == ["train raw seed 3"]
    assert seed_counts(output) == {"raw": 3, FILTERED: 1, "same": 1}
    verdict = output["verdicts"][FILTERED]
    assert (verdict["seeds"], verdict["reference_seeds"], verdict["missing_seeds"]) == (1, 3, [])
    assert verdict["low"] < verdict["delta"] < verdict["high"]
    assert output["verdicts"]["same"]["verdict"] == "no_change"
    assert output["missing"] == []
    assert any("equal" in note and "noise" in note for note in output["notes"])
    assert ablate_json("report", *command, cwd=copy)["verdicts"] == output["verdicts"]


@pytest.mark.slow
def test_seeds_are_added_only_where_a_verdict_is_open_and_within_the_budget(copy):
    first = ablate_json("run", *AUTO, "budget=16", cwd=copy)
    counts = seed_counts(first)
    assert counts["same"] < counts["control"] <= counts["raw"]
    assert counts.total() <= 16
    assert first["verdicts"]["control"]["look"] > 1
    assert any("Still open" in note and "control" in note for note in first["notes"])

    again = ablate_json("run", *AUTO, "budget=16", cwd=copy)
    assert (again["computed"], again["verdicts"]) == ([], first["verdicts"])
    assert ablate_json("plan", *AUTO, "budget=16", cwd=copy)["runs_left"] == 0

    larger = ablate_json("run", *AUTO, "budget=22", cwd=copy)
    assert counts < seed_counts(larger)
    assert seed_counts(larger).total() <= 22
    assert 0 < len(trained(larger)) <= seed_counts(larger).total() - counts.total()

    # What was paid for stays in the results, whatever a later command's budget is.
    assert ablate_json("run", *AUTO, "budget=16", cwd=copy)["runs"] == larger["runs"]
    ablate("gc", "delete=true", cwd=copy)
    assert ablate_json("report", *AUTO, cwd=copy)["verdicts"] == larger["verdicts"]
    scores = fineweb_ablate.load(copy / "workdir").scores
    assert scores.groupby("variant")["seed"].nunique().to_dict() == seed_counts(larger)


@pytest.mark.parametrize(("budget", "message"), [([], "needs budget=N"), (["budget=5"], "which has 12 runs")])
def test_a_budget_that_does_not_cover_the_first_round_is_refused_before_any_work(copy, budget, message):
    runs_before = set((copy / "workdir/store/train").iterdir())
    assert message in ablate("run", *AUTO, *budget, cwd=copy, status=2).stderr
    assert set((copy / "workdir/store/train").iterdir()) == runs_before


def test_the_plan_says_what_later_rounds_can_cost(copy):
    plan = ablate_json("plan", *AUTO, "budget=30", cwd=copy)
    assert any(f"at most {30 - plan['runs']} more runs" in line for line in plan["unknown"])


def test_a_seed_narrows_to_the_variants_that_have_it():
    experiment = compose("experiment=demo", "experiment.baseline_seeds=[2,7]", "seed=1")
    assert (experiment.chosen_seeds("raw"), experiment.chosen_seeds("base")) == ((), (1,))
    assert experiment.seeds_of("raw") == (2, 7)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["experiment.baseline_seeds=[1,1]"], "baseline_seeds must differ"),
        (["experiment.seeds=auto", "experiment.baseline_seeds=[1,2]"], "takes no baseline_seeds"),
        (["experiment.seeds=auto", "experiment.design=factorial"], "chooses its own seeds"),
        (["experiment.runs=20"], "runs is for design=factorial"),
    ],
)
def test_designs_that_contradict_each_other_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        compose("experiment=demo", *overrides)
