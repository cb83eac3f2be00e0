"""Factorial designs, and the verdicts that `effects` gives on them."""

import warnings

import numpy as np
import pandas as pd
import pytest

from fineweb_ablate import UserError, decide, effects
from fineweb_ablate.verdicts.design import information, lay_out, power, runs_needed
from fineweb_ablate.verdicts.effects import judge_effects


def independent(filters):
    return np.zeros((filters, filters), bool)


DESIGN = lay_out(24, independent(4))
NAMES = ["C4", "pii", "short lines", "harmful"]


def sheet(gains=(3, 0, 0, -3), seed=0, design=DESIGN):
    frame = pd.DataFrame(design.astype(int), columns=[f"with_{name}" for name in NAMES])
    return frame.assign(score=40 + design @ gains + np.random.default_rng(seed).normal(size=len(design)))


def verdicts(frame):
    return dict(zip(frame["variant"], frame["verdict"], strict=True))


@pytest.mark.parametrize(("filters", "runs"), [(8, 32), (16, 36)])
def test_designs_are_balanced_and_have_the_power_that_is_promised(filters, runs):
    design = lay_out(runs, independent(filters))
    assert np.abs(design.sum(axis=0) - runs / 2).max() <= 1
    assert power(np.linalg.inv(information(design)).diagonal(), runs).min() >= 0.8
    assert runs_needed(independent(filters)) <= runs


@pytest.mark.parametrize("runs", [9, 13, 22])
def test_any_design_keeps_rivals_apart_and_trains_only_what_it_can(runs):
    rule = np.array([0, 0, 0, 1, 2, 3])
    removed = np.array([1, 2, 3, 4, 5, 1])
    options = {"is_allowed": lambda row: removed @ row <= 8, "effort": 5000}
    design = lay_out(runs, rule[:, None] == rule, **options)
    assert design[:, :3].sum(axis=1).max() == 1 and (design @ removed).max() <= 8
    assert np.linalg.matrix_rank(information(design)) == 6
    assert (design == lay_out(runs, rule[:, None] == rule, **options)).all()


def test_a_design_stays_as_it_is_since_another_would_train_stored_experiments_again():
    assert (lay_out(8, independent(3)) @ [4, 2, 1]).tolist() == [0, 1, 5, 4, 2, 3, 7, 6]


def test_it_gives_decides_frame_with_the_least_squares_interval():
    runs = sheet()
    frame = effects(runs)
    assert verdicts(frame) == {"C4": "keep", "pii": "inconclusive", "short lines": "inconclusive", "harmful": "drop"}
    pair = pd.DataFrame({"variant": list("aabb"), "seed": [1, 2, 1, 2], "score": [1.1, 1.3, 1.6, 1.7]})
    assert list(frame.columns) == list(decide(pair, "a").columns)

    means = runs.groupby("with_C4")["score"].mean()
    _, (squares,), _, _ = np.linalg.lstsq(np.c_[DESIGN, np.ones(24)], runs["score"])
    assert frame["delta"][0] == pytest.approx(means[1] - means[0])
    # The studentised maximum modulus of four on 19 degrees of freedom is 2.74.
    assert frame["high"][0] - frame["delta"][0] == pytest.approx(2.74 * np.sqrt(squares / 19 / 6), rel=0.005)


def test_options_and_losses_work_as_in_decide():
    runs = sheet()
    assert verdicts(effects(runs, min_gain=2))["pii"] == "drop"
    assert verdicts(effects(runs, too_costly="C4"))["C4"] == "too_costly"
    assert (effects(runs, look=2)["high"] > effects(runs)["high"]).all()
    losses = runs.assign(val_loss=80 - runs["score"]).drop(columns="score")
    assert effects(losses)["delta"].tolist() == pytest.approx(effects(runs)["delta"].tolist())


def test_few_experiments_keep_anything_when_nothing_helps():
    random = np.random.default_rng(1)
    design = lay_out(16, independent(8), effort=0)
    names = {"filters": list("abcdefgh"), "labels": [""] * 16}
    results = [judge_effects(design, random.normal(size=16), **names) for _ in range(400)]
    assert np.mean([(result.verdicts["verdict"] == "keep").any() for result in results]) <= 0.05
    assert np.mean([bool(result.warnings) for result in results]) <= 0.07


def test_a_shared_seeds_luck_is_no_effect():
    runs = sheet(gains=(0, 0, 0, 0))
    # Most runs with C4 have the lucky seed.
    runs["seed"] = runs["with_C4"] ^ (np.arange(24) % 6 == 0)
    runs = runs.drop_duplicates([*runs.columns[:4], "seed"])
    runs["score"] += 20 * runs["seed"]
    assert abs(effects(runs)["delta"][0]) < 2


def test_a_spreadsheet_is_read_as_it_was_saved(tmp_path):
    runs = sheet().round(3)
    saved = runs.astype({"with_pii": bool}).rename(columns={"score": "Score "}).to_csv(sep=";", decimal=",")
    (tmp_path / "runs.csv").write_text(f"My ablations\n\n{saved}\n;;;;;\n", "utf-8-sig", newline="\r\n")
    pd.testing.assert_frame_equal(effects(tmp_path / "runs.csv"), effects(runs))


def test_checkpoints_and_pasted_rows_are_not_further_runs():
    runs = sheet()
    logged = pd.concat([runs.assign(step=step, score=runs["score"] + step / 100) for step in (100, 200)])
    assert effects(logged)["low"].tolist() == pytest.approx(effects(runs)["low"].tolist())
    with pytest.warns(UserWarning, match="left out"):
        pd.testing.assert_frame_equal(effects(pd.concat([runs, runs])), effects(runs))


@pytest.mark.parametrize(
    ("change", "warning", "open_filters"),
    [
        (lambda runs: runs.assign(with_pii=runs["with_C4"]), "told apart: C4, pii", ["C4", "pii"]),
        (lambda runs: runs.assign(with_pii=1 - runs["with_C4"]), "told apart: C4, pii", ["C4", "pii"]),
        (lambda runs: runs.assign(with_C4=1), "every run or in none: C4", ["C4"]),
        (lambda runs: runs.head(3), "too few", NAMES),
        (lambda runs: runs.assign(score=1.23456 + 0.1 * runs["with_C4"]), "no noise", NAMES),
    ],
)
def test_what_the_runs_cannot_measure_is_inconclusive(change, warning, open_filters):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frame = effects(change(sheet())).set_index("variant")
    assert any(warning in str(found.message) for found in caught)
    assert frame.index[frame["low"].isna()].tolist() == open_filters
    assert set(frame.loc[open_filters, "verdict"]) == {"inconclusive"}


@pytest.mark.parametrize(
    ("extra", "warning"),
    [(-6 * (DESIGN[:, 0] & DESIGN[:, 1]), "C4 and pii together gain .* less"), (-15 * np.eye(24)[5], "worse than")],
)
def test_lack_of_fit_is_named(extra, warning):
    runs = sheet()
    with pytest.warns(UserWarning, match=warning):
        effects(runs.assign(score=runs["score"] + extra))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda runs: runs.assign(with_pii=2), "'2' for with_pii, which must be 0 or 1"),
        (lambda runs: runs.assign(with_pii=np.nan), "must be 0 or 1"),
        (lambda runs: pd.concat([runs, runs.mean().to_frame().T]), "Remove any totals"),
        (lambda runs: runs.drop(columns="score"), "needs a column"),
        (lambda runs: runs[["score"]], "needs a column"),
        (lambda runs: runs.head(0), "no runs"),
        (lambda runs: runs.assign(with_c4=0), "twice"),
        (lambda runs: runs.assign(score=runs["score"].mask(runs.index == 3)), "missing"),
        (lambda runs: runs.assign(score=runs["score"] / np.where(runs.index == 3, 100, 1)), "per cent"),
        (lambda runs: runs.assign(lr=runs["with_C4"] + 1), "differ in more than their data"),
    ],
)
def test_mistakes_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        effects(change(sheet()))


def test_a_column_that_looks_like_a_misspelt_filter_is_named():
    with pytest.warns(UserWarning, match="not named with_NAME: wiht_C4"):
        effects(sheet().rename(columns={"with_C4": "wiht_C4"}))


def test_options_name_filters_in_any_letter_case():
    judged = effects(sheet(), too_costly="c4", look={"PII": 2}).set_index("variant")
    assert (judged.verdict["C4"], judged.look["pii"]) == ("too_costly", 2)


@pytest.mark.parametrize("min_gain", [float("nan"), "0.1", None])
def test_a_min_gain_that_is_no_number_is_refused(min_gain):
    with pytest.raises(UserError, match="min_gain must be a number"):
        effects(sheet(), min_gain=min_gain)
    with pytest.raises(UserError, match="min_gain must be a number"):
        decide(pd.DataFrame({"variant": ["a", "b"], "seed": 1, "score": [1, 2]}), "a", min_gain=min_gain)
