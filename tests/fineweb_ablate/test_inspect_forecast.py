"""`inspect`'s forecasts, against those that a run gets from building each variant."""

import json
from contextlib import chdir
from pathlib import Path

import pytest
from support import ablate, ablate_json, compose, read_jsonl_gz, write_files

from fineweb_ablate.commands.inspect import forecast
from fineweb_ablate.executors.worker import fill_entry
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.forecast import forecast_tasks
from fineweb_ablate.store.missing import find_missing

SETTINGS = ["source=jsonl", "source.path=crawl", "eval.tasks=[piqa]", "eval.held_out=null", "executor.workers=1"]
PLUGINS = """\
def size(text):
    return len(text.split())

def accents(text):
    return sum(map(text.count, "áéíóú"))

def shout(text):
    return text.upper()
"""
RULES = {
    "size": {"signal": "plugins.py:size", "min": 60, "max": 220},
    "accents": {"signal": "plugins.py:accents", "above": 3, "below": 12, "or_zero": True},
    "shout": {"edit": "plugins.py:shout"},
}
STEPS = list(RULES)


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    real = (
        read_jsonl_gz(shared / "text/c4-en.jsonl.gz")[:120] + read_jsonl_gz(shared / "text/fineweb2-spa.jsonl.gz")[:40]
    )
    rows = [json.dumps({"id": f"r{n}", "text": row["text"][: 200 + 97 * n % 1400]}) for n, row in enumerate(real)]
    files = {f"crawl/{start}.jsonl": "\n".join(rows[start::2]) for start in (0, 1)}
    write_files(folder, files | {"plugins.py": PLUGINS})
    write_recipe(folder, "whole", STEPS)
    write_recipe(folder, "filters", STEPS[:2])
    return folder


def write_recipe(folder, name, steps, **thresholds):
    rules = {step: RULES[step] | thresholds.get(step, {}) for step in steps}
    write_files(folder, {f"conf/variant/{name}.yaml": json.dumps({"steps": steps, "rules": rules})})


def inspection(folder, name, *settings):
    output = ablate_json("inspect", "-cd", "conf", f"variant={name}", *SETTINGS, *settings, cwd=folder)
    return output["variants"][name] | {"notes": output["notes"]}


def built_score(folder, steps, **thresholds):
    write_recipe(folder, "built", steps, **thresholds)
    with chdir(folder):
        graph = Graph(compose("variant=built", *SETTINGS, config_dir=folder / "conf"))
        task = forecast_tasks(graph)["built"]
        for missing in find_missing([task], graph.store).tasks:
            fill_entry(missing.assignment(graph.store))
        return graph.entry(task).counts["bits_per_byte"]


def test_a_rules_forecast_is_the_gain_over_the_recipe_without_it(folder):
    rules = inspection(folder, "whole")["rules"]
    for name in STEPS:
        expected = built_score(folder, [step for step in STEPS if step != name]) - built_score(folder, STEPS)
        assert rules[name]["forecast"] == pytest.approx(expected) and abs(expected) > 1e-4
    assert rules["shout"]["forecast"] < -0.1
    printed = ablate("inspect", "-cd", "conf", "variant=whole", *SETTINGS, cwd=folder).stdout
    assert f"{rules['shout']['forecast']:+.4f}" in printed and "never a verdict" in printed


def test_a_sample_of_a_large_corpus_gives_about_the_same_and_says_so(folder, monkeypatch):
    exact = inspection(folder, "whole")
    monkeypatch.setattr(forecast, "MOST_TOKENS", 40_000)
    sampled = inspection(folder, "whole")
    assert sampled["forecast"]["share_sampled"] < exact["forecast"]["share_sampled"] == 1
    assert sampled["rules"]["shout"]["forecast"] == pytest.approx(exact["rules"]["shout"]["forecast"], rel=0.1)
    assert "% of the documents alone" in Path(sampled["page"]).read_text()


def test_a_rule_that_drops_a_share_is_forecast_between_all_and_nothing(folder):
    def gains_of(drop_share):
        write_recipe(folder, "share", ["size"], size={"drop_share": drop_share})
        return inspection(folder, "share")["rules"]["size"]["histogram"]["forecast"]["gains"]

    # The highest minimum with the lowest maximum keeps nothing.
    assert gains_of(1.0)[-1][0] is None
    assert gains_of(0.5)[-1][0] == pytest.approx(0)


def test_without_target_text_all_else_is_still_shown(folder):
    figures = inspection(folder, "whole", "eval.data=absent")
    assert figures["forecast"] is None and figures["rules"]["size"]["documents"] > 0
    assert {rule["forecast"] for rule in figures["rules"].values()} == {None}
    assert any("There is no forecast" in note for note in figures["notes"])
    assert "There is no forecast" in Path(figures["page"]).read_text()


@pytest.mark.browser
@pytest.mark.parametrize("name", STEPS[:2])
def test_dragging_a_threshold_gives_the_forecast_that_building_it_would(browser, folder, name):
    figures = inspection(folder, "filters", f"rule={name}")
    page = browser.new_page(offline=True)
    problems = []
    page.on("pageerror", problems.append)
    page.goto(Path(figures["page"]).as_uri())
    at_first = page.inner_text("#forecast")
    assert f"{figures['rules'][name]['forecast']:+z.4f} bits per byte" in at_first

    box = page.locator("#bars").bounding_box()
    for position, shift in ((1, 0.15), (0, 0.07)):
        cut = page.locator(".cut").nth(position).bounding_box()
        page.mouse.move(cut["x"], box["y"] + 20)
        page.mouse.down()
        page.mouse.move(cut["x"] + shift * box["width"], box["y"] + 20)
        page.mouse.up()
    overrides = (text.rpartition(f"{name}.")[2].split("=") for text in page.inner_text("#override").split())
    thresholds = {side: float(value) for side, value in overrides}
    assert all(value != RULES[name][side] for side, value in thresholds.items())
    without = built_score(folder, [step for step in STEPS[:2] if step != name])
    expected = without - built_score(folder, STEPS[:2], **{name: thresholds})
    assert f"{expected:+z.4f} bits per byte" in page.inner_text("#forecast") != at_first

    page.goto(Path(inspection(folder, "filters", f"rule={name}", "eval.data=absent")["page"]).as_uri())
    assert page.is_visible("#effect") and not page.is_visible("#forecast") and not problems
