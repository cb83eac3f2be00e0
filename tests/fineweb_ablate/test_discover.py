import pytest
from support import ablate, ablate_json, jsonl, read_jsonl_gz, write_files


@pytest.mark.slow
def test_two_planted_defects_become_an_experiment_that_removes_them(shared, tmp_path):
    texts = [row["text"] for row in read_jsonl_gz(shared / "text/fineweb-2024-10.jsonl.gz")]
    bad = [*map(str.upper, texts[250:310]), *(text.replace(". ", " | ") for text in texts[310:370]), *texts[370:]]
    write_files(tmp_path, {"good.jsonl": jsonl(texts[:250]), "my ${bad}/a.jsonl": jsonl(bad)})
    command = ["discover", "good=good.jsonl", "bad='my \\${bad}'"]
    output = ablate_json(*command, cwd=tmp_path)
    assert len(output["rules"]) == 2
    distances = [row["distance"] for row in output["statistics"]]
    assert distances == sorted(distances, reverse=True)
    forecasts = {f"found_{row['signal']}": row["forecast"] for row in output["statistics"]}
    first, second = (forecasts[name] for name in output["rules"])
    assert first > max(second, 0.01)
    assert all((row["forecast"] is not None) == row["confirmed"] for row in output["statistics"])
    # The written experiment's own inspection has the same target text, and the whole corpus is the sample.
    best = next(iter(output["rules"]))
    inspected = ablate_json("inspect", "-cd", "conf", "experiment=discovered", f"variant={best}", cwd=tmp_path)
    assert inspected["variants"][best]["forecast"]["target"] == output["forecast"]["target"]
    assert inspected["variants"][best]["rules"][best]["forecast"] == pytest.approx(first, abs=0.005)
    funnels = ablate_json("data", "-cd", "conf", "experiment=discovered", cwd=tmp_path)["variants"]
    assert list(funnels) == ["unfiltered", *output["rules"], "all_found"]
    assert 120 <= funnels["all_found"]["documents_kept"] <= 135

    assert ablate_json(*command, cwd=tmp_path)["computed"] == []
    only_one = ablate_json(*command, "discover.proposals=1", "out=one.yaml", cwd=tmp_path)
    assert list(only_one["rules"]) == [best]
    printed = ablate(*command, cwd=tmp_path).stdout
    assert "never a verdict" in printed and f"{first:+.4f}" in printed

    without = ablate_json(
        *command, "eval=quick", "eval.tasks=[piqa]", "eval.limit=9999", "out=by_distance.yaml", cwd=tmp_path
    )
    assert without["rules"] == output["rules"] and without["forecast"] is None
    assert any("There is no forecast" in note for note in without["notes"])

    file = tmp_path / "conf/experiment/discovered.yaml"
    edited = file.read_text() + "# Mine"
    file.write_text(edited)
    assert "is not as a command left it" in ablate(*command, cwd=tmp_path, status=2).stderr
    assert file.read_text() == edited
