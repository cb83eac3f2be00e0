import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fineweb_ablate import decide
from fineweb_ablate.cli import main
from fineweb_ablate.verdicts.score_file import read_score_file

SCORES = {"base": [42.25, 42.5, 42.7], "c4": [43.3, 43.45, 43.75], "wet": [41.0, 41.4, 41.45]}
ROWS = [(variant, seed, score) for variant, scores in SCORES.items() for seed, score in enumerate(scores, 1)]
CLEAN = "variant,seed,score\n" + "".join(f"{variant},{seed},{score}\n" for variant, seed, score in ROWS)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def report(capfd):
    def run(content, *overrides, status=0):
        Path("my scores.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        assert main(["report", "scores=my scores.csv", "json=true", *overrides]) == status
        printed = capfd.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run


@pytest.mark.parametrize("title", ["eval_xent", "CE", "valLoss"])
def test_a_title_of_a_loss_turns_the_verdicts_round(report, title):
    verdicts = report(CLEAN.replace("score", title), f"score_column={title}")["verdicts"]
    assert {name: row["verdict"] for name, row in verdicts.items()} == {"c4": "drop", "wet": "keep"}


def test_the_command_and_the_function_agree(report):
    output, expected = report(CLEAN), decide(pd.DataFrame(ROWS, columns=["variant", "seed", "score"]), "base")
    assert {name: row["verdict"] for name, row in output["verdicts"].items()} == {"c4": "keep", "wet": "drop"}
    assert [row["low"] for row in output["verdicts"].values()] == list(expected.low)
    pd.testing.assert_frame_equal(decide("my scores.csv", "Base"), expected)
    assert "Better than base" in Path(output["report"]).read_text()


@given(
    separator=st.sampled_from(",;\t"),
    quote=st.sampled_from(["", '"']),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    start=st.sampled_from(["", "\ufeff", "\ufeffResults, 3 May\n\n", "sep=;\n"]),
    case=st.sampled_from([str.lower, str.title, str.upper]),
    unit=st.sampled_from(["", "%"]),
    seed_format=st.sampled_from(["d", ".1f"]),
    spare_columns=st.integers(0, 2),
)
def test_a_file_as_spreadsheets_save_it_reads_the_same(
    tmp_path_factory, separator, quote, line_end, start, case, unit, seed_format, spare_columns
):
    decimal_mark = "," if separator == ";" or quote else "."
    rows = [
        [f"{score}{unit}".replace(".", decimal_mark), case(variant) if seed > 1 else variant, f"{seed:{seed_format}}"]
        for variant, seed, score in ROWS
    ]
    rows = [[case("score "), case("variant"), case(" seed")], *rows[:4], ["", "", ""], *rows[4:], []]
    lines = (separator.join([*(f"{quote}{cell}{quote}" for cell in row), *[""] * spare_columns]) for row in rows)
    path = tmp_path_factory.mktemp("scores") / "scores.csv"
    path.write_text(start + "\n".join(lines), "utf-8", newline=line_end)
    assert list(read_score_file(path)[["variant", "seed", "score"]].itertuples(index=False, name=None)) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("score", "acc"), "name it with score_column=. The others are 'acc'."),
        ("variant,seed\na,1\nb,1", "line 1 has no column score.\n"),
        (CLEAN.replace("variant", "dataset"), "line 1 has no column variant. Its titles are 'dataset, seed, score'."),
        (
            "\ufeffMay, June\r\nVariant;Rep;Score;\r\na;1;4,5;",
            "line 2 has no column seed. Its titles are 'Variant, Rep, Score'.",
        ),
        ("run,score\na-seed-1,4", "no line has the column titles variant and seed. The first is 'run,score'."),
        ("", "no line has the column titles variant and seed."),
        (CLEAN.replace("42.5", "42,5"), "line 3 has a cell with no column title"),
        (CLEAN.replace("42.5", '"42,5"'), "line 3 has the score '42,5', whose comma"),
        ('variant,seed,score\na,1,"1,234"\na,2,987', "line 2 has the score '1,234', whose comma"),
        (CLEAN.replace("42.5", "42.5%"), "Give every score in per cent, or none"),
        (CLEAN.replace("42.5", "4x"), "line 3 has the score '4x'"),
        (CLEAN + "Sum,,380", "line 11 is not a run"),
        (CLEAN + "Total,18,380", "line 11 is not a run"),
        (CLEAN + "c4,1,40", "'c4' with seed 1 appears more than once"),
        (CLEAN.encode("utf-16"), "Save it as CSV UTF-8"),
        ("variant,seed,score\n", "no runs"),
        ('variant,seed,score,notes\na,1,1,"rerun\nb,1,2,', "line 2 has a quote that does not close"),
        ("variant,seed,score,metric\na,1,1,Loss\nb,1,2,Loss", "Name that column val_loss"),
        ("variant,seed,score,Score\na,1,1,2", "the column score twice"),
        (
            "variant,seed,score,Learning rate\na,1,1,3e-4\nb,1,2,1e-3",
            "learning_rate is 3e-4 in a seed 1, and 1e-3 in b",
        ),
        ("variant,seed,score,tokens\na,1,1,28e9\nb,1,2,8e9", "tokens is (28,000,000,000) in a seed 1, and (8,000,"),
        (" " * 10**7 + CLEAN, "the limit is 10,000,000"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_an_unclear_file_is_refused_with_its_cause(report, content, message):
    assert message in report(content, status=2)


def test_failed_and_missing_runs_are_shown(report):
    output = report(CLEAN.replace("43.3", "").replace("wet,3,41.45\n", ""))
    assert [(run["variant"], run["seed"], run["reason"][:6]) for run in output["missing"]] == [
        ("c4", 1, "failed"),
        ("wet", 3, "not in"),
    ]
    assert [(row["seeds"], row["missing_seeds"]) for row in output["verdicts"].values()] == [(2, [1]), (2, [3])]
    assert "failed or are missing (seed 1)" in Path(output["report"]).read_text()
    assert "missing" not in report(CLEAN)["tables"]
    assert not Path(output["tables"]["missing"]["csv"]).exists()


def test_the_baseline_can_be_named_and_a_lower_loss_is_better(report):
    verdicts = report(CLEAN.replace("score", "val_loss"), "baseline=C4")["verdicts"]
    assert [(row["against"], row["verdict"], row["paper_rule"]) for row in verdicts.values()] == [
        ("c4", "keep", "keep")
    ] * 2
    assert "Did you mean 'base'" in report(CLEAN, "baseline=bse", status=2)


def test_the_papers_rule_takes_the_last_checkpoint_and_ours_the_last_three(report):
    rows = "base,1,1000,5\nbase,1,2000,5\nnew,1,2000,4\nnew,1,1000,8"
    verdict = report(f"variant,seed,step,score\n{rows}")["verdicts"]["new"]
    assert (verdict["delta"], verdict["paper_rule"]) == (1, "drop")


@pytest.mark.parametrize(
    ("rows", "tokens"),
    [
        ("2.097;1.5 8.389;1.5 10.49;1.5", [2.097, 8.389, 10.49]),
        ("2,097;1,5 8,389;1,5 10,49;1,5", [2.097, 8.389, 10.49]),
        ("500;1,5 1.000;1,5 2.097.152;1,5", [500, 1000, 2_097_152]),
        ("500;1.5 1,000;1.5 2.8E+10;1.5", [500, 1000, 28e9]),
    ],
)
def test_a_count_has_the_decimal_mark_of_the_scores(rows, tokens):
    Path("a.csv").write_text("variant;seed;tokens;score\n" + "".join(f"a;1;{row}\n" for row in rows.split()))
    assert list(read_score_file(Path("a.csv"))["tokens"]) == tokens


def test_an_early_checkpoint_may_lack_a_score(report):
    rows = "".join(f"{name},1,{step},{step * gain or ''}\n" for name, gain in (("a", 1), ("b", 2)) for step in range(4))
    assert report(f"variant,seed,step,score\n{rows}")["verdicts"]["b"]["delta"] == 2


def test_seeds_added_after_a_look_widen_the_interval(report):
    def look(content, *overrides):
        verdict = report(content, *overrides)["verdicts"]["c4"]
        return verdict["look"], verdict["high"] - verdict["low"]

    two_seeds = "".join(line for line in CLEAN.splitlines(True) if ",3," not in line)
    first, second = look(two_seeds), look(CLEAN)
    assert (first[0], second[0]) == (1, 2)
    assert (look(two_seeds), look(CLEAN)) == (first, second)
    assert look(CLEAN, "workdir=fresh")[1] < second[1]
    assert look(CLEAN, "workdir=fresh", "experiment.earlier_looks=1") == second


def test_looks_from_a_newer_release_are_left_alone(report):
    (file := Path("workdir/store/looks.json")).parent.mkdir(parents=True)
    file.write_text('{"format": 2}')
    assert "Upgrade" in report(CLEAN, status=2)
    assert file.read_text() == '{"format": 2}'


def sheet(**runs):
    rows = [f"{name},{seed},{score}\n" for name, scores in runs.items() for seed, score in scores.items()]
    return "variant,seed,score\n" + "".join(rows)


def test_one_run_is_judged_against_five_with_a_note_and_nothing_missing(report):
    output = report(sheet(base={1: 42.2, 2: 42.5, 3: 42.7, 4: 42.3, 5: 42.35}, new={9: 48.0}))
    row = output["verdicts"]["new"]
    assert (row["verdict"], row["paper_rule"], row["paired"], row["reference_seeds"]) == ("keep", "keep", False, 5)
    assert output["missing"] == row["missing_seeds"] == []
    assert any("assume equal noise in all variants: new (1 against 5)" in note for note in output["notes"])
    assert not any("equal noise" in note for note in report(CLEAN)["notes"])


def test_more_baseline_seeds_are_a_look_only_at_the_verdicts_that_were_open(report):
    def looks(baseline_seeds, **others):
        base = dict(enumerate([42.2, 42.5, 42.7, 42.3, 42.35, 42.45][:baseline_seeds], 1))
        verdicts = report(sheet(base=base, **{"clear": {11: 48.0}, "open": {12: 42.6}} | others))["verdicts"]
        return [row["look"] for row in verdicts.values()]

    assert [looks(4), looks(5), looks(6), looks(4), looks(5)] == [[1, 1], [1, 2], [1, 3], [1, 1], [1, 2]]
    assert looks(6, clear={11: 48.0, 13: 48.2}) == [2, 3]
