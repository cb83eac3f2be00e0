"""A command's `out` touches none of its inputs, and each point of a sweep has its own."""

import shutil

import pytest
from support import ablate, ablate_json, jsonl, read_export, write_files

from fineweb_ablate.commands.destinations import Destination, Input, check_destinations
from fineweb_ablate.commands.registry import COMMANDS
from fineweb_ablate.errors import UserError

EXPORT = ["export", "variant=raw", "source=jsonl", "source.path=crawl", "count_tokens=false"]
LABEL = ["classifier", "label", "variant=raw", "source=jsonl", "classifier.teacher=any"]
TRAIN = ["classifier", "train", "classifier.student=fasttext"]
THRESHOLDS = ["thresholds", "variant=raw", "source=jsonl", "source.path=crawl", "language=spa_Latn"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_files(tmp_path, {"crawl/a.jsonl": jsonl(["One.", "Two words.", "Now three words."]), "disk/b.jsonl": ""})
    links = {"shortcut": "crawl", "linked/deep/more": "../../disk", "linked/loop": "..", "ahead/next": "../later"}
    for link, target in links.items():
        (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / link).symlink_to(target)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def refusal(*command, cwd):
    """The message of a command that is refused before it has made a store or anything else."""
    before = sorted(cwd.rglob("*"))
    message = " ".join(ablate(*command, cwd=cwd, status=2).stderr.split())
    assert sorted(cwd.rglob("*")) == before
    return message


def check(out, source):
    destination = Destination(out, not out.endswith(".jsonl"), [Input("source.path", source, "jsonl")])
    check_destinations("export", [destination])


@pytest.mark.parametrize(
    ("source", "out", "relation"),
    [
        ("crawl", "crawl/", "is"),
        ("crawl", "crawl/x/clean", "is inside"),
        (".", "clean", "is inside"),
        ("crawl/a.jsonl", "crawl", "holds"),
        ("~/crawl", "disk/../crawl/clean", "is inside"),
        ("shortcut", "crawl/clean", "is inside"),
        ("crawl", "shortcut/clean", "is inside"),
        ("linked", "disk/clean", "is inside the target of a link in"),
        ("ahead", "later", "is the target of a link in"),
        ("crawl/*.jsonl", "crawl", "is within reach of"),
        ("linked/deep/more/*.jsonl", "disk", "is within reach of"),
        ("crawl/**/*.parquet", "crawl/x/clean", "is within reach of"),
        ("*/part-00003.parquet", "clean", "is within reach of"),
        ("linked/*/*/*/*.parquet", "disk/clean", "is within reach of"),
        ("short*/*.jsonl", "crawl", "is within reach of"),
        ("crawl", "crawl/labels.jsonl", "is inside"),
        ("*.jsonl", "labels.jsonl", "is within reach of"),
        ("s3://lab/in", "s3://lab/in/clean", "is inside"),
        ("s3a://lab/in/", "s3://lab/in", "is"),
        ("s3://lab/in/a.jsonl", "s3://lab", "holds"),
        ("s3://lab/*/*.parquet", "s3://lab/clean", "is within reach of"),
        ("s3://lab/in/x/*.parquet", "s3://lab/in", "is within reach of"),
    ],
)
def test_an_out_that_touches_the_source_is_refused(folder, source, out, relation):
    with pytest.raises(UserError, match=rf"\) {relation} source\.path"):
        check(out, source)


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("crawl", "crawl-clean"),
        ("crawl/a.jsonl", "crawl/clean"),
        ("*.jsonl", "clean"),
        ("crawl/*.jsonl", "crawl/clean"),
        ("crawl/**/*.jsonl", "clean"),
        ("*/a.jsonl", "crawl/labels.jsonl"),
        ("linked", "clean"),
        ("s3://lab/in", "s3://lab/in-clean"),
        ("s3://lab/in", "gs://lab/in"),
        ("s3://lab/in", "/lab/in"),
        ("s3://lab/*.jsonl", "s3://lab/clean"),
        ("https://site.example/a.jsonl?signature=1", "clean"),
    ],
)
def test_a_neighbour_of_the_source_is_allowed(folder, source, out):
    assert check(out, source) is None


def test_brackets_in_the_current_folders_name_are_no_glob(tmp_path, monkeypatch):
    write_files(tmp_path, {"run [1]/crawl/x/a.jsonl": "{}"})
    monkeypatch.chdir(tmp_path / "run [1]")
    for source, out in (("crawl/x/*.jsonl", "crawl"), ("*/*.parquet", "clean")):
        with pytest.raises(UserError, match="is within reach of"):
            check(out, source)


def test_an_export_never_becomes_its_own_source(folder):
    assert "is inside source.path (crawl)" in refusal(*EXPORT, "out=crawl/clean", cwd=folder)
    assert "is inside the workdir's store" in refusal(*EXPORT, "out=workdir/store/clean", cwd=folder)
    assert "holds the workdir's store" in refusal(*EXPORT, "out=new", "workdir=new/work", cwd=folder)
    ablate(*EXPORT, "out=workdir/clean", cwd=folder)
    again = [*EXPORT, "source=parquet", "source.path=workdir/clean", "out=workdir/clean"]
    assert "is source.path (workdir/clean)" in refusal(*again, cwd=folder)
    assert len(read_export(folder / "workdir/clean")) == 3


@pytest.mark.parametrize(
    ("settings", "role"),
    [
        (["eval.held_out=out/test.jsonl"], "eval.held_out"),
        (["scale.tokenizer=out/model"], "scale.tokenizer"),
        (["variant=fineweb_edu", "rules.edu.args.model=out/model"], "a file of the rule edu"),
        (["variant=v", "experiment.variants.v.steps=[r]", "+rules.r={signal: 'out/f.py:f', min: 1}"], "a file of"),
        (
            ["variant=v", "experiment.variants.v.steps=[r]", "+rules.r={decontaminate: [out/test.jsonl]}"],
            "a benchmark's file",
        ),
    ],
)
def test_an_export_holds_no_other_input(folder, settings, role):
    write_files(folder / "out", {".fineweb-ablate.json": '{"format": 1, "written": {}}', "model/config.json": "{}"})
    write_files(folder / "out", {"test.jsonl": jsonl(["A test."]), "f.py": "def f(text): return 1"})
    assert f"holds {role}" in refusal(*EXPORT, *settings, "out=out", cwd=folder)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ([*LABEL, "source.path=."], "(labels.jsonl) is inside source.path"),
        ([*LABEL, "source.path=crawl/a.jsonl", "out=crawl/a.jsonl"], "is source.path"),
        ([*TRAIN, "classifier.labels=crawl/a.jsonl", "out=crawl"], "holds classifier.labels"),
        ([*TRAIN, "classifier.positives=[crawl]", "classifier.negatives=[raw]", "out=crawl/x"], "inside source.path"),
        (
            ["classifier", "train", "classifier.labels=crawl/a.jsonl", "classifier.encoder=disk", "out=disk"],
            "is classifier.encoder",
        ),
        ([*THRESHOLDS, "source.path='crawl/*'", "out=crawl"], "is within reach of source.path"),
        ([*THRESHOLDS, "out=workdir/store"], "is inside the workdir's store"),
    ],
)
def test_other_commands_do_not_change_their_input(folder, command, cause):
    assert cause in refusal(*command, cwd=folder)


def test_thresholds_do_not_replace_those_that_chose_their_corpus(folder, shared):
    (folder / "mine").mkdir()
    shutil.copy(next(shared.rglob("spa_Latn.yml")), folder / "mine")
    command = [*THRESHOLDS, "variant=fineweb2_rules", "language_configs=mine", "out=mine"]
    assert "is language_configs" in refusal(*command, cwd=folder)


@pytest.mark.parametrize(
    "command",
    [
        [*EXPORT, "variant=raw,base", "out=clean"],
        [*EXPORT, "out=clean,clean/more"],
        [*EXPORT, "out=disk/new,linked/deep/more/new"],
        [*LABEL, "source.path=crawl", "classifier.seed=1,2"],
        [*TRAIN, "classifier.labels=crawl/a.jsonl", "classifier.threshold=2,3"],
        [*THRESHOLDS, "tail=0.1,0.2", "out=mine"],
        ["discover", "good=base", "bad=raw", "discover.proposals=1,2"],
        ["select", "baseline=base", "candidates=[c4]", "budget=20,30"],
    ],
)
def test_a_sweep_with_one_out_is_refused_with_advice(folder, command):
    message = refusal(*command, "-m", cwd=folder)
    assert "Several points of this sweep" in message and "out=${only_variant}" in message


@pytest.mark.slow
def test_the_advice_gives_each_point_its_folder(folder):
    sweep = [*EXPORT, "variant=v", "experiment.variants.v.steps=[words]", "rules.words.min=2,3"]
    ablate(*sweep, "out=NAME_${rules.words.min}", "-m", cwd=folder)
    assert [len(read_export(folder / name)) for name in ("NAME_2", "NAME_3")] == [2, 1]
    assert ablate_json(*EXPORT, "out=${only_variant}", "-m", cwd=folder)["out"] == str(folder / "raw")


def test_one_points_out_is_not_anothers_input(folder):
    first = Destination("disk/clean", True, [Input("source.path", "crawl", "jsonl")])
    second = Destination("clean", True, [Input("source.path", "disk", "jsonl")])
    with pytest.raises(UserError, match=r"is inside source\.path \(disk\)"):
        check_destinations("export", [first, second])


def test_every_command_that_takes_out_is_checked():
    for command in COMMANDS.values():
        assert bool(command.destination) == ("out" in [key.name for key in command.keys])
