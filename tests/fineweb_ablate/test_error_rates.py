"""A part of the grid in perf/verdict_rates.py, through the code that makes every interval."""

import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import ablate_json

from fineweb_ablate import decide
from fineweb_ablate.verdicts.interval import critical_value

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "perf" / "verdict_rates.py"))
simulate = SIMULATION["simulate"]
CASES = SIMULATION["cases"]()
SHAPES = list(product((1, 2, 4, 16), (2, 3, 5)))
EXPERIMENTS = 5000


@pytest.mark.parametrize("case", CASES)
def test_few_experiments_keep_a_variant_that_is_no_better(case):
    limit = 0.05 if case.startswith(("Equal noise", "A look")) else 0.08
    assert 0.01 < max(CASES[case](*shape, EXPERIMENTS).mean() for shape in SHAPES) <= limit


@pytest.mark.parametrize(("variants", "seeds"), SHAPES)
def test_intervals_cover_together_at_their_stated_rate(variants, seeds):
    covered = SIMULATION["all_covered"](simulate([1] * (variants + 1), seeds, EXPERIMENTS)).mean()
    assert covered >= 0.95 - 3 * (0.95 * 0.05 / EXPERIMENTS) ** 0.5


@pytest.mark.parametrize("seeds", [3, 5])
def test_a_true_gain_is_kept_more_often_than_under_bonferroni(seeds):
    ours, bonferroni = SIMULATION["power"](1.5, 4, seeds, EXPERIMENTS)
    assert ours > bonferroni > 0.1


def test_decide_gives_the_simulated_intervals_beside_variants_that_change_nothing():
    scores = simulate([5, 1, 1, 1], 3, 10)
    for table, low in zip(scores, SIMULATION["bounds"](scores)[0].T, strict=True):
        rows = [(name, seed, table[name if name < 4 else 0, seed]) for name in range(12) for seed in range(3)]
        verdicts = decide(pd.DataFrame(rows, columns=["variant", "seed", "score"]), 0)
        assert list(verdicts.low) == pytest.approx([*low, *[0] * 8])
        assert set(verdicts.verdict[3:]) == {"no_change"}


@pytest.mark.parametrize(
    ("rate", "comparisons", "degrees_of_freedom", "correlation"),
    [(0.05, 2, 2, 0.5), (0.05, 4, 8, 0.5), (0.01, 3, 3, 0), (0.05, 8, 500, 0.5)],
)
def test_critical_values_agree_with_the_multivariate_t(rate, comparisons, degrees_of_freedom, correlation):
    bound = np.full(comparisons, critical_value(rate, comparisons, degrees_of_freedom, correlation))
    shape = correlation + (1 - correlation) * np.eye(comparisons)
    within = stats.multivariate_t(shape=shape, df=degrees_of_freedom, seed=0).cdf(
        bound, lower_limit=-bound, maxpts=50_000
    )
    assert 1 - within == pytest.approx(rate, rel=0.03)


@pytest.mark.slow
def test_on_real_pages_copies_are_rarely_kept_and_shuffled_words_are_dropped(shared, tmp_path):
    inputs = ["source=warc", f"source.path={shared / 'pages'}", f"eval.data={shared / 'benchmarks'}"]
    output = ablate_json("run", "experiment=controls", *inputs, cwd=tmp_path)
    assert {name for name, row in output["verdicts"].items() if row["verdict"] != "inconclusive"} == {"shuffled"}
    assert output["verdicts"]["shuffled"]["verdict"] == "drop"
    copies = [-run["bits_per_byte"] for run in output["runs"] if run["variant"] != "shuffled"]
    assert max(SIMULATION["redealt"](copies, *shape) for shape in ((1, 2), (1, 3), (2, 5), (4, 3), (6, 2))) <= 0.05
