import gzip
import json

import pandas as pd
import pytest
from support import ablate, ablate_json, jsonl, read_export, stages, write_files

SOURCE = ["source=jsonl", "source.path=crawl", "executor.workers=2"]
PLUGIN = ["--config-dir", "conf", "variant=plugged", *SOURCE]


@pytest.fixture
def folder(tmp_path, articles):
    """Forty articles, of which five come twice, and ten short pages."""
    short = [f"Short page {letter}. Mail me@site.example" for letter in "abcdefghij"]
    files = {"crawl/a.jsonl": jsonl(articles[:20] + short, "a"), "crawl/b.jsonl": jsonl(articles[15:40], "b")}
    write_files(tmp_path, files)
    return tmp_path


def write_plugin(folder, body, rule="{signal: 'mine.py:measure', min: 100}"):
    recipe = f"steps: [mine]\nrules: {{mine: {rule}}}"
    write_files(folder, {"mine.py": f"def measure(text, url):\n    {body}\n", "conf/variant/plugged.yaml": recipe})


def test_only_what_a_change_reaches_is_computed(folder, articles):
    command = ["data", "variant=fineweb", *SOURCE]
    first = ablate_json(*command, cwd=folder)
    funnel = first["variants"]["fineweb"]
    assert funnel["documents_in"] == 55 == funnel["documents_kept"] + sum(funnel["dropped"].values())
    assert funnel["dropped"]["minhash"] > 0

    (folder / "crawl/a.jsonl").rename(folder / "crawl/z.jsonl")
    again = ablate_json(*command, "executor.workers=1", cwd=folder)
    assert (again["computed"], again["variants"]) == ([], first["variants"])
    assert len(again["reused"]) == len(first["computed"])

    stricter = ablate_json(*command, "rules.words.min=300", cwd=folder)
    assert stages(stricter["computed"]) == {"select", "sort", "match", "dedup", "supply"}
    assert stricter["variants"]["fineweb"]["documents_kept"] < funnel["documents_kept"]

    write_files(folder, {"crawl/b.jsonl": jsonl(articles[15:41], "b")})
    grown = ablate_json(*command, cwd=folder)
    assert grown["variants"]["fineweb"]["documents_in"] == 56
    of_other_files = stages(label for label in grown["computed"] if "b.jsonl" not in label)
    assert of_other_files == {"select", "match", "dedup", "supply"}


def test_export_holds_the_edited_survivors_for_any_worker_count(folder, articles):
    variant = "experiment.variants.clean.steps=[minhash,pii]"
    tables = []
    for workers in (1, 3):
        settings = [f"executor.workers={workers}", f"workdir=work{workers}", "out=out"]
        assert ablate_json("export", variant, *SOURCE, *settings, cwd=folder)["documents"] == 50
        tables.append(read_export(folder / "out"))
    pd.testing.assert_frame_equal(*tables)
    assert set(tables[0].text) == {*articles[:40], *(f"Short page {n}. Mail email@example.com" for n in "abcdefghij")}
    assert tables[0].minhash_cluster_size.value_counts().to_dict() == {1: 45, 2: 5}
    assert (tables[0].url == "https://site.example/" + tables[0].id).all()


def test_deleted_and_cut_intermediate_files_are_rebuilt(folder):
    command = ["export", "experiment.variants.clean.steps=[words,minhash,pii]", *SOURCE]
    ablate(*command, "out=before", cwd=folder)
    for path in list(folder.glob("workdir/store/*/*/*")):
        if path.suffix == ".parquet":
            path.write_bytes(path.read_bytes()[:-1])
        elif path.suffix in (".npy", ".bin"):
            path.unlink()
    assert "Computing it again" in ablate(*command, "out=after", cwd=folder).stderr
    pd.testing.assert_frame_equal(*(read_export(folder / name) for name in ("before", "after")))


def test_export_replaces_nothing_of_the_users(folder):
    assert "neither empty nor" in ablate("export", "variant=raw", *SOURCE, "out=crawl", cwd=folder, status=2).stderr


def test_too_many_bad_rows_stop_the_command_and_another_limit_reads_nothing_again(folder):
    write_files(folder, {"crawl/c.jsonl": '{"text": "fine"}\n' * 8 + "{\n" * 2})
    command = ["data", "variant=raw", *SOURCE]
    assert "c.jsonl: 2 of 10 records" in ablate(*command, "source.max_bad_share=0.19", cwd=folder, status=2).stderr
    output = ablate_json(*command, "source.max_bad_share=0.2", cwd=folder)
    assert "extract" not in stages(output["computed"])
    assert "c.jsonl, line 9" in output["notes"][0]
    assert "line 9" in ablate(*command, cwd=folder, status=2).stderr


def test_a_pool_gives_the_same_funnel(folder):
    command = ["data", "experiment.variants.mine.steps=[words,minhash,pii]", *SOURCE]
    pooled = ablate_json(*command, "experiment.pool=[words]", cwd=folder)
    assert "pool" in stages(pooled["computed"])
    assert pooled["variants"] == ablate_json(*command, cwd=folder)["variants"]


def test_a_multirun_shares_its_work_and_prints_one_object(folder):
    output = ablate_json("data", "variant=raw,minhash", "-m", *SOURCE, cwd=folder)
    assert {name: funnel["documents_kept"] for name, funnel in output["variants"].items()} == {"raw": 55, "minhash": 50}
    assert output["jobs"][0]["variants"] == output["variants"]
    assert {path.name for path in folder.iterdir()} == {"crawl", "workdir"}


def test_a_signal_is_one_function_and_its_code_is_in_the_key(folder):
    write_plugin(folder, "print('noise'); return len(text)")
    assert ablate_json("data", *PLUGIN, cwd=folder)["variants"]["plugged"]["dropped"] == {"mine": 10}
    assert stages(ablate_json("data", *PLUGIN, "rules.mine.max=2000", cwd=folder)["computed"]) == {"select", "supply"}
    write_plugin(folder, "return 100 * ('/a' in url)")
    assert ablate_json("data", *PLUGIN, cwd=folder)["variants"]["plugged"]["dropped"] == {"mine": 25}


def test_a_function_never_sees_a_document_that_an_edit_emptied(folder):
    write_plugin(folder, "return 1 / len(text)", "{signal: 'mine.py:measure', min: 0}")
    write_files(folder, {"crawl/c.jsonl": jsonl(["Menu"]), "conf/variant/edited.yaml": "steps: [c4_lines]"})
    recipe = folder / "conf/variant/plugged.yaml"
    recipe.write_text(f"extends: edited\n{recipe.read_text()}")
    assert ablate_json("data", *PLUGIN, cwd=folder)["variants"]["plugged"]["dropped"] == {"c4_lines": 1, "mine": 0}


def test_an_edit_is_one_function_too(folder):
    write_plugin(folder, "return text[:5] if text.startswith('Short') else ''", "{edit: 'mine.py:measure'}")
    ablate("export", *PLUGIN, "out=out", cwd=folder)
    assert list(read_export(folder / "out").text) == ["Short"] * 10


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("return 1 / 0", 2, "ZeroDivisionError"),
        ("return None", 2, "it returned None, not a number"),
        ("return float('nan')", 2, "it returned nan, not a number"),
        ("return (", 2, "SyntaxError"),
        ("import os; os.kill(os.getpid(), 9)", 1, "A worker died"),
    ],
)
def test_a_failed_task_stops_what_follows_it(folder, body, status, message):
    write_plugin(folder, body)
    assert message in ablate("data", *PLUGIN, cwd=folder, status=status).stderr
    stored = {json.loads(path.read_text())["stage"] for path in folder.rglob("manifest.json")}
    assert stored <= {"extract", "tokenizer", "tokens"}


def test_files_that_look_like_copies_are_read_with_a_note(tmp_path):
    write_files(tmp_path, {"crawl/a.jsonl": jsonl(["One"]), "crawl/a (copy).jsonl": jsonl(["One"])})
    write_files(tmp_path, {"crawl/b.jsonl": jsonl(["Two"]), "crawl/c.jsonl": jsonl(["Three"])})
    (tmp_path / "crawl/b.jsonl.gz").write_bytes(gzip.compress(jsonl(["Two"]).encode()))
    output = ablate_json("data", "variant=raw", *SOURCE, cwd=tmp_path)
    assert output["variants"]["raw"]["documents_in"] == 5
    assert any("repeats their documents: 2, such as a.jsonl beside a (copy).jsonl" in note for note in output["notes"])


@pytest.mark.parametrize(("step", "is_noted"), [("words", False), ("url_dedup", True)])
def test_missing_urls_are_noted_only_if_a_rule_reads_them(tmp_path, step, is_noted):
    write_files(tmp_path, {"pages.jsonl": '{"text": "A page with no address."}'})
    variant = f"experiment.variants.mine={{steps:[{step}]}}"
    notes = ablate_json("data", variant, "source=jsonl", "source.path=pages.jsonl", cwd=tmp_path)["notes"]
    assert any("has no URL" in note for note in notes) == is_noted
