"""Commands on a damaged store give what they gave on the sound one, or name the damage."""

import json
import shutil
from threading import Thread

import pytest
from damage import change_a_digit, flip, stored_entry, strip_checksums, zero
from support import FILTERED, LONG_RUN, OWN, RUN, ablate, ablate_json, jsonl, read_export, results, stages, wait_until

import fineweb_ablate
from fineweb_ablate.errors import StageFailed
from fineweb_ablate.store import entries

RAW_1 = [*RUN, "variant=raw", "seed=1"]


def says(output, entry, file):
    return any(f"{entry.name} is damaged: {file} has changed" in note for note in output["notes"])


def weights(run, step=20):
    return run.path / f"step-{step}/model.safetensors"


def delete(*stored_entries):
    for entry in stored_entries:
        shutil.rmtree(entry.path)


def test_no_run_is_trained_on_a_zeroed_stream(finished, copy):
    run = stored_entry(copy, f"train {FILTERED} seed 1")
    stream = stored_entry(copy, f"stream {FILTERED} seed 1")
    expected = weights(run).read_bytes()
    delete(run)
    zero(stream.path / "tokens.bin")
    output = ablate_json("train", *RUN, cwd=copy)
    assert says(output, stream, "tokens.bin")
    assert output["computed"] == [f"stream {FILTERED} seed 1", f"train {FILTERED} seed 1"]
    assert weights(run).read_bytes() == expected


@pytest.mark.slow
def test_nor_is_one_kept_whose_stream_is_zeroed_while_it_trains(copy):
    command = ["train", *LONG_RUN, "scale.runtime.save_minutes=0.005"]
    (expected,) = ablate_json(*command, "workdir=sound", cwd=copy)["runs"]
    store = copy / "damaged/store"

    def damage():
        wait_until(lambda: any(store.glob(".scratch/train-*.progress")))
        zero(next(store.glob("stream/*/tokens.bin")))

    damaging = Thread(target=damage)
    damaging.start()
    output = ablate_json(*command, "workdir=damaged", cwd=copy)
    damaging.join()
    assert "tokens.bin has changed" in output["notes"][0]
    assert output["runs"][0]["final_loss"] == expected["final_loss"]


@pytest.mark.parametrize(
    ("label", "file"),
    [("tokenizer", "tokenizer.json"), ("items piqa", "items.json"), ("held_out corpus", "texts.json")],
)
def test_what_runs_share_is_rebuilt_and_costs_no_run(finished, copy, label, file):
    entry = stored_entry(copy, label)
    flip(entry.path / file)
    output = ablate_json("run", *RUN, cwd=copy)
    assert says(output, entry, file)
    assert (output["computed"], results(output)) == ([label], results(finished[1]))


def test_a_damaged_checkpoint_is_not_scored_and_is_trained_again_only_as_retrain_allows(finished, copy):
    run = stored_entry(copy, "train raw seed 1")
    flip(weights(run))
    delete(stored_entry(copy, "eval raw seed 1 step 20"))
    refusal = ablate("run", *RUN, "retrain=false", cwd=copy, status=2).stderr
    assert f"{run.name} is damaged: step-20/model.safetensors has changed" in refusal
    assert "set retrain=true" in refusal
    assert not stored_entry(copy, "eval raw seed 1 step 20").path.exists()

    output = ablate_json("run", *RUN, cwd=copy)
    assert output["computed"] == ["train raw seed 1", "eval raw seed 1 step 20"]
    assert results(output) == results(finished[1])


def test_scoring_needs_only_its_own_checkpoint(finished, copy):
    run = stored_entry(copy, "train raw seed 1")
    flip(weights(run, 5))
    assert ablate_json("verify", cwd=copy, status=1)["damaged"][0]["entry"] == run.name
    flip(weights(run, 10))
    shutil.rmtree(run.path / "step-15")
    delete(stored_entry(copy, "eval raw seed 1 step 20"))
    output = ablate_json("run", *RUN, "retrain=false", cwd=copy)
    assert (output["computed"], results(output)) == (["eval raw seed 1 step 20"], results(finished[1]))
    assert "step-10/model.safetensors" not in run.known_faults()


@pytest.mark.parametrize(("command", "key"), [("eval", "eval.checkpoint"), ("train", "scale.start_from")])
def test_a_damaged_checkpoint_that_the_user_names_is_refused(copy, command, key):
    run = stored_entry(copy, "train raw seed 1")
    flip(weights(run))
    before = set(copy.glob(f"workdir/store/{command}/*"))
    settings = RUN if command == "eval" else RAW_1
    refusal = ablate(command, *settings, f"{key}={weights(run).parent}", cwd=copy, status=1).stderr
    assert f"{run.name} is damaged: step-20/model.safetensors" in refusal
    assert set(copy.glob(f"workdir/store/{command}/*")) == before


def test_a_damaged_score_reaches_no_verdict_and_is_made_again(finished, copy):
    scores = stored_entry(copy, f"eval {FILTERED} seed 2 step 20")
    change_a_digit(scores.path / "manifest.json", after='"bits_per_byte"')
    report = ablate_json("report", *RUN, cwd=copy)
    assert report["missing"] == [{"variant": FILTERED, "seed": 2, "reason": f"{scores.name} is damaged"}]
    assert says(report, scores, "manifest.json")
    assert [run for run in finished[1]["runs"] if (run["variant"], run["seed"]) != (FILTERED, 2)] == report["runs"]

    process = ablate("run", *RUN, "json=true", cwd=copy)
    assert f"{scores.name} is damaged" in process.stderr
    assert json.loads(process.stdout)["runs"] == finished[1]["runs"]


def test_a_run_with_a_damaged_manifest_has_still_finished_before(copy):
    change_a_digit(stored_entry(copy, "train raw seed 1").path / "manifest.json", after='"final_loss"')
    assert "is damaged.\nTo train them again" in ablate("train", *RUN, "retrain=false", cwd=copy, status=2).stderr


@pytest.mark.parametrize(
    ("label", "file", "rebuilt"),
    [
        (f"eval {FILTERED} seed 2 step 20", "results.jsonl", {"eval"}),
        ("extract a.jsonl", "rows.parquet", {"extract"}),
        ("train raw seed 1", "log.jsonl", set()),
    ],
)
@pytest.mark.slow
def test_a_report_does_without_a_damaged_file_and_run_rebuilds_it(finished, copy, tmp_path, label, file, rebuilt):
    flip(stored_entry(copy, label).path / file)
    second_copy = shutil.copytree(copy, tmp_path / "second")
    report = ablate_json("report", *RUN, cwd=copy)
    assert says(report, stored_entry(copy, label), file)
    assert report["runs"] == finished[1]["runs"]
    assert (report["verdicts"][FILTERED]["item_error"] is None) == (file == "results.jsonl")

    output = ablate_json("run", *RUN, cwd=second_copy)
    assert says(output, stored_entry(copy, label), file)
    assert (stages(output["computed"]), results(output)) == (rebuilt, results(finished[1]))


def test_a_cached_run_hashes_no_stream_token_file_or_checkpoint(copy, monkeypatch):
    hashed = set()
    file_checksum = entries.file_checksum
    monkeypatch.setattr(entries, "file_checksum", lambda path: hashed.add(path.name) or file_checksum(path))
    ablate("status", *RUN, cwd=copy)
    assert not hashed
    assert ablate_json("run", *RUN, cwd=copy)["computed"] == []
    assert "results.jsonl" in hashed
    assert hashed.isdisjoint({"tokens.bin", "model.safetensors"})


def test_documents_from_a_damaged_table_are_refused(copy):
    flip(stored_entry(copy, "extract b.jsonl").path / "rows.parquet")
    with pytest.raises(StageFailed, match=r"rows\.parquet has changed"):
        fineweb_ablate.load(copy / "workdir").documents("raw")


@pytest.mark.parametrize("executor", ["local", pytest.param("ray", marks=pytest.mark.ray)])
def test_damaged_inputs_at_several_depths_are_rebuilt_by_one_command(shards, monkeypatch, executor):
    monkeypatch.setenv("XDG_STATE_HOME", str(shards / "state"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    command = ["data", *OWN, "executor.workers=2"]
    expected = ablate_json(*command, cwd=shards)["variants"]
    store = shards / "workdir/store"
    tables = {file: file.read_bytes() for stage in ("extract", "signals") for file in store.glob(f"{stage}/*/rows.*")}
    for table in tables:
        flip(table)
    shutil.rmtree(store / "select")
    output = ablate_json(*command, f"executor={executor}", cwd=shards, in_own_process=executor == "ray")
    assert output["variants"] == expected
    assert sum("is damaged" in note for note in output["notes"]) == len(tables) == 10
    assert {file: file.read_bytes() for file in tables} == tables


def test_an_export_has_no_damaged_text(shards):
    command = ["export", *OWN, "count_tokens=false"]
    ablate(*command, "out=sound", cwd=shards)
    extract = stored_entry(shards, "extract c.jsonl")
    flip(extract.path / "rows.parquet")
    assert says(ablate_json(*command, "out=again", cwd=shards), extract, "rows.parquet")
    assert read_export(shards / "again").equals(read_export(shards / "sound"))


@pytest.mark.slow
def test_a_damaged_download_is_fetched_again(server, tmp_path):
    server.files["/rows.jsonl"] = jsonl(["a row of some length"]).encode()
    settings = ["variant=raw", "source=jsonl", f"source.path={server.url}/rows.jsonl"]
    settings += ["eval.data=packaged", "eval.tasks=[piqa]"]
    ablate("fetch", *settings, cwd=tmp_path)
    download = stored_entry(tmp_path, "download rows.jsonl")
    content = (download.path / "rows.jsonl").read_bytes()
    flip(download.path / "rows.jsonl", 8 * content.index(b"length"))
    output = ablate_json("export", *settings, "count_tokens=false", "out=out", cwd=tmp_path)
    assert says(output, download, "rows.jsonl")
    assert list(read_export(tmp_path / "out")["text"]) == ["a row of some length"]


def test_verify_names_each_damaged_file_deletes_nothing_and_lets_the_next_command_rebuild(finished, copy):
    store = copy / "workdir/store"
    shutil.rmtree(stored_entry(copy, "train raw seed 2").path / "step-5")
    sound = ablate_json("verify", cwd=copy)
    assert sound["entries"] == len(list(store.glob("*/*/manifest.json")))
    assert (sound["damaged"], sound["checked_in_part"], sound["runs_without_checkpoints"]) == ([], 0, 1)

    # One file of every stage that has any.
    damaged = {}
    for stage in sorted({file.parts[-3] for file in store.glob("*/*/manifest.json")}):
        files = [file for file in sorted(store.glob(f"{stage}/*/*.*")) if file.name != "manifest.json"]
        if file := next((file for file in files if file.stat().st_size), None):
            flip(file)
            damaged[file] = file.read_bytes()
    output = ablate_json("verify", cwd=copy, status=1)
    assert {store / row["entry"] / name for row in output["damaged"] for name in row["files"]} == damaged.keys()
    assert {file: file.read_bytes() for file in damaged} == damaged
    assert ablate_json("status", *RUN, cwd=copy)["state"] == "to do"
    assert results(ablate_json("run", *RUN, cwd=copy)) == results(finished[1])


def test_verify_reads_the_files_beside_the_entries(copy):
    store = copy / "workdir/store"
    files = [next(store.glob(pattern)) for pattern in ("experiments/*.json", "catalogs/*", "evidence/*", "looks.json")]
    for file in files:
        zero(file, 20)
    output = ablate_json("verify", cwd=copy, status=1)
    assert [store / row["file"] for row in output["damaged_files"]] == files
    assert "no store" in ablate("verify", "workdir=elsewhere", cwd=copy, status=2).stderr


def test_entries_without_checksums_are_checked_by_fingerprint_and_runs_on_a_damaged_stream_are_named(finished, copy):
    strip_checksums(copy / "workdir/store")
    sound = ablate_json("verify", cwd=copy)
    assert sound["checked_in_part"] == sound["entries"] > 0

    stream, items, tokenizer = (
        stored_entry(copy, label) for label in (f"stream {FILTERED} seed 1", "items piqa", "tokenizer")
    )
    zero(stream.path / "tokens.bin")
    flip(items.path / "items.json")
    flip(tokenizer.path / "tokenizer.json")
    output = ablate_json("verify", cwd=copy, status=1)
    assert {row["entry"] for row in output["damaged"]} == {stream.name, items.name, tokenizer.name}
    run = stored_entry(copy, f"train {FILTERED} seed 1")
    assert output["suspect_runs"] == {stream.name: [run.name]}

    rebuilt = ablate_json("run", *RUN, cwd=copy)
    assert (stages(rebuilt["computed"]), results(rebuilt)) == ({"stream", "items", "tokenizer"}, results(finished[1]))
    assert any(f"{FILTERED} seed 1 ({run.name})" in note for note in rebuilt["notes"])
