from random import Random

import numpy as np
import pytest
from support import write_documents, write_kept

from data_pipeline.minhash import mark_duplicates, signature
from data_pipeline.operations import OPERATIONS, apply
from data_pipeline.tables import read_column


def words(random, count):
    return ["".join(random.choices("abcdefghij", k=8)) for _ in range(count)]


def text(seed):
    return " ".join(words(Random(seed), 60))


def survivors(folder, shards, per_snapshot=True, dropped=()):
    """`shards` holds lists of (id, snapshot, text). Returns each survivor's cluster size."""
    paths = {kind: [folder / f"{kind}{n}" for n in range(len(shards))] for kind in ("docs", "bands", "mask", "out")}
    for rows, documents, bands, mask, _ in zip(shards, *paths.values(), strict=True):
        ids, dumps, texts = zip(*rows, strict=True)
        write_documents(documents, texts, ids, dumps)
        apply("minhash", OPERATIONS["minhash"], {}, documents, documents, bands)
        write_kept(mask, [id_ not in dropped for id_ in ids])
    mark_duplicates(paths["docs"], paths["bands"], paths["mask"], per_snapshot, paths["out"])
    return {
        id_: size
        for rows, out in zip(shards, paths["out"], strict=True)
        for (id_, *_), duplicate, size in zip(
            rows, read_column(out, "duplicate"), read_column(out, "cluster_size"), strict=True
        )
        if not duplicate and id_ not in dropped
    }


def test_distinct_documents_stay_and_planted_copies_go_however_they_are_sharded(tmp_path):
    rows = [(f"original{n}", "", text(n)) for n in range(1000)]
    rows += [(f"copy{n}", "", text(n).upper() + "!") for n in range(50)]
    kept = survivors(tmp_path, [rows])
    assert sorted(kept.values()) == [1] * 950 + [2] * 50
    Random(0).shuffle(rows)
    assert survivors(tmp_path, [rows[:10], rows[10:700], rows[700:]]) == kept


def test_snapshots_are_separate_unless_the_scope_is_global_and_then_the_newest_wins(tmp_path):
    rows = [(str(year), f"CC-MAIN-{year}-10", text(0)) for year in (2019, 2024, 2013)]
    assert survivors(tmp_path, [rows]) == {"2019": 1, "2024": 1, "2013": 1}
    assert survivors(tmp_path, [rows], per_snapshot=False) == {"2024": 3}


@pytest.mark.parametrize(("dropped", "kept"), ["ab", "ba"])
def test_a_dropped_document_does_not_take_its_copy_with_it(tmp_path, dropped, kept):
    assert survivors(tmp_path, [[("a", "", text(0)), ("b", "", text(0))]], dropped=[dropped]) == {kept: 1}


def test_documents_shorter_than_a_shingle_match_nothing(tmp_path):
    assert survivors(tmp_path, [[("a", "", "Yes"), ("b", "", "No")]]) == {"a": 1, "b": 1}


@pytest.mark.parametrize("similarity", [0.5, 0.7, 0.8])
def test_pairs_match_at_the_rate_of_14_bands_of_8(similarity):
    random, pairs, shared_shingles, matches = Random(0), 500, round(200 * similarity), 0
    for _ in range(pairs):
        common = words(random, shared_shingles + 4)
        texts = (" ".join(common + words(random, (200 - shared_shingles) // 2)) for _ in range(2))
        left, right = (np.frombuffer(signature(one).bands, np.uint64) for one in texts)
        matches += (left == right).any()
    rate = 1 - (1 - similarity**8) ** 14
    assert matches / pairs == pytest.approx(rate, abs=3.5 * (rate * (1 - rate) / pairs) ** 0.5)
