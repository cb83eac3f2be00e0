"""A report's files for a paper hold the report's own numbers, and its methods paragraph is true of the design."""

import csv
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from xml.etree import ElementTree

import numpy as np
import pytest
from support import FILTERED, RUN, ablate, ablate_json, compose, write_files

from fineweb_ablate.experiment.descriptions import describe_source, describe_step
from fineweb_ablate.experiment.factorial import Factorial
from fineweb_ablate.experiment.recipe import Rehydrate
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.report.formats import booktabs, latex, markdown
from fineweb_ablate.report.methods import methods
from fineweb_ablate.report.table import Column, Table, interval, with_deviation
from fineweb_ablate.report.task_gains import task_gains
from fineweb_ablate.report.variants import steps_table, variants_table
from fineweb_ablate.report.words import explain
from fineweb_ablate.results.catalog import Catalog, RecipeEntries, RunEntries, StoredExperiment
from fineweb_ablate.results.cataloguing import definition_fields, recipe_fields
from fineweb_ablate.results.comparisons import Comparisons
from fineweb_ablate.results.factorial import judge_factorial
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.results.judge import judge
from fineweb_ablate.results.recall import recall_by_name
from fineweb_ablate.results.stored import collect
from fineweb_ablate.store.reader import Store
from fineweb_ablate.verdicts.design import lay_out

FILTERS = ("baseline=raw", "candidates=[c4,pii,words]", "scale=tiny", "eval.tasks=[piqa]")
CANDIDATES = ["with_c4", "with_pii", "with_words"]


def rows_of(file):
    with Path(file).open(encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def catalog_of(experiment, runs=()):
    recipes = {
        name: RecipeEntries(
            shards=[],
            rules_by_segment=[],
            supply="",
            step_definitions={step.name: describe_step(step) for step in recipe.steps},
            source=describe_source(recipe),
            **recipe_fields(recipe),
        )
        for name, recipe in experiment.recipes.items()
    }
    entries = [RunEntries(variant=run.variant, seed=run.seed) for run in runs]
    return Catalog(**definition_fields(experiment), items={}, recipes=recipes, runs=entries, tasks={})


def results_of(runs):
    """With random scores, on one task that is therefore the whole metric."""
    scores = np.random.default_rng(0).normal(2, 0.1, len(runs)).tolist()
    return [
        RunResult(run, str(run), {1.0: {"bits_per_byte": score, "tasks": {"piqa": {"bits_per_byte": score}}}})
        for run, score in zip(runs, scores, strict=True)
    ]


def findings_of(store, *overrides, failed=()):
    """Judged as a stored experiment is, without training."""
    experiment = compose(*FILTERS, *overrides)
    planned = [Run(name, seed) for name in experiment.variants for seed in experiment.seeds_of(name)]
    catalog = catalog_of(experiment, planned)
    runs, missing = results_of([run for run in planned if run not in failed]), dict.fromkeys(failed, "failed")
    verdicts = judge(
        runs=runs,
        missing=missing,
        references=catalog.references,
        judging=catalog.judging,
        store=store,
        subjects={},
        pairs_only=not experiment.config.experiment.baseline_seeds,
    )
    return as_findings(catalog, runs, verdicts, missing)


def factorial_findings(store):
    layout = lay_out(12, np.zeros((3, 3), bool), effort=0)
    combinations = {f"combination {n}": tuple(np.array(CANDIDATES)[row].tolist()) for n, row in enumerate(layout)}
    factorial = Factorial(candidates=CANDIDATES, combinations=combinations, runs=list(combinations))
    runs = results_of([Run(name, seed) for seed, name in enumerate(combinations)])
    catalog = replace(catalog_of(compose(*FILTERS, "experiment.design=factorial")), factorial=factorial)
    verdicts, _ = judge_factorial(StoredExperiment(Store(store), "id", catalog), runs, {}, [])
    return as_findings(catalog, runs, verdicts, {})


def as_findings(catalog, runs, verdicts, missing):
    return Findings(
        name="mine",
        variants=catalog.variants,
        metric="bits_per_byte",
        runs=runs,
        missing=missing,
        verdicts=verdicts,
        catalog=catalog,
        factorial=catalog.factorial,
    )


DESIGNS = {
    "paired": (
        findings_of,
        ["12 Llama", "AdamW", "paired by seed (3 seeds)", "Dunnett's critical value for 3", "is at most 5%"],
        ["not paired", "rounds", "anneal", "more than once", "factorial"],
    ),
    "a failed run": (
        lambda store: findings_of(store, failed=[Run("with_c4", 2)]),
        ["(2 to 3 seeds)", "largest of 3 independent", "as were their partners"],
        ["Dunnett", "not paired"],
    ),
    "unpaired": (
        lambda store: findings_of(store, "experiment.seeds=[1]", "experiment.baseline_seeds=[1,2,3,4,5]"),
        ["not paired (1 run against the reference's 5 runs)", "equally noisy", "A single run takes its variance"],
        ["Dunnett", "paired by seed"],
    ),
    "auto": (
        lambda store: findings_of(store, "experiment.seeds=auto", "experiment.earlier_looks=1"),
        ["added in rounds", "2.5% at the first look", "(1.25% at the reported look)", "under 5% over all looks"],
        ["95%"],
    ),
    "a second look": (
        lambda store: findings_of(store, "experiment.earlier_looks=1", "experiment.min_gain=0.01"),
        ["more than once", "(2.5% at the reported look)", "under 10% over all looks", "lay below 0.01"],
        ["95%"],
    ),
    "one seed": (
        lambda store: findings_of(store, "experiment.seeds=[1]"),
        ["the gains have no interval"],
        ["error rate", "We dropped"],
    ),
    "annealing": (
        lambda store: findings_of(store, "anneal=true", "anneal.candidate_share=0.3"),
        ["on 102,400 tokens each", "trained on 409,600 tokens of raw", "30% of its tokens", "conditional on"],
        ["initial weights", "cosine"],
    ),
    "factorial": (
        factorial_findings,
        ["3 candidate steps in a factorial design of 12 runs", "HC2", "largest of 3 independent", "at most 5%"],
        ["Dunnett", "paired", "We compared"],
    ),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_the_methods_and_each_tasks_intervals_follow_the_design(tmp_path, design):
    make, said, unsaid = DESIGNS[design]
    findings = make(tmp_path)
    paragraph = methods(findings)
    assert [words for words in said if words not in paragraph] == []
    assert [words for words in unsaid if words in paragraph] == []

    gains = {row[1]: row[-3:] for row in task_gains(findings, "bits_per_byte").rows if row[1] != "raw"}
    assert gains == {
        name: pytest.approx([verdict["delta"], verdict["low"], verdict["high"]])
        for name, verdict in findings.verdicts.items()
    }


def test_the_methods_of_imported_scores_claim_nothing_of_the_training(tmp_path):
    write_files(tmp_path, {"runs.csv": "variant,seed,val_loss\nbase,1,3.11\nbase,2,3.13\nc4_%,1,3.01\nc4_%,2,3.02\n"})
    files = ablate_json("report", "scores=runs.csv", cwd=tmp_path)["methods"]
    paragraph = Path(files["txt"]).read_text()
    for words in ("scores of 4 training runs", "validation loss (lower is better)", "Student's t", "a 95% confidence"):
        assert words in paragraph
    assert not re.search("Llama|tokens|checkpoint|family-wise", paragraph)
    assert Path(files["tex"]).read_text() == paragraph.replace("%", r"\%").replace("_", r"\_")


def test_narrowing_a_report_moves_no_tasks_interval(copy):
    stored = recall_by_name(copy / "workdir", "mine")
    whole, narrowed = collect(stored), collect(replace(stored, narrowed_to=[FILTERED]))
    assert Comparisons(narrowed).unchanged == ["same"]
    rows = [[row for row in task_gains(one, "bits_per_byte").rows if FILTERED in row] for one in (whole, narrowed)]
    assert len(rows[0]) == 2 and rows[0] == rows[1]


def test_figures_and_tables_hold_the_reports_numbers(copy):
    output = ablate_json("report", *RUN, cwd=copy)
    assert {"gains", "gains_against_tokens_removed", "curve_training_loss"} < output["figures"].keys()
    for files in output["figures"].values():
        pdf = Path(files["pdf"]).read_bytes()
        assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
        assert ElementTree.parse(files["svg"]).getroot().tag.endswith("svg")
        assert FILTERED in {row["variant"] for row in rows_of(files["csv"])}
    plotted = {row["variant"]: row for row in rows_of(output["figures"]["gains"]["csv"])}[FILTERED]
    verdict = output["verdicts"][FILTERED]
    assert [float(plotted[key]) for key in ("gain", "low", "high")] == [
        verdict[key] for key in ("delta", "low", "high")
    ]

    scores = [run["bits_per_byte"] for run in output["runs"] if run["variant"] == "raw"]
    raw = rows_of(output["tables"]["scores"]["csv"])[0]
    assert (float(raw["bits per byte"]), float(raw["bits per byte sd"])) == (fmean(scores), stdev(scores))
    chances = {row["task"]: row["chance"] for row in rows_of(output["tables"]["task_gains_accuracy"]["csv"])}
    assert chances == {"piqa": "0.5", "arc_easy": "0.25"}
    definitions = {row["variant"]: row["definition"] for row in rows_of(output["tables"]["variants"]["csv"])}
    assert definitions["raw"] == "Text from crawl (jsonl), with no steps"
    assert definitions["same"] == "raw, plus words (words ≥ 0 and ≤ 100000)"
    assert r" & interval & " in Path(output["tables"]["verdicts"]["booktabs.tex"]).read_text()


def test_deviations_and_intervals_are_joined_for_people():
    columns = [Column("name"), *with_deviation("loss", ".1f"), *interval("+.1f")]
    table = Table(columns, [["a-1", 3.0, 0.5, -1.0, -0.5], ["b", 2.0, None, None, None]])
    assert markdown(table).splitlines()[2:] == ["| a-1 | 3.0 ± 0.5 | -1.0 | -0.5 |", "| b | 2.0 | - | - |"]
    assert latex(table).splitlines()[4] == r"a-1 & 3.0 $\pm$ 0.5 & $-$1.0 & $-$0.5 \\"
    assert booktabs(table).splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"name & loss & interval \\",
        r"\midrule",
        r"a-1 & 3.0 $\pm$ 0.5 & {[}$-$1.0, $-$0.5{]} \\",
        r"b & 2.0 & - \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_each_variant_is_told_by_how_it_differs_from_its_reference(tmp_path):
    variants = """\
baseline: base
variants:
  base:
  longer: {extends: base, rules: {words: {min: 80}}}
  lenient: {extends: base, without: [gopher_repetition]}
  pages: {extends: base, extractor: whole_page}
  unique: {extends: longer, steps: [url_dedup], against: longer}
  again: {extends: base, seed_offset: 100}
  theirs: {extends: base, source: {format: parquet, path: "https://me:secret@data.example/a.parquet?key=secret"}}
  blend: {mix: {base: 3, longer: 1}}
"""
    write_files(tmp_path, {"conf/experiment/mine.yaml": variants})
    catalog = catalog_of(compose("experiment=mine", "scale=tiny", config_dir=tmp_path / "conf"))
    findings = as_findings(catalog, [], {}, {})
    assert {row[0]: row[1] for row in variants_table(findings).rows} == {
        "base": "Text from the sample crawl, extracted by trafilatura, "
        "with url_filter, language, gopher_repetition, gopher_quality",
        "longer": "base, with changed words (words ≥ 80 and ≤ 100000)",
        "lenient": "base, without gopher_repetition",
        "pages": "base, from the sample crawl, extracted by whole_page",
        "unique": "longer, plus url_dedup (no duplicates anywhere, by url)",
        "again": "base, with the same steps, under other seeds",
        "theirs": "base, from a.parquet (parquet)",
        "blend": "A run's tokens are 75% base, 25% longer",
    }
    assert ["words", "words ≥ 80 and ≤ 100000", "longer, unique"] in steps_table(findings).rows


def test_the_wandb_view_has_a_section_for_each_kind_of_comparison():
    from fineweb_ablate.tracking.view import comparison_view

    tables = ["verdicts", "ladder_gains", "variants", "noise", "task_gains_accuracy"]
    view = comparison_view(entity="e", project="p", name="n", run_ids=["a"], metrics=["eval/score"], tables=tables)
    shown = {
        section.name: [getattr(panel, "table_name", None) for panel in section.panels] for section in view.sections
    }
    assert shown["Verdicts"] == ["verdicts", "noise"] and shown["Across scales"] == ["ladder_gains"]
    assert shown["Variants"] == ["variants"] and shown["Gains by task"] == ["task_gains_accuracy"]


@pytest.mark.parametrize(
    ("middle", "is_control"), [("{steps:[chance],rules:{chance:{random_like:words}}}", True), ("{steps:[pii]}", False)]
)
def test_more_seeds_are_advised_for_a_reference_unless_it_is_a_random_control(tmp_path, middle, is_control):
    findings = findings_of(
        tmp_path,
        "experiment.variants.raw={}",
        f"experiment.variants.middle={middle}",
        "experiment.variants.long={steps:[words],against:middle}",
    )
    assert {findings.verdicts[name]["verdict"] for name in ("middle", "long")} == {"inconclusive"}
    assert ("random control for long" in explain("middle", findings)) == is_control
    assert ("seeds" in explain("middle", findings)) != is_control
    assert "seeds" in explain("long", findings)


def test_a_column_in_which_lower_is_better_keeps_its_title(tmp_path):
    write_files(tmp_path, {"runs.csv": "variant,seed,bpc\nbase,1,3.11\nbase,2,3.13\nc4,1,3.01\nc4,2,3.02\n"})
    printed = ablate("report", "scores=runs.csv", "score_column=bpc", cwd=tmp_path).stdout
    assert "Verdicts by bpc" in printed and "c4: Better than base" in printed
    (page,) = (tmp_path / "workdir" / "reports").glob("*.html")
    assert "validation loss" not in printed + page.read_text()


def test_a_single_copy_is_described_in_the_singular():
    assert describe_step(Rehydrate("again", "minhash", ((2, 1), (5, 3)))) == (
        "1 copy from a cluster of 2 on, 3 copies from a cluster of 5 on"
    )
