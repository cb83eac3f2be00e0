"""`export streams=true`, and whole variants as token files."""

import hashlib
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FILTERED, MICRO, RUN, ablate, ablate_json, jsonl, stages, write_files
from token_files import documents_in, read_manifest, sequences_of_run
from tokenizers import Tokenizer, models, pre_tokenizers

import fineweb_ablate
from fineweb_ablate.commands.export.formats import FORMATS
from fineweb_ablate.commands.export.streams import run_names
from fineweb_ablate.experiment.outside import spelled_as
from fineweb_ablate.experiment.runs import BASE, Run
from fineweb_ablate.results.catalog_files import read_latest
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import read_records
from training.batches import Batches

STREAMS = ["export", "streams=true"]
SMALL = ["-cd", "conf", "source=jsonl", "source.path=crawl.jsonl", *MICRO, "executor.workers=1", "anneal=false"]
SMALL += ["eval.held_out=null", "experiment.metric=bits_per_byte"]
# Each document is one word many times, so its tokens tell where they are from.
WORDS = [f"w{number}" for number in range(40)]
CONF = {
    "plugins.py": "def number(id):\n    return int(id.removeprefix('doc'))\n\ndef rest(id):\n    return number(id) % 4",
    "conf/variant/low.yaml": "steps: [low]\nrules: {low: {signal: 'plugins.py:number', below: 20}}",
    "conf/variant/high.yaml": "steps: [high]\nrules: {high: {signal: 'plugins.py:number', min: 20}}",
    "conf/variant/blend.yaml": "mix: {low: 0.75, high: 0.25}",
    "conf/experiment/design.yaml": """\
baseline: raw
design: factorial
variants:
  raw:
  late: {steps: [late], rules: {late: {signal: 'plugins.py:number', min: 10}}}
  odd: {steps: [odd], rules: {odd: {signal: 'plugins.py:rest', min: 1}}}
""",
}
# These ids need four bytes.
FIRST_WORD_ID = 70_000
END_OF_TEXT = FIRST_WORD_ID + len(WORDS)
WIDE = [*SMALL, "scale.tokenizer=words", f"scale.model.vocab_size={END_OF_TEXT + 1}"]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A folder with the documents of WORDS, and a tokenizer for them. Tests share its store."""
    folder = tmp_path_factory.mktemp("small")
    config = '{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>"}'
    crawl = jsonl(" ".join([word] * 63) for word in WORDS)
    write_files(folder, CONF | {"crawl.jsonl": crawl, "words/tokenizer_config.json": config})
    ids = {"<unknown>": 0} | {word: id_ for id_, word in enumerate([*WORDS, "<end>"], FIRST_WORD_ID)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "words/tokenizer.json"))
    return folder


def export_streams(folder, out, *overrides):
    output = ablate_json(*STREAMS, *overrides, f"out={out}", cwd=folder)
    return read_manifest(out), output


def inputs_of(out, manifest, run):
    """The number of the document behind each of the run's input tokens, but for the ends of texts."""
    ids = np.array(sequences_of_run(out, manifest, run))[:, :-1]
    return ids[ids != END_OF_TEXT] - FIRST_WORD_ID


def check_equals_training(out, manifest, store):
    """The export has the batches of each run that the store's latest experiment has trained, in their order."""
    trained = read_latest(store, read_records(store.folder)[0].id)
    all_entries = filter(None, [trained.base_run, *trained.runs])
    for run, entries in zip(filter(None, [manifest["base_run"], *manifest["runs"]]), all_entries, strict=True):
        steps, batch_size = run["training"]["steps"], run["training"]["batch_size"]
        assert steps == len(store.file(entries.train, "log.jsonl").read_text().splitlines())
        assert run["stream_sha256"] == entries.fingerprint
        batches = Batches(store.file(entries.stream, "tokens.bin"), "<u2", 32, batch_size, steps)
        trained_on = [row for step in range(1, steps + 1) for row in batches.at(step).tolist()]
        assert sequences_of_run(out, manifest, run) == trained_on
        if manifest["order"] == "stream":
            assert hashlib.sha256((out / run["files"][0]).read_bytes()).hexdigest() == entries.fingerprint


def test_every_format_has_just_what_our_own_runs_were_trained_on(copy):
    before = ablate_json("report", *RUN, cwd=copy)
    out = copy / "out"
    for name, known in FORMATS.items():
        manifest, output = export_streams(copy, out, *RUN, f"format={name}")
        assert not output["computed"]
        check_equals_training(out, manifest, Store(copy / "workdir/store"))
        # Nothing is left of the format before.
        parts = {file.name for file in out.glob("*/part-*")}
        assert parts == {f"part-00000{suffix}" for suffix in known.suffixes}

    by_name = {run["name"]: run for run in manifest["runs"]}
    assert by_name["raw-seed-1"]["stream_sha256"] != by_name["raw-seed-2"]["stream_sha256"]
    assert by_name["same-seed-2"]["same_as"] == "raw-seed-2" and not (out / "same-seed-2").exists()
    assert output["tokens"] == 4 * 20 * 8 * 32
    tokenizer = Tokenizer.from_file(str(out / "tokenizer/tokenizer.json"))
    assert tokenizer.token_to_id("<|endoftext|>") == manifest["tokenizer"]["end_of_text"] == 511
    assert any("only GPT-2's first 512 tokens" in note for note in output["notes"])
    assert "<i>" not in (out / "README.md").read_text().replace("\\<", "")
    assert ablate_json("report", *RUN, cwd=copy)["verdicts"] == before["verdicts"]

    gains = {FILTERED: 1.0, "raw": 0.0, "same": 0.0}
    rows = [run["score_row"] | {"score": 40 + gains[run["variant"]] + run["seed"] / 8} for run in manifest["runs"]]
    pd.DataFrame(rows).to_csv(copy / "scores.csv", index=False)
    verdicts = ablate_json("report", "scores=scores.csv", cwd=copy)["verdicts"]
    assert verdicts[FILTERED]["delta"] == pytest.approx(1.0)

    # A narrowed export replaces the whole one, folders and all.
    narrowed, _ = export_streams(copy, out, *RUN, "format=npy", "variant=raw", "seed=2")
    assert narrowed["runs"] == [by_name["raw-seed-2"]]
    assert {path.name for path in out.iterdir() if path.is_dir()} == {"raw-seed-2", "tokenizer"}


def test_an_annealing_has_its_base_and_training_afterwards_reads_the_exported_tokens(copy):
    annealed = [*RUN, "anneal=true", "anneal.candidate_share=0.5", "experiment.seeds=[3]"]
    manifest, output = export_streams(copy, copy / "out", *annealed, "format=npy")
    assert stages(output["computed"]) == {"stream", "mix"}
    assert stages(ablate_json("train", *annealed, cwd=copy)["computed"]) == {"train"}
    check_equals_training(copy / "out", manifest, Store(copy / "workdir/store"))
    base, decay = manifest["base_run"], manifest["runs"][1]
    assert (base["continues"], decay["continues"]) == (None, base["name"])
    assert (base["tokens"], decay["tokens"]) == (20 * 8 * 32, 5 * 8 * 32)
    assert decay["ingredients"] == [{"recipe": "raw", "tokens": 640}, {"recipe": FILTERED, "tokens": 640}]


def test_a_mixtures_runs_have_its_shares_and_a_large_input_gives_the_same_tokens(small, tmp_path):
    overrides = [*WIDE, "variant=blend", "format=megatron", "experiment.seeds=[1,2]", "scale.train.batch_size=2"]
    manifest, _ = export_streams(small, tmp_path / "out", *overrides)
    assert (manifest["tokenizer"]["dtype"], manifest["base_run"]) == ("uint32", None)
    first, second = manifest["runs"]
    assert first["ingredients"] == [{"recipe": "low", "tokens": 960}, {"recipe": "high", "tokens": 320}]
    for run in manifest["runs"]:
        assert np.mean(inputs_of(tmp_path / "out", manifest, run) < 20) == pytest.approx(0.75, abs=0.02)
    assert set(inputs_of(tmp_path / "out", manifest, first)) != set(inputs_of(tmp_path / "out", manifest, second))

    large, output = export_streams(small, tmp_path / "large", *overrides, "experiment.large_input=true")
    assert any(label.startswith("draw") for label in output["computed"])
    assert large["runs"] == manifest["runs"]
    for run in manifest["runs"]:
        assert (tmp_path / "large" / run["files"][0]).read_bytes() == (tmp_path / "out" / run["files"][0]).read_bytes()


def test_a_factorial_designs_rows_say_what_each_run_reads_and_can_be_judged(small, tmp_path):
    overrides = [*WIDE, "experiment=design", "experiment.runs=8", "format=npy", "scale.train.batch_size=2"]
    manifest, _ = export_streams(small, tmp_path, *overrides)
    rows = pd.DataFrame(run["score_row"] for run in manifest["runs"])
    assert len(rows) == rows["seed"].nunique() == 8
    for run, row in zip(manifest["runs"], rows.itertuples(), strict=True):
        documents = inputs_of(tmp_path, manifest, run)
        assert (documents >= 10).all() == row.with_late and (documents % 4 > 0).all() == row.with_odd
    rows["score"] = 40 + 2 * rows["with_late"] + np.random.default_rng(0).normal(0, 0.01, 8)
    deltas = fineweb_ablate.effects(rows).set_index("variant")["delta"]
    assert deltas.to_dict() == pytest.approx({"late": 2, "odd": 0}, abs=0.05)


def test_a_sweep_of_the_data_is_one_export(small, tmp_path):
    sweep = ["-m", *WIDE, "variant=raw", "seed=4,5", "baseline=low", "scale.train.batch_size=1"]
    manifest, _ = export_streams(small, tmp_path, *sweep)
    assert {run["name"] for run in manifest["runs"]} == {"raw-seed-4", "raw-seed-5", "low-seed-4", "low-seed-5"}
    assert manifest["baseline"] == "low"


@pytest.mark.parametrize("name", ["megatron", "npy"])
def test_a_whole_variant_or_mixture_as_token_files_and_a_seed_that_changes_nothing(small, tmp_path, name):
    def exported(*overrides):
        output = ablate_json("export", *WIDE, f"format={name}", f"out={tmp_path}", *overrides, cwd=small)
        files = sorted(tmp_path.glob(f"*{FORMATS[name].suffixes[0]}"))
        return [document for file in files for document in documents_in(file, "<u4")], output

    documents, output = exported("variant=low", "seed=2")
    assert sorted(documents) == [[FIRST_WORD_ID + number] * 63 + [END_OF_TEXT] for number in range(20)]
    assert documents != sorted(documents)
    assert any("seed=2 changes nothing" in note and "streams=true" in note for note in output["notes"])
    assert f"Token ids take 4 bytes, and {END_OF_TEXT} ends each document." in (tmp_path / "README.md").read_text()

    documents, output = exported("variant=blend")
    is_low = [document[0] - FIRST_WORD_ID < 20 for document in documents]
    assert sum(is_low) == 20 and len(is_low) - 20 in (6, 7)
    assert not any("seed" in note for note in output["notes"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["variant=raw", "format=megatorn"], "Did you mean 'megatron'?"),
        (["variant=raw", "out=null"], "give out=DIR"),
        (["experiment=demo", "experiment.scales=[screen,screen_20m]"], "one scale at a time"),
        (["experiment=demo", "experiment.design=factorial", "seed=1"], "takes no variant= or seed="),
        (["experiment=demo", "streams=false"], "add streams=true"),
    ],
)
def test_what_cannot_be_exported_is_refused_before_any_work(tmp_path, overrides, message):
    assert message in ablate(*STREAMS, "out=out", *overrides, cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.glob("workdir/store/extract/*")) and not (tmp_path / "out").exists()


def test_too_few_tokens_or_a_file_of_the_users_leaves_the_earlier_export_as_it_was(small, tmp_path):
    out = tmp_path / "out"
    command = [*STREAMS, *WIDE, "variant=low", "seed=1", "format=npy", "scale.train.batch_size=1", f"out={out}"]
    ablate(*command, cwd=small)
    manifest = (out / "manifest.json").read_bytes()
    assert "allow_repeats" in ablate(*command, "scale.train.batch_size=8", cwd=small, status=2).stderr
    assert (out / "manifest.json").read_bytes() == manifest

    shutil.copy(out / "low-seed-1/part-00000.npy", out / "low-seed-1/part-00001.npy")
    assert "part-00001.npy exists" in ablate(*command, cwd=small, status=2).stderr
    (out / "low-seed-1/part-00001.npy").unlink()
    (out / "low-seed-2").write_text("mine")
    assert "low-seed-2 exists" in ablate(*command, "seed=2", cwd=small, status=2).stderr
    assert (out / "manifest.json").read_bytes() == manifest
    (out / "manifest.json").write_bytes(manifest + b" ")
    assert "manifest.json exists" in ablate(*command, "streams=false", cwd=small, status=2).stderr


@given(
    st.lists(
        st.sampled_from(["a", "A", "a b", "a_b", "../a", "-", "東京", "京", "a" * 300])
        | st.text("aA1 ./-_$é", max_size=4),
        unique=True,
    )
)
def test_each_run_has_a_folder_of_its_own_with_a_plain_name(variants):
    names = list(run_names([BASE, *(Run(variant, seed) for variant in variants for seed in (1, 2))]).values())
    assert len({name.lower() for name in names}) == 2 * len(variants) + 1
    for name in names:
        assert name.isascii() and name[0].isalnum() and len(name) < 255
        assert all(character.isalnum() or character in "._-" for character in name)


@pytest.mark.parametrize("variant", ["Base words.min=50", "größe", "cafe\u0301 x"])
def test_a_runs_folder_is_taken_for_its_variant(variant):
    (folder,) = run_names([Run(variant, 1)]).values()
    assert spelled_as(folder.removesuffix("-seed-1"), ["raw", variant]) == variant
