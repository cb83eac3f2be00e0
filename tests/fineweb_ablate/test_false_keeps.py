"""Slips in a sheet of scores, in a file and in a frame."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fineweb_ablate import decide
from fineweb_ablate.errors import UserError

BASE = [42.21, 42.52, 42.67]
NEW = [43.3, 43.45, 43.75]
CLEAN = "variant,seed,score\n" + "".join(
    f"{name},{seed},{score}\n" for name, row in (("base", BASE), ("new", NEW)) for seed, score in enumerate(row, 1)
)

pytestmark = pytest.mark.filterwarnings("error:These runs are left out")


def frame(**scores):
    rows = [(name, seed, score) for name, row in scores.items() for seed, score in enumerate(row, 1)]
    return pd.DataFrame(rows, columns=["variant", "seed", "score"])


def judge(scores, **options):
    return decide(scores, "base", **options).set_index("variant")


@pytest.fixture(params=["file", "frame"])
def sheet(request, tmp_path):
    """Gives CSV text as a file, or as the frame that pandas reads from that."""

    def save(text):
        file = tmp_path / "scores.csv"
        file.write_text(text, "utf-8")
        return file if request.param == "file" else pd.read_csv(file)

    return save


@pytest.mark.parametrize("seed", ["mean", "Avg.", "std", "mean of 3", "Mittelwert", "平均", "n=3", "1-3", "2.333"])
def test_a_summary_row_is_no_seed(sheet, seed):
    with pytest.raises(UserError, match=r"Remove any .*means"):
        judge(sheet(f"{CLEAN}base,{seed},42.467\nnew,{seed},43.5\n"))


@pytest.mark.parametrize(("seeds", "summary"), [("abc", "Mean"), (["run1", "run2", "run3"], "moyenne")])
def test_seeds_may_have_names_that_are_no_summary(sheet, seeds, summary):
    text = frame(base=BASE, new=NEW).assign(seed=[*seeds] * 2).to_csv(index=False)
    assert judge(sheet(text)).low["new"] == judge(sheet(CLEAN)).low["new"]
    with pytest.raises(UserError, match=summary):
        judge(sheet(f"{text}base,{summary},42.467"))


@pytest.mark.parametrize(("base", "new"), [(42, 45), (42.2, 42.5), (42.21, 42.24), (0.421, 0.424), (1 / 3, 0.34)])
def test_one_run_pasted_under_three_seeds_counts_once(sheet, base, new):
    with pytest.warns(UserWarning, match="base seed 2 looks like a copy of seed 1"):
        row = judge(sheet(frame(base=[base] * 3, new=[new] * 3).to_csv(index=False))).loc["new"]
    assert (row.verdict, row.seeds, row.missing_seeds) == ("inconclusive", 1, [2, 3])
    assert row.delta == pytest.approx(new - base)


def test_a_pasted_baseline_counts_once_beside_real_runs():
    with pytest.warns(UserWarning, match="base seed 3"):
        row = judge(frame(base=[42.21] * 3, new=NEW)).loc["new"]
    assert (row.paired, row.seeds, row.reference_seeds, row.missing_seeds) == (False, 3, 1, [2, 3])
    assert (row.low, row.high) == pytest.approx(stats.ttest_ind(NEW, [42.21]).confidence_interval())


def test_a_pasted_baseline_lends_no_noise_to_a_single_run():
    with pytest.warns(UserWarning, match="base seed 5"):
        row = judge(frame(base=[42.4] * 5, new=[42.9])).loc["new"]
    assert (row.verdict, row.reference_seeds) == ("inconclusive", 1)


def test_a_pasted_seed_leaves_the_interval_of_the_real_ones():
    with pytest.warns(UserWarning, match="new seed 4 looks like a copy of seed 3"):
        row = judge(frame(base=[42.213, 42.524, 42.671, 42.671], new=[*NEW, NEW[-1]])).loc["new"]
    assert (row.low, row.high) == pytest.approx(stats.ttest_rel(NEW, [42.213, 42.524, 42.671]).confidence_interval())


def test_pasted_checkpoints_count_once():
    runs = frame(base=[42.2] * 3, new=NEW).round(1)
    with pytest.warns(UserWarning, match="base seed 2"):
        verdicts = judge(pd.concat(runs.assign(step=step, score=runs.score + step) for step in (1, 2, 3)))
    assert verdicts.reference_seeds["new"] == 1


@pytest.mark.parametrize(
    ("base", "new"),
    [
        ([42, 42, 42], [45, 46, 45]),
        ([42.2, 42.2, 42.2], [43.0, 43.1, 43.0]),
        ([42.2, 42.5, 42.2], [43.3, 43.5, 43.3]),
    ],
)
def test_coarse_scores_that_tie_are_still_judged(base, new):
    row = judge(frame(base=base, new=new)).loc["new"]
    assert (row.verdict, row.seeds) == ("keep", 3)


def test_pasting_a_baseline_does_not_raise_the_false_positive_rate():
    random = np.random.default_rng(0)
    kept = 0
    with warnings.catch_warnings(action="ignore"):
        for base, *new in random.normal(42, 0.25, (100, 4)).round(2):
            kept += judge(frame(base=[base] * 3, new=new)).verdict["new"] == "keep"
    assert kept <= 5


@pytest.mark.parametrize(
    "scores",
    [
        frame(base=np.divide(BASE, 100), new=NEW),
        frame(base=BASE, new=[0.433, *NEW[1:]]),
        frame(base=[0.0, 0.031, 0.024], new=[2.5, 3.3, 2.9]),
        frame(base=np.divide(BASE, 100), new=NEW, broken=[2.0, 2.1, 2.3]),
    ],
)
def test_fractions_beside_per_cent_are_refused(sheet, scores):
    text = scores.to_csv(index=False)
    with pytest.raises(UserError, match=r"fractions and others like per cent: 0\.\d+ in \w+, and"):
        judge(sheet(text))
    assert judge(sheet(text), allow_differences=["units"]).seeds["new"] == 3


def test_scores_on_both_sides_of_one_are_in_one_unit():
    assert judge(frame(base=[0.95, 0.97, 0.98], new=[1.15, 1.18, 1.17])).verdict["new"] == "keep"


@pytest.mark.parametrize(
    "options",
    [
        {"against": {"new": "Bse"}},
        {"against": {"neww": "base"}},
        {"too_costly": ["neww"]},
        {"too_costly": "neww"},
        {"unchanged": ["neww"]},
        {"look": {"neww": 2}},
    ],
)
def test_a_misspelt_name_is_refused(sheet, options):
    with pytest.raises(ValueError, match=rf"{next(iter(options))}: Unknown variant .* Did you mean '(base|new)'"):
        judge(sheet(CLEAN), **options)


def test_a_variant_is_not_its_own_reference():
    with pytest.raises(UserError, match="with itself"):
        judge(frame(base=BASE, new=NEW), against={"new": "new"})


def test_names_in_options_ignore_letter_case(sheet):
    row = judge(sheet(CLEAN), against={"NEW": "Base"}, too_costly="New", look={"New": 2}).loc["new"]
    assert (row.against, row.verdict, row.look) == ("base", "too_costly", 2)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("score", "bits_per_byte").replace(",4", ",-4"),
        CLEAN.replace("score", "Val loss").replace(",4", ",-4"),
        CLEAN.replace("base,1", "Base,1").replace("base,", "BASE,").replace("Base,", "base,"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("new,1", ",,\n# the second batch,,\nvariant,seed,score\nnew,1"),
        CLEAN.replace("\n", "%\n").replace("score%", "score"),
        CLEAN.replace(",4", ',"4').replace(".", ",").replace("\n", '"\n').replace('score"', "score"),
        CLEAN.replace("\n", ',"1,000"\n').replace('score,"1,000"', "score,step"),
    ],
    ids=["bits", "loss", "case", "spaces", "joined", "per cent", "decimal commas", "thousands"],
)
def test_a_frame_reads_as_its_file_does(sheet, text):
    pd.testing.assert_frame_equal(judge(sheet(text)), judge(frame(base=BASE, new=NEW)))


def test_a_frame_may_have_its_runs_as_the_index_and_names_that_differ_in_case():
    scores = frame(base=BASE, a=NEW, A=[41.0, 41.4, 41.45])
    assert judge(scores.set_index(["variant", "seed"])).verdict.to_dict() == {"a": "keep", "A": "drop"}


def test_a_loss_is_not_taken_for_a_score_unless_it_is_negated(sheet):
    losses = frame(base=BASE, new=NEW).assign(metric="loss")
    with pytest.raises(UserError, match="Name that column val_loss"):
        judge(sheet(losses.to_csv(index=False)))
    assert judge(sheet(losses.assign(score=-losses.score).to_csv(index=False))).verdict["new"] == "drop"
