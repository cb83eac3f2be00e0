"""The thresholds that `discover` proposes, on real text with and without a planted defect."""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_jsonl_gz

from data_pipeline.discovery import compare, distance
from data_pipeline.operations import OPERATIONS

MEASURED = [OPERATIONS[name] for name in ("gopher", "line_shape", "line_length", "surface")]
NAMES = [column for operation in MEASURED for column in operation.columns]
DEFECTS = {
    "shouting": str.upper,
    "misdecoded": lambda text: text.replace("e", "Ã©"),
    "stutter": lambda text: "\n".join([text[:200]] * 8),
    "no_full_stops": lambda text: text.replace(".", "").replace("?", "").replace("!", ""),
}
SAMPLES = st.lists(st.integers(-50, 50), min_size=1).map(np.array)


def measure(texts):
    return np.array([[value for operation in MEASURED for value in operation.function(text)] for text in texts], float)


@pytest.fixture(scope="module")
def real_texts(shared):
    texts = [row["text"] for row in read_jsonl_gz(shared / "text/fineweb-2024-10.jsonl.gz")]
    Random(0).shuffle(texts)
    return texts


@pytest.fixture(scope="module")
def real_signals(real_texts):
    return measure(real_texts)


def proposals(good, bad):
    return [statistic for statistic in compare(NAMES, good, bad) if statistic.is_confirmed and not statistic.copy_of]


@given(SAMPLES, SAMPLES)
def test_the_distance_is_free_of_scale(left, right):
    assert distance(left, right) == pytest.approx(distance(-np.exp(left / 5), -np.exp(right / 5)))
    assert distance(left, left) == 0
    assert distance(left, right + 101) == pytest.approx(1)


def test_two_halves_of_one_corpus_give_nothing(real_signals):
    assert len(NAMES) >= 50
    for seed in range(20):
        good, bad = np.split(np.random.default_rng(seed).permutation(real_signals), 2)
        assert proposals(good, bad) == []


@pytest.mark.parametrize("defect", DEFECTS)
def test_a_planted_defect_gives_one_rule_that_removes_it(real_texts, real_signals, defect):
    good = real_signals[:250]
    bad = real_signals[250:].copy()
    is_planted = np.arange(250) < 60
    bad[is_planted] = measure(map(DEFECTS[defect], real_texts[250:310]))
    (proposal,) = proposals(good, bad)
    is_removed = ~proposal.bounds.allow(bad[:, NAMES.index(proposal.signal)])
    assert is_removed[is_planted].mean() > 0.9
    assert is_removed[~is_planted].mean() < 0.05
