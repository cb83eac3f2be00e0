"""A report says what its figures are of, and shows a swept mixture by the shares that were trained on."""

import json
from dataclasses import replace

import pytest
from support import MICRO, RUN, ablate, jsonl, write_files

from fineweb_ablate.config.compose import compose
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report import plots, tables
from fineweb_ablate.results.catalog_files import CATALOG, read_latest, save_catalog
from fineweb_ablate.results.cataloguing import catalog_of
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.results.tokenizer import tokenizer_of_catalog
from fineweb_ablate.store.command_line import CommandLine
from fineweb_ablate.store.reader import Store

EXPERIMENT = """\
baseline: raw
variants:
  raw:
  long: {steps: [words]}
  unique: {steps: [exact_dedup]}
  blend: {mix: {raw: 0.2, long: 0.2, unique: 0.2}}
"""
WEIGHT = "experiment.variants.blend.mix.raw"


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    """Of a sweep of one weight, after it has been written to a store and read back."""
    folder = tmp_path_factory.mktemp("swept")
    write_files(folder, {"conf/experiment/mine.yaml": EXPERIMENT, "crawl.jsonl": jsonl(["A page."])})
    source = ["source=jsonl", f"source.path={folder}/crawl.jsonl", f"workdir={folder}"]
    overrides = ("experiment=mine", *source, *MICRO, f"{WEIGHT}=0.2,0.4")
    experiment = compose(CommandLine(overrides, config_dir=folder / "conf", multirun=True))[0][0].experiment
    store = Store(experiment.config.store)
    save_catalog(store, "swept", catalog_of(Graph(experiment)))
    stored = read_latest(store, "swept")
    assert stored.sweep == experiment.sweep
    return stored


def test_a_sweeps_table_and_plot_show_shares_and_not_weights(catalog):
    runs = [RunResult(Run(name, 1), name, {1: {"bits_per_byte": 2.0}}) for name in catalog.sweep]
    findings = Findings(
        name="mine",
        variants=catalog.variants,
        metric="bits_per_byte",
        runs=runs,
        missing={},
        verdicts={},
        sweep=catalog.sweep,
    )
    assert [row[:2] for row in tables.sweep(findings).cells] == [["blend", "0.333333"], ["blend", "0.5"]]
    assert plots.sweep_lines(findings) == {WEIGHT: {"blend": {0.333333: [2.0], 0.5: [2.0]}}}
    (description,) = plots.sweep_figures(findings)
    assert description.endswith("against share of mix.raw")


def test_a_catalog_without_shares_still_opens(catalog):
    stored = json.loads(CATALOG.dump_json(catalog))
    stored["sweep"] = {name: [swept.origin, swept.values] for name, swept in catalog.sweep.items()}
    sweep = CATALOG.validate_python(stored).sweep
    assert [swept.trained_values[WEIGHT] for swept in sweep.values()] == ["0.2", "0.4"]


def test_no_tokenizer_is_named_where_the_settings_are_lost(catalog):
    assert tokenizer_of_catalog(catalog) == "gpt2, cut to a vocabulary of 512"
    assert tokenizer_of_catalog(replace(catalog, keyed_settings={"scale": {"model": {}, "train": {}}})) is None


def test_a_report_names_its_tokenizer_and_what_tokens_removed_are_of(copy):
    printed = ablate("report", *RUN, cwd=copy).stdout
    page = (copy / "workdir/reports/mine.html").read_text()
    funnel = page.partition('<section id="funnel">')[2].partition("</section>")[0]
    for text in (printed, funnel):
        assert "Tokens are counted with the tokenizer gpt2, cut to a vocabulary of 512." in text
    for text in (printed, page):
        assert "is a share of the tokens that the variant under" in text
