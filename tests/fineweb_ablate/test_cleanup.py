import json

from support import FILTERED, OWN, RUN, ablate, ablate_json, jsonl, results, write_files


def entries(folder):
    return {file.parent for file in folder.glob("workdir/store/*/*/manifest.json")}


def test_only_what_no_experiment_uses_is_deleted_and_only_when_told(finished, copy):
    assert ablate_json("gc", cwd=copy)["entries"] == 0
    experiment = copy / "conf/experiment/mine.yaml"
    experiment.write_text("".join(line for line in experiment.read_text().splitlines(True) if FILTERED not in line))
    kept = ablate_json("run", *RUN, cwd=copy)
    before = entries(copy)

    dry = ablate_json("gc", cwd=copy)
    assert (dry["unused"]["train"]["entries"], entries(copy)) == (2, before)
    assert ablate_json("gc", "delete=true", cwd=copy)["entries"] == dry["entries"] == len(before - entries(copy))
    again = ablate_json("run", *RUN, cwd=copy)
    assert (again["computed"], results(again)) == ([], results(kept))


def test_another_command_line_is_another_experiment_until_it_is_forgotten(shards):
    ablate("data", *OWN, cwd=shards)
    first = entries(shards)
    ablate("data", *OWN, "rules.mine.max=900", cwd=shards)
    listed = ablate_json("gc", "delete=true", cwd=shards)
    assert (listed["entries"], len(listed["experiments"])) == (0, 2)
    assert "Unknown experiment" in ablate("gc", "forget=absent", "delete=true", cwd=shards, status=2).stderr
    forget = f"forget={listed['experiments'][0]['id']}"
    assert ablate_json("gc", forget, cwd=shards)["entries"] == 6
    ablate("gc", forget, "delete=true", cwd=shards)
    assert entries(shards) == first


def test_a_narrowed_command_lets_go_of_nothing(tmp_path):
    experiment = "baseline: raw\nvariants: {raw: , other: {source: {path: two}}}"
    files = {
        "one/rows.jsonl": jsonl(["a"]),
        "two/rows.jsonl": jsonl(["b"]),
        "conf/experiment/two_sources.yaml": experiment,
    }
    write_files(tmp_path, files)
    command = ["data", "-cd", "conf", "experiment=two_sources", "source=jsonl", "source.path=one"]
    ablate(*command, cwd=tmp_path)
    ablate(*command, "variant=raw", cwd=tmp_path)
    assert ablate_json("gc", cwd=tmp_path)["entries"] == 0


def test_records_that_cannot_be_read_delete_nothing(copy):
    before = entries(copy)
    record = next(copy.glob("workdir/store/experiments/*.json"))
    for content, message in ((json.dumps({"format": 2}), "newer"), ("{", "damaged"), ("{}", "damaged")):
        record.write_text(content)
        assert message in ablate("gc", "delete=true", cwd=copy, status=2).stderr
    record.unlink()
    assert "no record" in ablate("gc", "delete=true", cwd=copy, status=2).stderr
    assert entries(copy) == before
