import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ablate, ablate_json, read_jsonl_gz, stages, write_files

from data_pipeline.masks import Bounds
from fineweb_ablate.commands.inspect.histogram import bins_of, grid

HOSTILE = "</script><img src=x onerror=\"document.title='ran'\"> {{ 1 + 1 }} \x1b[2J me@site.example"
RECIPE = "steps: [words, punctuated_lines, c4_lines, sentences, exact_dedup]"
CLEANED = ["-cd", "conf", "variant=cleaned", "source=jsonl", "source.path=crawl", "rules.words.min=100"]


@pytest.fixture(scope="module")
def inspected(shared, tmp_path_factory):
    """Real raw pages in two files, with one domain that has only short ones."""
    folder = tmp_path_factory.mktemp("inspect")
    real = read_jsonl_gz(shared / "text/dolma-cc-2019-30.jsonl.gz")[:200]
    rows = [{"id": f"r{n}", "url": f"https://s{n}.example/", "text": row["text"][:3000]} for n, row in enumerate(real)]
    rows += [{"id": f"x{n}", "url": f"http://www.Thin.example/{n}", "text": f"Page {n}."} for n in range(12)]
    rows.append({"id": "hostile", "url": "javascript:alert(1)", "text": HOSTILE + " Three more words." * 30})
    files = {f"crawl/{start}.jsonl": "\n".join(map(json.dumps, rows[start::2])) for start in (0, 1)}
    write_files(folder, files | {"conf/variant/cleaned.yaml": RECIPE})
    return folder, ablate_json("inspect", *CLEANED, "rule=words", cwd=folder)["variants"]["cleaned"]


def funnel(folder, *settings):
    return ablate_json("data", *CLEANED, *settings, cwd=folder)["variants"]["cleaned"]


@given(st.lists(st.floats(-1e6, 1e6) | st.integers(0, 3), min_size=1), st.floats(-10, 10))
def test_the_bins_give_exact_counts_at_every_point(values, threshold):
    values = np.array(values, float)
    points = grid(values, Bounds(max=threshold))
    assert threshold in points and len(points) < 50
    for index, point in enumerate(points):
        assert ((bins_of(values, points) <= 2 * index + 1) == (values <= point)).all()
        assert ((bins_of(values, points) < 2 * index + 1) == (values < point)).all()


def test_counts_equal_what_building_the_variant_without_a_rule_gives(inspected):
    folder, summary = inspected
    whole = funnel(folder)
    without = funnel(folder, "rules.words.min=0")
    rule = summary["rules"]["words"]
    assert (summary["documents_kept"], rule["documents"]) == (whole["documents_kept"], whole["dropped"]["words"])
    assert without["documents_kept"] - whole["documents_kept"] == rule["documents_beyond"] > 0
    assert without["tokens_kept"] - whole["tokens_kept"] == rule["tokens_beyond"]
    second = summary["rules"]["punctuated_lines"]
    assert second["documents"] == without["dropped"]["punctuated_lines"]
    assert rule["overlap"]["punctuated_lines"] == second["documents"] - whole["dropped"]["punctuated_lines"] > 0
    assert rule["domains"][0] == summary["domains"][0] == {"domain": "thin.example", "removed": 12, "documents": 12}
    edit = summary["rules"]["c4_lines"]["edit"]
    assert edit["characters_after"] < edit["characters_before"] and edit["examples"][0]["lines"][0].startswith("- ")


def test_an_edit_removes_the_tokens_that_the_funnel_loses(inspected):
    settings = ["source=jsonl", "source.path=crawl", "baseline=raw", "candidates=[c4_lines]"]
    before, after = (
        counts["tokens_kept"] for counts in ablate_json("data", *settings, cwd=inspected[0])["variants"].values()
    )
    assert [inspected[1]["rules"]["c4_lines"][key] for key in ("tokens_in", "tokens")] == [before, before - after]
    assert inspected[1]["rules"]["words"]["tokens_in"] == before


def test_a_rule_that_the_variant_lacks_is_tried_and_reads_only_its_own_signal(inspected):
    output = ablate_json("inspect", *CLEANED, "rule=t2_line_length_56", cwd=inspected[0])
    assert output["variants"]["cleaned + t2_line_length_56"]["rules"]["t2_line_length_56"]["documents_beyond"] > 0
    assert stages(output["computed"]) == {"signals", "select"}
    assert "Did you mean 'words'" in ablate("inspect", *CLEANED, "rule=wrods", cwd=inspected[0], status=2).stderr


def test_a_document_is_traced_by_its_url_or_id(inspected):
    printed = ablate("inspect", *CLEANED, "document=Thin.example/3/", cwd=inspected[0]).stdout
    assert "cleaned drops it at words" in printed and re.search(r"words +words +2 +min 100", printed)
    printed = ablate("inspect", *CLEANED, "document=hostile", cwd=inspected[0]).stdout
    assert "\\x1b[2J email@example.com" in printed
    assert "No document has" in ablate("inspect", *CLEANED, "document=absent", cwd=inspected[0], status=2).stderr


@pytest.mark.browser
def test_dragging_the_threshold_gives_the_count_that_the_pipeline_would(browser, inspected):
    page = browser.new_page(viewport={"width": 380, "height": 800}, offline=True)
    problems = []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.goto(Path(inspected[1]["page"]).as_uri())
    assert page.inner_text("#override") == "rules.words.min=100 rules.words.max=100000"
    assert f"removes {inspected[1]['rules']['words']['documents']} documents" in page.inner_text("#effect")
    assert HOSTILE[:40] in page.inner_text("#removed") and page.locator("img").count() == 0

    cut, box = page.locator(".cut").first.bounding_box(), page.locator("#bars").bounding_box()
    page.mouse.move(cut["x"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(cut["x"] + box["width"] / 5, box["y"] + 20)
    page.mouse.up()
    overrides = page.inner_text("#override").split()
    threshold = float(overrides[0].partition("=")[2])
    assert threshold > 100
    assert f"removes {funnel(inspected[0], *overrides)['dropped']['words']} documents" in page.inner_text("#effect")
    removed, kept = (
        [float(text.split(":")[0]) for text in page.locator(f"#{side} figcaption").all_inner_texts()]
        for side in ("removed", "kept")
    )
    assert max(removed) < threshold <= min(kept)

    page.select_option("#choice", label="c4_lines")
    assert "It changes" in page.inner_text("#rule") and not page.is_visible("#bars")
    assert (page.evaluate("document.documentElement.scrollWidth"), problems) == (380, [])
