import csv
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FILTERED, OWN, RUN, ablate, ablate_json, compose, write_files

from fineweb_ablate.config.compose import compose as compose_all
from fineweb_ablate.errors import UserError
from fineweb_ablate.store.command_line import CommandLine


def sweep(*overrides, **options):
    return compose(*overrides, multirun=True, **options)


def least_words(experiment, variant):
    return next(step.bounds.min for step in experiment.recipes[variant].steps if step.name == "words")


def test_swept_variants_and_seeds_are_one_experiment():
    experiment = sweep("variant=raw,base,pii", "seed=4,7")
    assert (experiment.variants, experiment.chosen_seeds("raw")) == (["raw", "base", "pii"], (4, 7))
    assert (experiment.references, experiment.is_narrowed) == ({"base": "raw", "pii": "raw"}, False)


def test_a_value_names_only_the_variants_that_it_changes():
    experiment = sweep("experiment=demo", "rules.words.min=20,80", "rules.short_lines.max=0.5,0.6")
    bases = ["base words.min=20", "base words.min=80"]
    finewebs = {f"fineweb words.min={words} short_lines.max={share}" for words in (20, 80) for share in (0.5, 0.6)}
    assert set(experiment.variants) == {"raw", "whole_page", *bases, *finewebs}
    assert [least_words(experiment, name) for name in bases] == [20, 80]
    assert set(experiment.references.values()) == {"raw"}


@pytest.mark.parametrize(
    ("chosen", "baseline"),
    [([], "base words.min=20"), (["baseline=base words.min=50"], "base words.min=50"), (["baseline=raw"], "raw")],
)
def test_the_baseline_is_the_first_value_or_the_one_that_is_named(chosen, baseline):
    (composed,), _ = compose_all(CommandLine(("variant=base", "rules.words.min=20,50", *chosen), multirun=True))
    experiment = composed.experiment
    assert experiment.references == {name: baseline for name in experiment.variants if name != baseline}
    assert {name for _, part in composed.points for name in part.chosen_variants} == set(experiment.variants)


def test_a_variant_is_compared_with_its_reference_at_the_same_value():
    references = sweep("experiment=stacking", "rules.words.min=20,80").references
    assert references["with_c4 words.min=80"] == "with_minhash words.min=80"
    assert references["with_c4 words.min=20"] == "with_minhash words.min=20"


def test_a_mixture_follows_its_swept_ingredient():
    variants = "experiment.variants={raw: null, mixed: {mix: {raw: 3, base: 1}}}"
    experiment = sweep(f"+{variants}", "baseline=raw", "rules.words.min=20,80")
    assert experiment.mixtures["mixed words.min=80"] == {"raw": 0.75, "base words.min=80": 0.25}
    assert experiment.variants == ["raw", "mixed words.min=20", "mixed words.min=80"]


def test_runs_that_differ_in_more_than_data_are_separate_experiments():
    composed, _ = compose_all(CommandLine(("variant=raw,base", "scale.train.steps=100,200"), multirun=True))
    experiments = [experiment for experiment, _ in composed]
    assert [(experiment.variants, experiment.config.scale.train.steps) for experiment in experiments] == [
        (["raw", "base"], 100),
        (["raw", "base"], 200),
    ]
    assert len({experiment.sweep_id for experiment in experiments}) == 2


def test_a_file_can_hold_the_sweep(tmp_path):
    text = "# @package _global_\nhydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      variant: raw,base\n"
    write_files(tmp_path, {"experiment/swept.yaml": text + "      rules.words.min: range(10,30,10)\n"})
    variants = compose("experiment=swept", config_dir=tmp_path).variants
    assert variants == ["raw", "base words.min=10", "base words.min=20"]


@pytest.mark.slow
@settings(max_examples=3)
@given(st.lists(st.integers(1, 500), min_size=2, max_size=3, unique=True), st.permutations(["raw", "base"]))
def test_each_point_keeps_the_recipe_that_it_would_have_alone(values, variants):
    experiment = sweep(f"variant={','.join(variants)}", f"rules.words.min={','.join(map(str, values))}")
    assert len(experiment.variants) == 1 + len(values)
    assert [least_words(experiment, f"base words.min={value}") for value in values] == values


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["variant=base", "rules.words.min=20,50", "baseline=base words.min=30"], "Did you mean 'base words.min="),
        (["variant=raw,pii", "rules.words.min=20,50"], "would change nothing"),
        (["variant=base", "rules.words.min=20,many"], "not 'many'"),
        (["variant=base", "rules.words.min=interval(1,2)"], "does not support sweep type"),
    ],
)
def test_a_mistake_in_any_point_stops_the_whole_sweep(overrides, message):
    with pytest.raises(UserError, match=message):
        sweep(*overrides)


@pytest.mark.processes
def test_points_that_run_at_once_share_their_work_and_one_report_compares_them(finished, copy):
    swept = ["-m", *RUN, "rules.top_2gram.max=0.2,0.02", "seed=1,2", "experiment.allow_repeats=true"]
    output = ablate_json("run", *swept, "executor.workers=1", "hydra/launcher=joblib", cwd=copy, in_own_process=True)
    loose, strict = (f"{FILTERED} top_2gram.max={value}" for value in (0.2, 0.02))
    assert output["verdicts"].keys() == {loose, strict, "same"}
    assert output["verdicts"][loose]["delta"] == finished[1]["verdicts"][FILTERED]["delta"]
    assert output["verdicts"][strict]["look"] == 1
    assert all(strict in label for label in output["computed"])
    assert output["computed"].count(f"supply {strict}") == 1
    assert len(list(copy.glob("workdir/store/train/*"))) == 6

    again = ablate_json("report", cwd=copy)
    assert (again["verdicts"], again["report"]) == (output["verdicts"], output["report"])
    with Path(again["tables"]["sweep"]["csv"]).open() as file:
        scores = {row["top_2gram.max"]: float(row["bits per byte"]) for row in csv.DictReader(file)}
    assert scores == {"0.2": again["scores"][loose]["bits_per_byte"], "0.02": again["scores"][strict]["bits_per_byte"]}
    assert 'alt="bits per byte (lower is better) against top_2gram.max"' in Path(again["report"]).read_text()
    assert ablate_json("report", *RUN, cwd=copy)["verdicts"] == finished[1]["verdicts"]


@pytest.mark.processes
def test_a_point_that_fails_under_a_launcher_fails_the_command(shards):
    command = ["data", "-m", *OWN, "rules.mine.max=10,100000", "hydra/launcher=submitit_local"]
    (shards / "fail c").touch()
    assert "this shard is cursed" in ablate(*command, cwd=shards, status=2, in_own_process=True).stderr
    assert not (shards / "workdir/store/supply").exists()
    (shards / "fail c").unlink()
    funnels = ablate_json(*command, cwd=shards, in_own_process=True)["variants"]
    assert [funnel["documents_kept"] for funnel in funnels.values()] == [0, 20]


@pytest.mark.parametrize(
    ("experiment", "swept"),
    [
        (["variant=base"], "rules.words.min=20,70"),
        (
            ["experiment.variants.long={steps:[words],rules:{words:{min:9}}}"],
            "experiment.variants.long.rules.words.min=20,70",
        ),
    ],
)
def test_a_swept_name_is_answered_with_the_overrides_that_give_its_recipe(experiment, swept):
    whole = sweep(*experiment, swept)
    name = whole.variants[-1]
    for attempt, arguments in ((compose, experiment), (sweep, [*experiment, swept])):
        with pytest.raises(UserError, match="name in a sweep") as refusal:
            attempt(*(argument for argument in arguments if argument != "variant=base"), f"variant={name}")
        advised = compose(*experiment, *shlex.split(str(refusal.value).rpartition(": ")[2]))
        (chosen,) = advised.chosen_variants
        assert advised.recipes[chosen] == whole.recipes[name]
