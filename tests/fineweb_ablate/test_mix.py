"""The mix command, on a corpus of prose, numbers and spam, and the mixture that it writes."""

import json
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import MICRO, ablate, ablate_json, compose, jsonl, read_export, stages, write_files

from fineweb_ablate.commands.mix.room import Room
from fineweb_ablate.commands.mix.trials import mixture_trial, recipe_name
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.disjoint import are_disjoint
from fineweb_ablate.stages.bands import band_edges

SETTINGS = [
    *("source=jsonl", "source.path=crawl.jsonl", *MICRO, "executor.workers=1", "scale.train.checkpoint_every=20"),
    *("eval.tasks=[]", "eval.held_out={prose: prose.jsonl, numbers: numbers.jsonl}"),
    "experiment.metric=held_out_bits_per_byte",
]
SEARCH = ["mix", "variant=raw", "mix.by=topic", "mix.runs=8", "mix.confirm_seeds=3", *SETTINGS]
TARGET = "experiment.weights={numbers: 1}"
MIXED = ["-cd", "conf", "variant=mixed", *SETTINGS]


def numbers(count, seed):
    random = np.random.default_rng(seed)
    return [" ".join(map(str, random.integers(1000, size=40))) for _ in range(count)]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, articles):
    folder = tmp_path_factory.mktemp("mix")
    texts = {
        "prose": [article[start : start + 300] for article in articles[:40] for start in (0, 300)],
        "numbers": numbers(25, seed=0),
        None: [f"buy cheap {number} " * 15 for number in range(60)],
    }
    rows = [json.dumps({"text": text, "topic": topic}) for topic in texts for text in texts[topic]]
    held_out = {"prose.jsonl": jsonl(articles[40:44]), "numbers.jsonl": jsonl(numbers(4, seed=1))}
    write_files(folder, {"crawl.jsonl": "\n".join(rows), **held_out})
    return folder


@pytest.fixture(scope="module")
def searched(corpus):
    return corpus, ablate_json(*SEARCH, TARGET, cwd=corpus)


@pytest.mark.slow
def test_the_ingredient_that_the_target_needs_gets_all_that_its_supply_allows(searched):
    _, output = searched
    rows = {row["ingredient"]: row for row in output["ingredients"]}
    assert rows.keys() == {"prose", "numbers", "unlabelled"}
    assert rows["numbers"]["natural"] < 0.2 and 0.9 < rows["numbers"]["epochs"] < 1
    assert output["confirmation"]["verdict"] == "keep" and output["confirmation"]["against"] == "natural"
    assert "The supply limits the weight of numbers" in " ".join(output["notes"])
    assert "second copies" not in " ".join(output["notes"])
    # No benchmark is scored, so the paper's rule has no accuracy to go by.
    assert "the better mean held-out bits per byte" in Path(output["report"]).read_text()
    trials = pd.DataFrame(output["trials"])
    assert len(trials) == 8 and (trials["w_numbers"] <= rows["numbers"]["limit"] + 1e-4).all()
    assert trials["held_out_bits_per_byte"].tolist() == trials["held_out:numbers"].tolist()


@pytest.mark.slow
def test_a_second_search_computes_nothing_and_the_file_is_what_was_confirmed(searched, tmp_path):
    folder = shutil.copytree(searched[0], tmp_path / "copy")
    again = ablate_json(*SEARCH, TARGET, cwd=folder)
    assert not again["computed"] and again["weights"] == searched[1]["weights"]
    trained = ablate_json("run", *MIXED, TARGET, "experiment.seeds=[9000,9001,9002]", cwd=folder)
    assert stages(trained["computed"]).isdisjoint({"stream", "mix", "train", "eval"})
    assert trained["scores"]["mixed"] == searched[1]["scores"]["proposed"]
    assert not any("sum to" in note for note in trained["notes"])


MIXTURE = """\
mix: {prose: 0.5, digits: 0.3, own: 0.2}
ingredients:
  prose: {steps: [topic], rules: {topic: {label: topic, one_of: [prose]}}}
  digits: {steps: [topic], rules: {topic: {label: topic, one_of: [numbers]}}}
evidence: {verdict: keep}
"""
OWN = "steps: [topic]\nrules: {topic: {label: topic, none_of: [prose, numbers]}}"


@pytest.fixture(scope="module")
def with_mixture(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    shutil.copy(corpus / "crawl.jsonl", folder)
    write_files(folder, {"conf/variant/mixed.yaml": MIXTURE, "conf/variant/own.yaml": OWN})
    return folder


def test_an_export_has_the_mixtures_shares_and_repeats_nothing(with_mixture):
    output = ablate_json("export", *MIXED, "out=once", cwd=with_mixture)
    rows = read_export(with_mixture / "once")
    shares = rows.groupby("ingredient")["token_count"].sum() / rows["token_count"].sum()
    assert shares.to_dict() == pytest.approx({"prose": 0.5, "digits": 0.3, "own": 0.2}, abs=0.02)
    assert rows["id"].is_unique and sorted(rows.query("ingredient == 'digits'")["text"]) == sorted(numbers(25, 0))
    assert (output["documents"], output["tokens"]) == (len(rows), rows["token_count"].sum())
    assert "verdict: keep" in (with_mixture / "once" / "README.md").read_text()


def test_a_larger_export_repeats_documents_evenly_in_both_formats(with_mixture):
    output = ablate_json("export", *MIXED, "out=large", "mix.tokens=1e4", cwd=with_mixture)
    rows = read_export(with_mixture / "large")
    assert rows["token_count"].sum() == pytest.approx(1e4, rel=0.02)
    assert set(rows.query("ingredient == 'digits'")["id"].value_counts()) == {1, 2}
    assert "The export repeats digits" in " ".join(output["notes"])
    ablate("export", *MIXED, "out=tokens", "mix.tokens=1e4", "format=nanotron", cwd=with_mixture)
    written = sum(part.stat().st_size for part in (with_mixture / "tokens").glob("*.ds")) // 2
    assert written == rows["token_count"].sum() + len(rows)


@pytest.mark.parametrize("source", ["jsonl", "parquet"])
def test_labels_stay_with_their_documents_through_a_pool(tmp_path, source):
    rows = pd.DataFrame({"id": "same", "text": [f"text {n} " * (n % 5) for n in range(40)], "Cluster": range(40)})
    rows["Cluster"] %= 3
    rows["url"] = [f"https://www.site{n % 2}.example/{n}" for n in range(40)]
    path = tmp_path / f"crawl.{source}"
    rows.to_parquet(path) if source == "parquet" else rows.to_json(path, orient="records", lines=True)
    rules = "{words: {min: 4}, one: {label: cluster, one_of: [1]}, site: {label: domain, none_of: [site0.example]}}"
    recipe = f"steps: [words, one, site]\nrules: {rules}"
    write_files(tmp_path, {"conf/variant/own.yaml": recipe})
    settings = [f"source={source}", f"source.path={path}", "experiment.pool=[words]", "count_tokens=false"]
    ablate("export", "-cd", "conf", "variant=own", *settings, "out=out", cwd=tmp_path)
    wanted = [n for n in range(40) if n % 5 >= 2 and n % 3 == 1 and n % 2]
    assert read_export(tmp_path / "out")["url"].tolist() == rows["url"][wanted].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["variant=raw"], "mix needs ingredients"),
        (["variant=raw", "mix.by=wrods"], "Did you mean 'words'"),
        (["variant=raw", "mix.by=topik"], "Did you mean 'topic'? Columns to split by: topic."),
        (["variant=raw", "mix.by=domain"], "give mix.by=input.domain"),
        (["variant=raw", "mix.by=topic", "mix.tokens=1e9"], "lower mix.tokens in proportion"),
        (["variant=raw", "mix.by=topic", "out=crawl.jsonl"], "NAME.yaml"),
        (["variant=raw", "mix.by=topic", "seed=1"], "chooses its own seeds"),
    ],
)
def test_a_search_that_cannot_work_trains_nothing(corpus, arguments, message):
    settings = ["workdir=refused", "out=refused.yaml", *arguments]
    assert message in ablate("mix", *SETTINGS, *settings, cwd=corpus, status=2).stderr
    assert not (corpus / "refused" / "store" / "train").exists()


@pytest.mark.slow
def test_bands_of_a_signal_are_mixed_in_decays_from_the_natural_mixture(corpus, tmp_path):
    settings = [*SETTINGS, f"workdir={tmp_path}", "anneal=true", "anneal.steps=8", "baseline=raw"]
    search = ["variant=raw", "mix.by=words", "mix.groups=2", "mix.runs=8", "mix.confirm_seeds=2"]
    output = ablate_json("mix", *search, *settings, f"out={tmp_path}/conf/variant/bands.yaml", cwd=corpus)
    low, high = output["ingredients"]
    assert low["ingredient"].startswith("words below ") and high["ingredient"].startswith("words from ")
    assert sum(label.startswith("train base model") for label in output["computed"]) == 1
    assert "anneal=false searches" in " ".join(output["notes"])
    recipes = compose("variant=bands", config_dir=tmp_path / "conf").recipes
    assert are_disjoint(*recipes.values())


@pytest.mark.parametrize("anneal", [["anneal=false"], ["anneal=true"], ["anneal=true", "anneal.candidate_share=0.3"]])
def test_every_mixture_can_be_trained_within_the_supply(anneal):
    experiment = compose("experiment=demo", *anneal)
    recipe, random = experiment.recipes["base"], np.random.default_rng(0)
    for size in random.integers(2, 30, 12):
        sizes = random.dirichlet(np.full(size, 0.5)) * 409_600 * random.uniform(1.5, 20)
        supplies = {f"part{number}": int(tokens) for number, tokens in enumerate(sizes)}
        try:
            room = Room(supplies, experiment.config)
        except UserError:
            assert sizes.max() > 0.98 * sizes.sum()
            continue
        mixtures = dict(zip("abcdefghij", room.mixtures(10), strict=False))
        trial = mixture_trial(experiment, dict.fromkeys(supplies, recipe), mixtures, seeds=[1])
        for name, weights in mixtures.items():
            assert sum(weights.values()) == pytest.approx(1, abs=1e-12)
            assert all(tokens for _, tokens in [*trial.parts(name), *trial.base_parts])
            assert all(trial.tokens_from(name)[recipe_name(part)] < supplies[part] for part in weights)


def test_tight_limits_still_give_as_many_different_mixtures_as_asked():
    room = Room({"a": 300_000, "b": 300_000}, compose("experiment=demo").config)
    assert len({tuple(room.as_row(weights)) for weights in room.mixtures(24)}) == 24


def test_bands_have_equal_text_and_keep_equal_values_together():
    values = np.arange(100) / 7
    edges = band_edges(values, np.where(values < values[50], 3, 1), bands=4)
    assert np.bincount(np.digitize(values, edges)).tolist() == [17, 16, 17, 50]
    assert band_edges(np.array([0, 0, 0, 0, 0, 0, 0, 3.0]), np.ones(8), bands=4) == [2]
    assert band_edges(np.zeros(5), np.ones(5), bands=4) == []


def test_only_recipes_that_can_share_no_document_are_disjoint():
    rules = {
        "low": "{signal: words, below: 5}",
        "high": "{signal: words, min: 5}",
        "up_to": "{signal: words, max: 5}",
        "a": "{label: domain, one_of: [a]}",
        "b": "{label: domain, one_of: [b]}",
        "rest": "{label: domain, none_of: [a]}",
    }
    variants = [f"experiment.variants.{name}={{steps: [own], rules: {{own: {rule}}}}}" for name, rule in rules.items()]
    recipes = compose(*variants, "baseline=low").recipes
    disjoint = {pair for pair in combinations(rules, 2) if are_disjoint(*map(recipes.get, pair))}
    assert disjoint == {("low", "high"), ("a", "b"), ("a", "rest")}
