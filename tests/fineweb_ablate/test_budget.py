"""`plan gpu_hours=N` keeps to its budget, labels its noise, and has the power that it promises."""

import json
import runpy
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import FILTERED, RUN, ablate, ablate_json, compose, jsonl, write_files

from fineweb_ablate.commands.plan import published
from fineweb_ablate.commands.plan.designs import designs_at, ladder
from fineweb_ablate.commands.plan.scales import at_each_scale
from fineweb_ablate.results.speeds import Speed, save_speed

FILTERS = ("baseline=base", "candidates=[c4,pii,short_lines,punctuated_lines,newlines_per_word]")
NO_INPUT = ("source=jsonl", "source.path=not here")
kept_share = runpy.run_path(str(Path(__file__).parents[2] / "perf" / "budget_power.py"))["kept_share"]


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    """A plan of five filters whose input is not there, as JSON and as printed, and its folder."""
    folder = tmp_path_factory.mktemp("budget")
    keys = ("gpu_hours=450", "plan.mfu=0.2", "plan.scales=[screen_20m,screen_150m,screen_400m,paper]", "json=true")
    process = ablate("plan", *FILTERS, *NO_INPUT, *keys, cwd=folder)
    return json.loads(process.stdout), process.stderr, folder


def design_of(plan, scale, kind, **fields):
    wanted = {"scale": scale, "design": kind, **fields}
    (design,) = (row for row in plan["designs"] if wanted.items() <= row.items())
    return design


def arguments_of(design):
    program, command, *arguments = shlex.split(design["command"])
    assert (program, command) == ("fineweb-ablate", "run")
    return arguments


def test_a_budget_lists_designs_and_says_what_is_not_known(planned):
    plan, printed, folder = planned
    assert {row["design"] for row in plan["designs"]} == {"one_at_a_time", "factorial", "ladder"}
    assert all(0 < row["gpu_hours"] <= 450 and row["command"] in printed for row in plan["designs"])
    assert [row["scale"] for row in plan["beyond_budget"] if row["gpu_hours"] > 450] == ["paper"]

    small, larger = (design_of(plan, scale, "factorial") for scale in ("screen_20m", "screen_150m"))
    assert (small["smallest_gain"], small["noise_source"]) == (None, None)
    assert "None is known for bits per byte at screen_20m." in printed
    assert larger["noise_source"] == "published" and "not of your model" in printed
    assert larger["smallest_gain"] == larger["in_noise"] * larger["noise"]
    assert [row for row in plan["designs"] if row["recommended"]] == [larger]
    assert not list(folder.rglob("experiments/*.json"))


def test_a_designs_figures_are_on_one_line(planned):
    plan, printed, _ = planned
    design = design_of(plan, "screen_150m", "ladder")
    (line,) = (line for line in printed.splitlines() if f"ladder, {design['seeds']} seeds" in line)
    assert line.split()[-2:] == [f"{design['in_noise']:.2f}", "published"]
    assert "Gains are in bits per byte at screen_20m, screen_150m, screen_400m." in printed


def test_no_factorial_design_is_offered_for_a_comparison_with_a_control():
    def kinds(*overrides):
        variants = "+experiment.variants={raw:{},chance:{steps:[random_removal]},long:{steps:[words]}}"
        (scale,), _ = at_each_scale(compose(variants, "baseline=raw", "plan.scales=[screen_400m]", *overrides))
        return {design.kind for design in designs_at(scale, 300, [])}

    assert kinds() == kinds("experiment.variants.long.against=raw") == {"one_at_a_time", "factorial"}
    assert kinds("experiment.variants.long.against=chance") == {"one_at_a_time"}


@pytest.mark.parametrize("kind", ["one_at_a_time", "ladder"])
def test_a_designs_cost_is_that_of_its_command(planned, kind, articles):

    plan, _, folder = planned
    write_files(folder, {"not here/a.jsonl": jsonl(articles[:2])})
    design = design_of(plan, "screen_150m", kind)
    priced = ablate_json("plan", *arguments_of(design), "plan.mfu=0.2", "eval=quick", cwd=folder)
    assert (priced["runs"], priced["gpu_hours"]) == (design["runs"], pytest.approx(design["gpu_hours"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "which",
    [
        ("screen_150m", "one_at_a_time", {}),
        ("screen_400m", "one_at_a_time", {"seeds": 1}),
        ("screen_150m", "factorial", {}),
    ],
)
def test_the_real_verdicts_keep_the_smallest_gain_four_times_in_five(planned, which):
    scale, kind, fields = which
    design = design_of(planned[0], scale, kind, **fields)
    assert 0.7 < kept_share(design, compose(*FILTERS), experiments=80) < 0.9


def test_no_budget_is_overspent_and_more_never_finds_less():
    scales, _ = at_each_scale(compose(*FILTERS, "anneal=true", "plan.scales=[150m,400m]"))
    smallest_gains = []
    for budget in sorted(np.random.default_rng(0).uniform(1, 250, 6)):
        designs = [*designs_at(scales[1], budget, []), *filter(None, [ladder(scales, budget, [])])]
        assert all(design.gpu_hours <= budget for design in designs)
        smallest_gains.append(min((design.in_noise for design in designs), default=np.inf))
    assert smallest_gains == sorted(smallest_gains, reverse=True) and smallest_gains[0] > smallest_gains[-1]


def test_noise_comes_from_stored_runs_and_the_command_runs(finished, copy):
    per_run = ablate_json("plan", *RUN, cwd=copy)["gpu_hours_per_run"]
    budget = [f"gpu_hours={9.5 * per_run}", "plan.scales=[screen]"]
    # Two seeds of two distinct variants are too few to go by.
    design = design_of(ablate_json("plan", *RUN, *budget, cwd=copy), "screen", "one_at_a_time")
    assert (design["seeds"], design["noise_source"], design["look"]) == (3, None, 2)

    output = ablate_json("run", *arguments_of(design), cwd=copy)
    assert len(output["runs"]) == design["runs"] and output["verdicts"][FILTERED]["look"] == design["look"]

    design = design_of(ablate_json("plan", *RUN, *budget, cwd=copy), "screen", "one_at_a_time")
    scores = pd.DataFrame(output["runs"]).pivot(index="seed", columns="variant", values=output["metric"])
    assert (design["noise_source"], design["look"]) == ("store", 2)
    assert design["noise"] == pytest.approx((scores[FILTERED] - scores["raw"]).std() / 2**0.5)
    low, high = design["smallest_gain_range"]
    assert low < design["smallest_gain"] < high

    other_items = ablate_json("plan", *RUN, *budget, "eval.limit=5", cwd=copy)
    assert design_of(other_items, "screen", "one_at_a_time")["noise"] is None


def test_a_measured_speed_takes_the_place_of_the_assumed_one(tmp_path):
    scale = compose(*FILTERS, "scale=150m").config.scale
    # Two GPU-hours a run.
    speed = Speed(scale.tokens / 3600, None, "cuda", "H100", ranks=2, nodes=1, steps=3, memory_gb=1)
    save_speed(tmp_path / "workdir/store", scale, speed)
    plan = ablate_json("plan", *FILTERS, "gpu_hours=50", "plan.scales=[150m]", cwd=tmp_path)
    design = design_of(plan, "150m", "one_at_a_time")
    assert (design["seeds"], design["gpu_hours"], design["speed_measured"]) == (4, pytest.approx(48), True)


def test_a_design_in_the_experiments_file_gives_way(tmp_path):
    experiment = "baseline: raw\nseeds: auto\nvariants: {raw: , long: {steps: [words]}}"
    write_files(tmp_path, {"conf/experiment/mine.yaml": experiment})
    keys = ("gpu_hours=21", "plan.scales=[150m]", "plan.noise=0.5")
    (design,) = ablate_json("plan", "-cd", "conf", "experiment=mine", *keys, cwd=tmp_path)["designs"]
    assert (design["noise"], design["noise_source"]) == (0.5, "given")
    settings = compose(*arguments_of(design)[2:], config_dir=tmp_path / "conf").config.experiment
    assert (settings.seeds, settings.adds_seeds) == ((1, 2, 3, 4), False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gpu_hours=10"], "two variants or more"),
        (["experiment=demo", "gpu_hours=0"], "gpu_hours"),
        (["experiment=demo", "gpu_hours=10", "plan.scales=[hugee]"], "hugee"),
    ],
)
def test_a_budget_that_cannot_be_planned_is_refused(tmp_path, arguments, message):
    assert message in ablate("plan", *arguments, cwd=tmp_path, status=2).stderr


def test_published_noise_is_only_for_runs_like_the_published_ones():
    config = compose(*FILTERS, "scale=paper", "experiment.metric=aggregate").config
    assert published.published_noise(config) == pytest.approx(0.003, abs=0.0003)
    fewer_items = replace(config, eval=replace(config.eval, limit=250))
    assert published.published_noise(fewer_items) == pytest.approx(2 * published.published_noise(config))
    for other in (
        replace(config, eval=replace(config.eval, tasks=("piqa", "lm_eval:sciq"))),
        replace(config, experiment=replace(config.experiment, metric="held_out_bits_per_byte")),
        replace(config, anneal=replace(config.anneal, enabled=True)),
    ):
        assert published.published_noise(other) is None


@pytest.mark.parametrize(
    ("suffix", "figures"), [("acc_per_char", published.ACCURACY_NOISE), ("bpb", published.BITS_PER_BYTE_NOISE)]
)
def test_published_figures_are_those_of_olmos_runs(shared, suffix, figures):
    runs = pd.read_csv(shared / "results" / "olmo_seed_noise.csv").query("5000 <= step <= 71500")
    their_names = {"siqa": "socialiqa", "commonsense_qa": "csqa"}
    scores = pd.DataFrame({task: runs[f"{their_names.get(task, task)}_{suffix}"] for task in figures})
    # Only the runs that differ in data order have OpenBookQA.
    shares = {task: 1 / (len(figures) - 1) for task in figures if task != "openbookqa"}
    scores["mean"] = scores[list(shares)].mean(axis=1)
    noise = scores.groupby([runs["varied"], runs["step"]]).var().mean() ** 0.5
    assert figures == pytest.approx(noise[list(figures)].to_dict(), rel=0.04)
    assert published.noise_of_mean(shares, figures) == pytest.approx(noise["mean"], rel=0.1)
