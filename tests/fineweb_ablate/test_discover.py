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
    funnels = ablate_json("data", "-cd", "conf", "experiment=discovered", cwd=tmp_path)["variants"]
    assert list(funnels) == ["unfiltered", *output["rules"], "all_found"]
    assert 120 <= funnels["all_found"]["documents_kept"] <= 135

    assert ablate_json(*command, cwd=tmp_path)["computed"] == []
    file = tmp_path / "conf/experiment/discovered.yaml"
    edited = file.read_text() + "# Mine"
    file.write_text(edited)
    assert "is not as a command left it" in ablate(*command, cwd=tmp_path, status=2).stderr
    assert file.read_text() == edited
