import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import SHADOWING_FILES, write_files

from fineweb_ablate import decide
from fineweb_ablate import verdicts as verdicts_package
from fineweb_ablate.errors import UserError
from fineweb_ablate.verdicts.decide import judge_runs

BASE = [40.0, 41.0, 42.5]
BETTER = [41.0, 42.1, 43.4]
FIVE = [42.2, 42.5, 42.7, 42.3, 42.3]
GAINS = {900: 1, 1000: 3, 10: 50, 800: 2}


def frame(**scores):
    """Each variant has a list of scores, with seeds from 0, or a score for each seed."""
    by_seed = {name: values if isinstance(values, dict) else dict(enumerate(values)) for name, values in scores.items()}
    rows = [(variant, seed, score) for variant, values in by_seed.items() for seed, score in values.items()]
    return pd.DataFrame(rows, columns=["variant", "seed", "score"])


def by_run(scores):
    return scores.set_index(["variant", "seed"]).score.to_dict()


def judge(scores, **options):
    return decide(scores, "base", **options).set_index("variant")


def test_one_variant_gets_the_paired_t_interval():
    row = judge(frame(base=BASE, new=BETTER)).loc["new"]
    assert (row.low, row.high) == pytest.approx(stats.ttest_rel(BETTER, BASE).confidence_interval())
    assert row.delta == pytest.approx(1)


def test_several_variants_share_the_error_rate_and_each_takes_the_larger_variance():
    scores = {"base": [*BASE, 40.0], "quiet": [*BETTER, 41.0], "noisy": [42.0, 40.0, 43.0, 41.0]}
    table = np.array(list(scores.values()))
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    variances = {"quiet": 2 * (residuals**2).sum() / 6, "noisy": np.var(table[2] - table[0], ddof=1)}
    verdicts = judge(frame(**scores))
    for name, variance in variances.items():
        # 2.86 is in Dunnett's table, for two comparisons and six degrees of freedom.
        assert verdicts.high[name] - verdicts.delta[name] == pytest.approx(2.86 * (variance / 4) ** 0.5, rel=2e-3)


@pytest.mark.parametrize(
    ("scores", "options", "verdict"),
    [
        (BETTER, {}, "keep"),
        (BETTER, {"too_costly": ["new"]}, "too_costly"),
        (BETTER, {"min_gain": 2, "too_costly": ["new"]}, "drop"),
        ([39.0, 40.1, 41.4], {}, "drop"),
        ([40.5, 40.8, 42.9], {}, "inconclusive"),
        ([99.0], {}, "keep"),
        ([43.0], {}, "inconclusive"),
        (BASE, {}, "no_change"),
        (BETTER, {"look": 1000}, "inconclusive"),
    ],
)
def test_each_verdict(scores, options, verdict):
    assert judge(frame(base=BASE, new=scores), **options).verdict["new"] == verdict


def test_an_unchanged_variant_does_not_move_the_others_intervals():
    with_copy, without = judge(frame(base=BASE, new=BETTER, copy=BASE)), judge(frame(base=BASE, new=BETTER))
    assert with_copy.low["new"] == pytest.approx(without.low["new"])


def test_against_names_another_reference():
    verdicts = judge(frame(base=BASE, new=BETTER, stacked=[40.5, 41.5, 43.0]), against={"stacked": "new"})
    assert verdicts.delta["stacked"] == pytest.approx(-0.5)


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_row_order_and_a_shift_of_one_seed_change_nothing(seed, seeds):
    random = np.random.default_rng(seed)
    scores = frame(**{name: random.normal(size=seeds) for name in ("base", "a", "b")})
    changed = scores.assign(score=scores.score + 7 * (scores.seed == 1)).sample(frac=1, random_state=seed)
    columns = ["verdict", "delta", "low", "high"]
    pd.testing.assert_frame_equal(judge(changed).sort_index()[columns], judge(scores)[columns])


@pytest.mark.slow
def test_pure_noise_is_rarely_kept():
    random = np.random.default_rng(0)
    experiments = (frame(**{name: random.normal(size=3) for name in ("base", "a", "b", "c")}) for _ in range(300))
    assert sum((judge(scores).verdict == "keep").any() for scores in experiments) <= 0.05 * 300


def test_a_later_look_halves_the_error_rate():
    row = judge(frame(base=BASE, new=BETTER), look=3).loc["new"]
    assert (row.low, row.high) == pytest.approx(stats.ttest_rel(BETTER, BASE).confidence_interval(1 - 0.05 / 4))


def test_gains_that_tie_through_rounding_still_have_an_interval():
    row = judge(frame(base=[42.2, 42.5], new=[42.3, 42.6])).loc["new"]
    assert (row.verdict, row.paper_rule) == ("inconclusive", "keep")
    assert row.high - row.delta == pytest.approx(stats.t.ppf(0.975, 1) * 0.1 / 12**0.5)


def test_seeds_that_change_nothing_are_no_evidence():
    scores = frame(base=[0.4213377] * 3, new=[0.4213502] * 3)
    with pytest.warns(UserWarning, match="copy of seed 0"):
        of_a_sheet = judge(scores).loc["new"]
    of_stored_runs = judge_runs(by_run(scores), "base", against={}).iloc[0]
    for row in (of_a_sheet, of_stored_runs):
        assert row.verdict == "inconclusive" and np.isnan(row.low)


def test_a_stored_variant_with_no_run_yet_is_inconclusive():
    scores = by_run(frame(base=BASE, new=BETTER))
    verdicts = judge_runs(scores, "base", against={"other": "base"}, look=1000)
    assert verdicts[["variant", "verdict", "seeds"]].to_numpy().tolist() == [
        ["new", "inconclusive", 3],
        ["other", "inconclusive", 0],
    ]


def test_a_seed_is_missing_only_if_the_other_variants_suggest_that_it_was_planned():
    assert judge(frame(base=BASE, new=BETTER[:2], other=BETTER)).missing_seeds.to_dict() == {"new": [2], "other": []}
    assert judge(frame(base=FIVE, new=BETTER, other=[41.0, 42.0, 44.0])).missing_seeds.tolist() == [[], []]
    assert judge(frame(base=FIVE, new=[48.0], other=FIVE[::-1])).missing_seeds.tolist() == [[], []]


@pytest.mark.parametrize("seed", [0, 77])
def test_one_run_borrows_the_noise_of_the_baseline(seed):
    row = judge(frame(base=FIVE, new={seed: 48.0})).loc["new"]
    assert (row.verdict, row.paired, row.seeds, row.reference_seeds, row.missing_seeds) == ("keep", False, 1, 5, [])
    assert (row.low, row.high) == pytest.approx(stats.ttest_ind([48.0], FIVE).confidence_interval())


def test_other_seed_numbers_get_the_two_sample_t_interval():
    new = [45.0, 46.1, 47.4]
    row = judge(frame(base=BASE, new=dict(enumerate(new, 10)))).loc["new"]
    assert (row.verdict, row.paired, row.paper_rule, row.missing_seeds) == ("keep", False, "keep", [])
    assert (row.low, row.high) == pytest.approx(stats.ttest_ind(new, BASE).confidence_interval())


def test_a_noisy_variant_with_other_seeds_gets_at_least_welchs_one_sided_margin():
    base, new = [*FIVE[:4], 42.41, 42.62, 42.33], [41.0, 44.1, 47.4]
    row = judge(frame(base=base, new=dict(enumerate(new, 10)))).loc["new"]
    welch = stats.ttest_ind(new, base, equal_var=False).confidence_interval(0.9)
    assert (row.low, row.high) == pytest.approx(welch)


def test_seeds_that_do_not_correlate_give_the_difference_of_all_runs_means():
    new = [43.6, 43.3, 43.1]
    assert judge(frame(base=FIVE, new=new)).delta["new"] == pytest.approx(np.mean(new) - np.mean(FIVE))


def test_seeds_that_correlate_keep_the_benefit_of_pairing_beside_a_longer_baseline():
    row = judge(frame(base=[40.0, 41.0, 42.5, 47.0, 45.0], new=[40.31, 41.29, 42.8])).loc["new"]
    assert (row.verdict, row.paired, row.reference_seeds) == ("keep", False, 5)
    assert row.delta == pytest.approx(0.3, abs=0.01)


def test_two_single_runs_borrow_noise_only_if_some_variant_has_several():
    assert np.isnan(judge(frame(base=[42.0], new=[48.0])).low["new"])
    row = judge(frame(base=FIVE, a=[42.3], b=[48.0]), against={"b": "a"}).loc["b"]
    assert (row.verdict, row.paired) == ("keep", False)


def test_the_baselines_runs_under_other_seed_numbers_are_no_change_and_no_evidence():
    with_copy = judge(frame(base=BASE, new=BETTER, copy=dict(enumerate(BASE, 10))))
    assert with_copy.verdict["copy"] == "no_change"
    assert with_copy.low["new"] == pytest.approx(judge(frame(base=BASE, new=BETTER)).low["new"])


def test_a_paired_design_that_has_lost_a_run_is_judged_on_the_pairs_that_are_left():
    row = judge_runs(by_run(frame(base=BASE, new=BETTER[:2])), "base", against={}, pairs_only=True).iloc[0]
    assert (row.paired, row.seeds, row.reference_seeds) == (True, 2, 2)
    assert (row.low, row.high) == pytest.approx(stats.ttest_rel(BETTER[:2], BASE[:2]).confidence_interval())


def test_a_stored_baseline_that_no_seed_moves_lends_no_noise():
    row = judge_runs(by_run(frame(base=[0.4213377] * 5, new=[0.43])), "base", against={}).iloc[0]
    assert row.verdict == "inconclusive" and np.isnan(row.low)


def test_the_seeds_that_are_advised_for_one_run_would_settle_it():
    needed = judge(frame(base=FIVE, new={9: 42.85})).seeds_needed["new"]
    assert 1 < needed <= len(FIVE)
    added = {seed: 42.85 + 0.1 * (seed - 9 - (needed - 1) / 2) for seed in range(9, 9 + needed)}
    assert judge(frame(base=FIVE, new=added), look=2).verdict["new"] == "keep"


@given(st.integers(0, 10**6))
def test_with_any_seeds_a_true_gain_moves_the_interval_and_swapping_the_sides_mirrors_it(seed):
    random = np.random.default_rng(seed)
    levels = random.normal(size=6) * random.choice([0, 5])
    base, new = (
        {int(seed): levels[seed] + random.normal() for seed in random.choice(6, random.integers(least, 6), False)}
        for least in (2, 1)
    )

    def ends(**scores):
        return judge_runs(by_run(frame(**scores)), "base", against={})[["low", "high"]].to_numpy()[0]

    shifted = {seed: score + 3 for seed, score in new.items()}
    assert ends(base=base, new=shifted) == pytest.approx(ends(base=base, new=new) + 3)
    assert ends(base=new, new=base) == pytest.approx(-ends(base=base, new=new)[::-1])


def test_checkpoints_give_the_mean_of_the_last_three():
    runs = frame(base=BASE, new=BETTER)
    rows = [runs.assign(step=step, score=runs.score + gain * (runs.variant == "new")) for step, gain in GAINS.items()]
    assert judge(pd.concat(rows)).delta["new"] == pytest.approx(1 + 2)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (frame(new=BETTER), "baseline 'base' has no scores"),
        (frame(base=BASE, new=[1.0, np.nan]), "'new' with seed 1 has a missing"),
        (frame(base=BASE, new=["high", "low"]), "row 3 has the score 'high'"),
        (pd.concat([frame(base=BASE)] * 2), "more than once"),
        (frame(base=BASE).rename(columns={"score": "acc"}), r"lacks the columns \['score'\]"),
        (frame(base=BASE, new=BETTER).assign(LR=[1] * 5 + [2]), "lr is 1 in base seed 0, and 2 in new seed 2"),
        (frame(base=BASE, new=BETTER).assign(step=[9] * 5 + [8]), r"step is \(9\) in base seed 0, and \(8\) in new"),
    ],
)
def test_unusable_scores_are_refused(scores, message):
    with pytest.raises(ValueError, match=message) as raised:
        decide(scores, "base")
    assert isinstance(raised.value, UserError)


def test_the_worked_example_is_what_decide_gives():
    text = verdicts_package.__doc__
    rows = {
        name: list(map(float, re.search(rf"^ +{name} (.*)", text, re.M)[1].split())) for name in ("base", "c4", "gain")
    }
    gains = rows.pop("gain")
    row = judge(frame(**rows)).loc["c4"]
    assert gains == pytest.approx(np.subtract(rows["c4"], rows["base"]))
    assert f"the mean {row.delta:.3f}" in text
    assert f"{stats.t.ppf(0.975, 2):.3f} * {np.std(gains, ddof=1):.3f} / sqrt(3) = {row.high - row.delta:.3f}" in text
    assert f"from {row.low:.3f} to {row.high:.3f} lies above zero, and the verdict is {row.verdict}." in text


@pytest.mark.processes
def test_decide_works_beside_the_users_own_eval_and_training(tmp_path):
    write_files(tmp_path, SHADOWING_FILES | {"data_pipeline.py": "raise SystemExit('Wrong module')"})
    frame(base=BASE, new=BETTER).to_csv(tmp_path / "scores.csv")
    script = "from fineweb_ablate import decide; print(decide('scores.csv', 'base').verdict[0])"
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout == "keep\n", process.stderr


def test_equal_means_are_a_tie_by_the_papers_rule_whatever_the_last_bit_says():
    tied = ([42.1, 42.5, 42.7], [42.3, 42.4, 42.6])
    for base, new in (tied, tied[::-1]):
        row = judge(frame(base=base, new=new)).loc["new"]
        assert 0 < abs(row.delta) < 1e-12 and row.paper_rule == "drop"
