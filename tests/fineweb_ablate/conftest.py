import shutil
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from forked_workers import forking_workers
from support import EXPERIMENT, MISHAPS, OWN_RECIPE, RUN, SHADOWING_FILES, ablate_json, jsonl, require, write_files


@pytest.fixture(scope="session", autouse=True)
def quick_workers():
    with forking_workers():
        yield


@pytest.fixture(scope="session", autouse=True)
def figures_drawn_once():
    """Figures are half of a small report's time, and most tests report the same runs again."""
    from fineweb_ablate.report import files

    def remembering(draw):
        drawn = {}

        def figures(findings):
            shown = repr(replace(findings, notes=(), settings={}, departures=(), removed=()))
            if shown not in drawn:
                drawn[shown] = draw(findings)
            return drawn[shown]

        return figures

    kinds = ("gain_figures", "sweep_figures", "curve_figures")
    # Only the page's writer gets these, so tests of the plots themselves draw every time.
    plots = SimpleNamespace(**{kind: remembering(getattr(files.plots, kind)) for kind in kinds})
    with patch.object(files, "plots", plots):
        yield


@pytest.fixture(scope="session")
def finished(tmp_path_factory, articles):
    """A researcher's folder after one `run`, and that run's output. Tests must not change it."""
    folder = tmp_path_factory.mktemp("finished")
    spam = [f"buy cheap {number} " * 200 for number in range(60)]
    crawl = {"crawl/a.jsonl": jsonl(articles[:30] + spam, "a"), "crawl/b.jsonl": jsonl(articles[25:60], "b")}
    write_files(folder, SHADOWING_FILES | crawl | {"conf/experiment/mine.yaml": EXPERIMENT})
    return folder, ablate_json("run", *RUN, cwd=folder)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


@pytest.fixture
def shards(tmp_path, articles):
    """Five input files, a to e, and the recipe `own`, which keeps four of each one's five documents."""
    crawl = {
        f"crawl/{name}.jsonl": jsonl([*articles[4 * n : 4 * n + 4], "Short"], name) for n, name in enumerate("abcde")
    }
    write_files(tmp_path, SHADOWING_FILES | crawl | {"mine.py": MISHAPS, "conf/variant/own.yaml": OWN_RECIPE})
    return tmp_path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    require(chromium, "there is no chromium on the PATH")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)
