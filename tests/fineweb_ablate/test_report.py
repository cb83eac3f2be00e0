from dataclasses import replace
from pathlib import Path

import pytest
from support import FILTERED, RUN, ablate

from fineweb_ablate.report.files import write_report
from fineweb_ablate.report.tables import all_tables
from fineweb_ablate.results.findings import Removed
from fineweb_ablate.results.recall import recall_by_name
from fineweb_ablate.results.stored import collect


@pytest.mark.browser
@pytest.mark.parametrize("width", [1200, 380])
def test_the_page_stands_alone_fits_and_keeps_names_as_text(browser, finished, width):
    output = finished[1]
    address = Path(output["report"]).as_uri()
    requests = []
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)

    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#verdicts h3").all_text_contents() == [
        f"{name} {row['verdict']}" for name, row in output["verdicts"].items()
    ]
    assert page.locator("i").count() == 0
    assert f"{output['verdicts'][FILTERED]['low']:+.4f}" in page.inner_text("#gains")
    assert "dropped by top_2gram\t-\t60" in page.inner_text("#funnel")
    assert "piqa" in page.inner_text("#tasks") and "vocab_size: 512" in page.text_content("#configuration")
    assert page.locator("#removed blockquote").all_text_contents()[0].startswith("buy cheap")
    assert "This is a screen" in page.inner_text("#notes")


@pytest.mark.browser
def test_a_removed_page_stays_text(browser, copy):
    text = "</blockquote><script>document.title = 'ran'</script><img src=x> {{ 1 + 1 }} \x1b[2J"
    experiment = recall_by_name(copy / "workdir", "mine")
    findings = replace(collect(experiment), removed=[Removed(FILTERED, "words", "javascript:alert(1)", text)])
    report = write_report(findings, all_tables(findings), "mine", experiment.store.folder)
    page = browser.new_page(offline=True)
    page.goto(report.page.as_uri())
    assert page.locator("#removed :is(script, img, a)").count() == 0
    assert page.text_content("#removed blockquote") == text.replace("\x1b", "\\x1b")


def test_the_terminal_shows_verdicts_intervals_and_the_path(finished, copy):
    printed = ablate("report", *RUN, cwd=copy).stdout
    verdict = finished[1]["verdicts"][FILTERED]
    (row,) = (
        line
        for line in printed.splitlines()
        if f"{verdict['low']:+.4f} {verdict['high']:+.4f}" in " ".join(line.split())
    )
    assert FILTERED in row and verdict["verdict"] in row
    assert printed.endswith(f"Report: {copy}/workdir/reports/mine.html\n")
