import csv
import os
from pathlib import Path

import pytest
from support import MICRO, ablate_json, compose

from fineweb_ablate.results.departures import departures
from fineweb_ablate.results.notes import on_items
from fineweb_ablate.store.reader import Store

# Snapshots, billions of tokens, and variants.
PAPER = {
    "extraction": (1, 28, 2),
    "base_filtering": (1, 28, 2),
    "global_dedup_removed": (96, 28, 2),
    "dedup": (96, 350, 7),
    "c4_rules": (1, 28, 7),
    "custom_filters": (1, 28, 5),
    "table2": (1, 28, 17),
    "stacking": (96, 350, 4),
    "datasets": (96, 350, 8),
}


@pytest.mark.parametrize("name", PAPER)
def test_the_paper_scale_takes_the_papers_snapshots_budget_items_and_metric(name):
    experiment = compose(f"experiment={name}", "scale=paper")
    config = experiment.config
    assert (len(config.source.snapshots), config.scale.tokens // 10**9, len(experiment.variants)) == PAPER[name]
    assert (config.source.format, config.source.files) == ("commoncrawl", None)
    assert "CC-MAIN-2019-18" in config.source.snapshots
    assert (config.experiment.metric, config.eval) == ("aggregate", compose("eval=paper").config.eval)


def test_common_crawl_has_real_wet_and_a_local_file_a_stand_in():
    real = compose("experiment=extraction", "scale=paper").recipes
    local = compose("experiment=extraction", "scale=paper", "source=warc", "source.path=crawl").recipes
    assert (real["wet"].source.kind, real["trafilatura"].source.kind) == ("wet", "warc")
    assert (local["wet"].extractor, local["wet"].source.path) == ("whole_page", "crawl")


def test_the_command_line_has_the_last_word():
    assert compose("experiment=dedup", "scale=paper", "scale.train.steps=600").config.scale.train.steps == 600
    assert compose("experiment=dedup", "eval=paper").config.eval == compose("eval=paper").config.eval


def test_departures_follow_the_settings(tmp_path):
    def departures_with(*overrides):
        settings = ["experiment=custom_filters", "scale=paper", "experiment.seeds=[1,2]", f"workdir={tmp_path}"]
        experiment = compose(*settings, "eval.tasks=[piqa]", *overrides)
        return set(departures(experiment, on_items(experiment.config, {}, Store(experiment.config.store))))

    by_default = departures_with()
    assert departures_with(
        "scale.train.learning_rate=1e-3", "source.files=9", "rules.short_lines.max=0.5"
    ) - by_default == {
        "The model and its training: learning_rate 0.001, not 0.0003.",
        "Only 9 files of each snapshot are read.",
        "These rules are changed: short_lines.",
    }
    assert [text.split()[1] for text in by_default - departures_with("rules.language.args.model=lid.176.bin")] == [
        "language"
    ]


def test_published_scores_agree_with_the_papers_plot_data(shared):
    def last_scores(name, column):
        with (shared / "paper" / name).open() as file:
            rows = (row for row in csv.DictReader(file) if row.get("metric", "agg") == "agg")
            return {row["run"]: float(row[column]) for row in rows}.values()

    plotted = {
        *last_scores("fineweb_28B_curves.csv", "score_pct"),
        *last_scores("fineweb_350B_last_checkpoints.csv", "agg_pct"),
    }
    for name in ("extraction", "global_dedup_removed", "dedup", "c4_rules", "custom_filters", "stacking"):
        published = compose(f"experiment={name}").config.experiment.paper.published
        assert {row.score for row in published.values()} <= plotted


@pytest.fixture(scope="module")
def on_real_pages(shared, tmp_path_factory):
    """Every experiment in one sweep, on the first file of pages."""
    source = ["source=warc", f"source.path={shared / 'pages' / 'pages-00000.warc.gz'}"]
    brief = ["experiment.seeds=[1]", "scale.train.steps=5", "eval.tasks=[piqa]", "eval.held_out=null"]
    names = f"experiment={','.join(PAPER)}"
    jobs = ablate_json("run", "-m", names, *source, *MICRO, *brief, cwd=tmp_path_factory.mktemp("paper"))["jobs"]
    return dict(zip(PAPER, jobs, strict=True))


@pytest.mark.slow
def test_each_runs_on_local_pages_and_reports_beside_the_paper(on_real_pages):
    for name, output in on_real_pages.items():
        with Path(output["tables"]["paper"]["csv"]).open() as file:
            rows = {row["variant"]: row for row in csv.DictReader(file)}
        assert (len(rows), output["missing"]) == (PAPER[name][2], [])
        for variant, verdict in output["verdicts"].items():
            assert float(rows[variant]["our removed"]) == pytest.approx(100 * verdict["tokens_removed"])
            assert float(rows[variant]["our score, last"]) == 100 * output["scores"][variant]["last_aggregate"]
        assert any(text.startswith(f"The input is {os.sep}") for text in output["departures"])

    output = on_real_pages["c4_rules"]
    assert "Not run: c4_data_set." in output["departures"]
    assert "| terminal_punctuation | 42.71 | " in Path(output["tables"]["paper"]["md"]).read_text()
    assert "Where this set-up departs" in Path(output["report"]).read_text()
    assert on_real_pages["stacking"]["verdicts"]["with_c4"]["against"] == "with_minhash"
