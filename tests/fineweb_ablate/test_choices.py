"""eval.choices: scoring only the right answers."""

import pytest
from support import RUN, ablate_json, stages

import fineweb_ablate


@pytest.mark.slow
def test_fewer_choices_give_the_same_gains_and_accuracy_only_where_it_was_scored(finished, copy):
    whole = finished[1]
    last = ablate_json("run", *RUN, "eval.choices=last", cwd=copy)
    assert stages(last["computed"]) == {"eval"}
    assert not any(label.endswith(("step 20", "held_out")) for label in last["computed"])
    assert last["scores"]["raw"]["last_aggregate"] == whole["scores"]["raw"]["last_aggregate"]
    scores = fineweb_ablate.load(copy / "workdir").scores
    assert set(scores[scores.metric.isin(["aggregate", "acc", "acc_norm"])].step) == {20}
    assert scores.value.notna().all()

    right = ablate_json("run", *RUN, "eval.choices=right", cwd=copy)
    assert right["computed"]
    assert all(label.endswith("step 20") for label in right["computed"])
    assert not {"aggregate", "last_aggregate"} & right["scores"]["raw"].keys()
    for output in (last, right):
        for variant, verdict in whole["verdicts"].items():
            assert output["verdicts"][variant]["delta"] == pytest.approx(verdict["delta"], abs=1e-5)
