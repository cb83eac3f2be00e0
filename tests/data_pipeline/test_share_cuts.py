import tracemalloc

import numpy as np
import pytest

from data_pipeline.masks import Bounds
from data_pipeline.shares import find_cut, write_ranked
from data_pipeline.spill import RECORDS_AT_ONCE


def ranked_files(folder, values, draws, tokens, files):
    paths = [folder / f"{number}.bin" for number in range(files)]
    for number, path in enumerate(paths):
        part = slice(number, None, files)
        write_ranked(path, values[part], draws[part], tokens[part], weights=np.ones(len(values[part])))
    return paths


@pytest.mark.parametrize("seed", range(40))
def test_a_share_is_the_fewest_documents_from_its_end_that_have_it(tmp_path, seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 80))
    awkward = [np.nan, -np.inf, np.inf, -0.0, 0.0, 1.0, -1.0, 5e-324, np.nextafter(1, 2)]
    values = np.where(random.random(count) < 0.6, random.choice(awkward, count), random.normal(size=count))
    draws, tokens = random.integers(2**64, size=count, dtype=np.uint64), random.integers(1, 500, count)
    side, missing = random.choice(["top", "bottom"]), random.choice(["drop", "keep"])
    share = 1.0 if seed % 10 == 0 else random.uniform(0.01, 1)

    expected = np.isnan(values) & (missing == "keep")
    with_value = np.flatnonzero(~np.isnan(values))
    for row in sorted(with_value, key=lambda row: (values[row], draws[row]), reverse=bool(side == "top")):
        expected[row] = tokens[expected].sum() < share * tokens.sum()

    files = ranked_files(tmp_path, values, draws, tokens, files=1 + seed % 4)
    found = find_cut(files, share, from_top=side == "top", keeps_missing=missing == "keep")
    bounds = Bounds(**{side: share}, missing=missing).at({side: found.cut})
    assert bounds.allow(values, draws).tolist() == expected.tolist()


def test_the_search_takes_no_more_memory_for_more_documents(tmp_path):
    random, count = np.random.default_rng(0), 2 * RECORDS_AT_ONCE
    draws = random.integers(2**64, size=count, dtype=np.uint64)
    files = ranked_files(tmp_path, random.random(count), draws, np.ones(count), files=1)
    peaks = []
    for copies in (1, 4):
        tracemalloc.start()
        found = find_cut(files * copies, 0.2, from_top=True, keeps_missing=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found.cut.value == pytest.approx(0.8, abs=0.01)
    assert peaks[1] < 1.2 * peaks[0]
