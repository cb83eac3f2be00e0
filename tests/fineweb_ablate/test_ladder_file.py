"""A file of scores at several scales, and the statistics of a ladder."""

import math
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ablate, ablate_json

from fineweb_ablate.config.compose import outline
from fineweb_ablate.errors import UserError
from fineweb_ablate.report.words import explain
from fineweb_ablate.results.imported import import_findings
from fineweb_ablate.store.command_line import CommandLine
from fineweb_ablate.verdicts.chance import chance_level
from fineweb_ablate.verdicts.file_scales import size_of
from fineweb_ablate.verdicts.spread import spread_of
from fineweb_ablate.verdicts.transfer import agreement_of
from fineweb_ablate.verdicts.trend import Gain, trend_of
from fineweb_ablate.verdicts.weak_tasks import Accuracies, check_task, tasks_it_rests_on
from fineweb_ablate.verdicts.worth import Point, worth_of

# Each scale's parameters, and the baseline's score there.
SCALES = {"large": (4e8, 48.0), "small": (1e8, 40.0), "medium": (2e8, 44.0)}
GAINS = {
    "base": {"small": 0, "medium": 0, "large": 0},
    "steady": {"small": 2, "medium": 2, "large": 2},
    "fading": {"small": 3, "medium": 1.5, "large": 0},
    "<b>turning</b>": {"small": 1, "medium": -0.5, "large": -2},
    "untried": {"small": 4},
}


def table(seeds=3, gains=GAINS):
    generator = np.random.default_rng(0)
    rows = [
        (variant, scale, parameters, 1e9, seed, score + by_scale[scale] + generator.normal(0, 0.05))
        for scale, (parameters, score) in SCALES.items()
        for variant, by_scale in gains.items()
        for seed in range(seeds)
        if scale in by_scale
    ]
    return pd.DataFrame(rows, columns=["variant", "scale", "parameters", "tokens", "seed", "score"])


def read(file, workdir, *overrides):
    (experiment,) = outline(CommandLine((f"scores={file}", f"workdir={workdir}", *overrides)))
    return import_findings(file, experiment)


@pytest.fixture
def judged(tmp_path):
    def judged(frame, *overrides, **saved_as):
        frame.to_csv(tmp_path / "scores.csv", index=False, **saved_as)
        return read(tmp_path / "scores.csv", tmp_path, *overrides)

    return judged


def test_sizes_without_their_units_are_refused(judged):
    frame = table()
    frame["parameters"] = frame["scale"].map({"small": 150, "medium": 400, "large": 1.7})
    with pytest.raises(UserError, match="with its unit"):
        judged(frame.sort_values("scale", ascending=False))


def test_fractions_at_one_scale_and_per_cent_at_another_are_refused(judged):
    frame = table()
    frame.loc[frame["scale"] == "small", "score"] /= 100
    with pytest.raises(UserError, match="like fractions"):
        judged(frame)


@pytest.mark.parametrize("title", ["nll", "test_error", "cross entropy"])
def test_lower_is_better_in_a_column_that_is_named_for_a_loss(judged, title):
    findings = judged(table().rename(columns={"score": title}), f"score_column='{title}'")
    assert findings.verdicts["steady"]["verdict"] == "drop"


def test_one_report_says_what_scale_does_to_each_gain(tmp_path):
    frame = table()
    frame["piqa"] = 0.5 + 0.01 * (frame["score"] - 44).clip(lower=0) ** 2 + 0.001 * frame["seed"]
    frame.to_csv(tmp_path / "scores.csv", index=False)
    output = ablate_json("report", "scores=scores.csv", cwd=tmp_path)

    assert {name: (row["verdict"], row["scale"], row["trend"]) for name, row in output["verdicts"].items()} == {
        "steady": ("keep", "large", "holds"),
        "fading": ("inconclusive", "large", "fades"),
        "<b>turning</b>": ("drop", "large", "reverses"),
        "untried": ("inconclusive", "small", None),
    }
    means = frame.pivot_table(index="variant", columns="scale", values="score").dropna()
    assert [(pair["small"], pair["large"]) for pair in output["transfer"]] == list(
        combinations(["small", "medium", "large"], 2)
    )
    for pair in output["transfer"]:
        alike = [
            (first[0] > second[0]) == (first[1] > second[1])
            for first, second in combinations(means[[pair["small"], pair["large"]]].to_numpy(), 2)
        ]
        assert pair["agreement"] == pytest.approx(np.mean(alike))
        assert pair["noise_allows"] > 0.85
        assert list(pair["tasks"]) == ["piqa"]
    small, _, large = output["scales"]
    # Twice the compute gains 4, so a gain of 2 is worth the square root of 2.
    for scale, direction in ((small, "upwards"), (large, "downwards")):
        gain = scale["gains"]["steady"]
        assert gain["worth_low"] < math.sqrt(2) < gain["worth_high"] < 1.5
        assert (gain["worth_in"], gain["worth_read"]) == ("compute", direction)
    assert [scale["task_checks"][0]["weakness"] for scale in (small, large)] == ["at chance", None]

    page = Path(output["report"]).read_text()
    assert "<b>turning" not in page
    # Each fits a paper's page, which one table with both would not.
    gains, worth = (
        Path(output["tables"][name]["booktabs.tex"]).read_text() for name in ("ladder_gains", "ladder_worth")
    )
    assert r"variant & scale & finding & gain & interval & seeds \\" in gains
    in_json = small["gains"]["steady"]
    factors = " & ".join(f"{in_json[key]:.2f}" for key in ("worth", "worth_low", "worth_high"))
    assert f"steady & small & {factors} & compute & upwards" in worth and f"{in_json['worth']:.2f}</td>" in page
    assert "Better than base at small. Only runs at large can keep it." in page
    assert "Only the largest, large, could keep a variant" in page


def test_one_seed_gives_agreement_and_a_guess_but_no_verdict(judged):
    findings = judged(table(seeds=1).drop(columns="seed"))
    assert {row["verdict"] for row in findings.verdicts.values()} == {"inconclusive"}
    turning = findings.verdicts["<b>turning</b>"]
    assert (turning["trend"], turning["trend_guess"]) == ("unclear", "reverses")
    assert [pair.overall.noise_allows for pair in findings.ladder.transfer] == [None] * 3


@pytest.mark.parametrize(
    ("change", "saved_as", "names"),
    [
        (lambda frame: frame.drop(columns="scale"), {}, ["100M", "200M", "400M"]),
        (lambda frame: frame.assign(parameters=frame.parameters.map("{:,.0f}".format)), {}, None),
        (lambda frame: frame.assign(parameters=(frame.parameters / 1e9).map("{}B".format)), {}, None),
        (lambda frame: frame.assign(scale=frame.scale.where(frame.seed == 0, frame.scale.str.upper())), {}, None),
        (lambda frame: frame.rename(columns=str.title), {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}, None),
        (
            lambda frame: frame.assign(scale=(frame.parameters / 1e6).map("{:.0f}m".format)).drop(columns="parameters"),
            {},
            ["100m", "200m", "400m"],
        ),
    ],
)
def test_sizes_as_people_write_them(judged, change, saved_as, names):
    rungs = judged(change(table()), **saved_as).ladder.rungs
    assert [rung.name for rung in rungs] == (names or ["small", "medium", "large"])
    assert [rung.parameters for rung in rungs] == [1e8, 2e8, 4e8]


def test_scales_without_sizes_keep_the_files_order_and_say_so(judged):
    findings = judged(table().drop(columns=["parameters", "tokens"]))
    assert findings.ladder.scales == list(SCALES)
    assert any("taken to grow in its order" in note for note in findings.notes)
    assert all(gain.worth is None for gains in findings.ladder.gains.values() for gain in gains)


def test_unlike_runs_at_a_scale_are_refused_unless_they_may_be_left_out(judged):
    frame = table().assign(learning_rate=0.001)
    frame.loc[(frame.variant == "steady") & (frame.scale == "large"), "learning_rate"] = 0.002
    with pytest.raises(UserError, match=r"At the scale large: .* learning_rate .* skip_unlike=true"):
        judged(frame)
    findings = judged(frame, "skip_unlike=true")
    assert (findings.verdicts["steady"]["verdict"], findings.verdicts["steady"]["scale"]) == ("inconclusive", "medium")
    assert any("left out: 3 at large" in note for note in findings.notes)
    # Seed 0 is a seed.
    assert findings.verdicts["fading"]["seeds"] == 3


def test_a_variant_with_a_larger_model_than_the_baselines_is_no_ladder(judged):
    frame = table().query("(variant == 'base' and scale == 'small') or (variant == 'steady' and scale == 'large')")
    with pytest.raises(UserError, match="differ in more than their data: scale"):
        judged(frame)


@pytest.mark.parametrize(("run", "message"), [("", "not a run with a variant and a seed"), ("all", "has no seed")])
def test_a_row_of_means_is_no_run(judged, run, message):
    frame = table().assign(seed=lambda frame: frame.seed + 1, run="a run")
    means = frame.iloc[:1].assign(seed="", run=run, score=48.01)
    with pytest.raises(UserError, match=message):
        judged(pd.concat([frame, means]))


def test_a_column_named_for_a_loss_is_better_when_lower(judged):
    frame = table().assign(score=lambda frame: 100 - frame.score).rename(columns={"score": "Loss C4"})
    assert judged(frame, "score_column=Loss C4").verdicts["steady"]["verdict"] == "keep"
    with pytest.raises(UserError, match="name it with score_column="):
        judged(frame)
    with pytest.raises(UserError, match=r"score_column: .*loss_c4"):
        judged(frame, "score_column=loss_c5")


@pytest.mark.parametrize(("accuracy", "rule"), [(25.0, None), (40.0, "keep")])
def test_at_one_scale_a_mean_of_tasks_at_chance_says_so_and_has_no_papers_rule(judged, accuracy, rule):
    noise = np.random.default_rng(0).normal(0, 0.01, (6, 2))
    tasks = pd.DataFrame(accuracy + np.repeat([[0], [0.3]], 3, axis=0) + noise, columns=["hellaswag", "arc_easy_acc"])
    findings = judged(tasks.assign(variant=np.repeat(["base", "a"], 3), seed=[1, 2, 3] * 2, score=tasks.mean(axis=1)))
    assert (findings.verdicts["a"]["verdict"], findings.verdicts["a"]["paper_rule"]) == ("keep", rule)
    assert ("rests on tasks that are at chance" in explain("a", findings)) == (rule is None)


def test_a_published_table_is_read_as_it_is(shared, tmp_path):
    """It has no seeds, sizes only in its scales' names, and several schedules at each."""
    findings = read(shared / "results" / "open_sci_ref.csv", tmp_path, "score_column=hellaswag", "skip_unlike=true")
    assert findings.ladder.scales == ["0.13B", "0.4B", "1.3B", "1.7B"]
    (pair,) = (pair for pair in findings.ladder.transfer if (pair.small, pair.large) == ("0.13B", "1.7B"))
    assert pair.overall == (pytest.approx(19 / 21), None, 7)
    assert findings.at_each_scale[0].task_checks["commonsense_qa"].weakness == "at chance"


def test_a_size_that_is_no_number_names_its_line(tmp_path):
    table().assign(parameters="many").to_csv(tmp_path / "scores.csv", index=False)
    assert "line 2 has 'many' for parameters" in ablate("report", "scores=scores.csv", cwd=tmp_path, status=2).stderr
    assert [size_of(text) for text in ("1,7B", "1.439.795.200", "0", "nan")] == [1.7e9, 1_439_795_200, None, None]


@pytest.mark.parametrize(
    ("gains", "trend"),
    [
        ([(3, 1), (2, 1)], "holds"),
        ([(-3, 1), (-6, 1)], "holds"),
        ([(6, 1), (2, 1)], "fades"),
        ([(-3, 1), (0.5, 1)], "fades"),
        ([(0, 1), (3, 1), (-2, 1)], "reverses"),
        ([(0, 1), (3, 1)], "emerges"),
        # A wider interval is no smaller gain.
        ([(3, 1), (2, 5)], "unclear"),
        ([(3, 1), (-3, None)], "unclear"),
        ([(3, 1)], None),
    ],
)
def test_trends(gains, trend):
    assert trend_of([Gain(*gain) for gain in gains]) == trend


def test_a_worth_is_read_only_where_the_baseline_clearly_improves_between_near_scales():
    curve = [Point(1, 40), Point(10, 44), Point(100, 46)]
    assert worth_of(5, curve, 0).factor == pytest.approx(10**1.5)
    assert worth_of(-1, curve, 1).factor == pytest.approx(10**-0.25)
    assert worth_of(7, curve, 0) is None
    assert worth_of(1, [Point(1, 40), Point(10, 39)], 0) is None
    assert worth_of(1, [Point(1, 40, error=1), Point(10, 44, error=1)], 0) is None
    assert worth_of(1, [Point(1, 40), Point(50, 44)], 0) is None
    assert worth_of(1, [Point(1, 40), Point(50, 44)], 1).is_read_downwards


@pytest.mark.parametrize("spread", [0, 1, 5])
def test_scales_with_one_true_order_agree_about_as_much_as_noise_allows(spread):
    generator = np.random.default_rng(1)
    agreements = []
    for _ in range(200):
        # What a seed does to all variants changes no order.
        luck = generator.normal(size=(2, 8, 3)) + 10 * generator.normal(size=(2, 1, 3))
        runs = spread * generator.normal(size=(8, 1)) + luck
        agreements.append(agreement_of(*(spread_of(dict(np.ndenumerate(scores))) for scores in runs))[:2])
    measured, allowed = np.mean(agreements, axis=0)
    assert allowed == pytest.approx(measured, abs=0.08)


def test_guessers_seldom_pass_for_better_than_chance():
    generator = np.random.default_rng(2)
    accuracies = [dict(np.ndenumerate(runs)) for runs in generator.binomial(1000, 0.25, (400, 10, 1)) / 1000]
    checks = [check_task("lm_eval:hellaswag", runs, Accuracies(runs, items=1000)) for runs in accuracies]
    assert 0.94 < np.mean([check.weakness == "at chance" for check in checks]) < 1
    assert chance_level("hellaswag_bpb") is None


def test_noisy_tasks_count_against_a_mean_only_if_that_is_noisy_too():
    noisy = {("a", 1): 1.0, ("a", 2): 2.0, ("b", 1): 2.1, ("b", 2): 1.0}
    clear = {("a", 1): 1.0, ("a", 2): 1.1, ("b", 1): 2.1, ("b", 2): 2.0}
    checks = {"x": check_task("x", noisy, None), "y": check_task("y", clear, None)}
    assert tasks_it_rests_on(noisy, {"x": 0.6, "y": 0.4}, checks) == ["x"]
    assert tasks_it_rests_on(noisy, {"x": 0.5, "y": 0.5}, checks) == []
    assert tasks_it_rests_on(clear, {"x": 0.6, "y": 0.4}, checks) == []


@pytest.mark.parametrize(("metric", "weakness"), [("acc", "at chance"), ("perplexity", None)])
def test_only_an_accuracy_is_compared_with_chance(judged, metric, weakness):
    values = {"base": [20.0, 20.1, 20.3], "new": [18.0, 18.2, 18.2]}
    rows = [(name, seed, "hellaswag", metric, value) for name in values for seed, value in enumerate(values[name])]
    findings = judged(pd.DataFrame(rows, columns=["variant", "seed", "task", "metric", "value"]))
    check = findings.task_checks["hellaswag"]
    assert (check.weakness, check.accuracy is None) == (weakness, weakness is None)
    assert findings.verdicts["new"]["paper_rule"] == (None if weakness else "keep")
