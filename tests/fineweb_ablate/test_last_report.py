"""A report is given again only while nothing that it rests on has changed."""

import io
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from support import FILTERED, RUN, ablate, ablate_json, compose, wait_until

from fineweb_ablate.commands import last_report, report
from fineweb_ablate.results.recall import recall_by_name
from fineweb_ablate.store import locks


@pytest.fixture
def judged():
    with patch.object(report, "findings_of", wraps=report.findings_of) as spy:
        yield spy


def test_an_unchanged_report_is_not_made_again_and_says_the_same(copy, judged):
    first = ablate("report", *RUN, "json=true", cwd=copy)
    second = ablate("report", *RUN, "json=true", cwd=copy)
    assert judged.call_count == 1
    assert (second.stdout, second.stderr) == (first.stdout, first.stderr)
    assert "Verdicts by" in second.stderr


def test_any_change_gives_a_new_report(copy, judged):
    def report_again(*overrides):
        judged.reset_mock()
        output = ablate_json("report", *RUN, *overrides, cwd=copy)
        assert judged.call_count == 1
        return output

    first = report_again()
    table = Path(first["tables"]["verdicts"]["csv"])
    table.unlink()
    report_again()
    assert table.exists()

    (kept,) = (copy / "workdir/reports/.shown").iterdir()
    kept.write_text(kept.read_text()[:100])
    assert report_again()["verdicts"] == first["verdicts"]

    assert report_again("experiment.min_gain=100")["verdicts"][FILTERED]["verdict"] == "drop"
    shutil.rmtree(min((copy / "workdir/store/eval").iterdir()))
    assert report_again("experiment.min_gain=100")["missing"]


def test_a_report_by_other_code_is_neither_given_nor_kept(copy, judged):
    def times_judged():
        ablate("report", *RUN, cwd=copy)
        return judged.call_count

    # As for a long `run`, during which the package is upgraded.
    with patch.object(last_report, "IMPORTED_AT_NS", 0):
        assert times_judged() == 1
    assert [times_judged(), times_judged()] == [2, 2]
    with patch.object(last_report, "library_versions", return_value={"scipy": "99"}):
        assert times_judged() == 3


def test_a_report_is_not_kept_with_the_files_of_one_that_was_made_at_the_same_time(copy):
    stored, config = recall_by_name(copy / "workdir", None), compose().config
    other = replace(stored, notes=["This is the other report."])
    started = []

    def start_the_other(*_):
        """This comes just after the first report's files are written."""
        if not started:
            started.append(threads.submit(report.report, other, config))
            wait_until(lambda: started[0].done() or waited_for_a_lock.called)

    with (
        patch.object(report, "record_evidence", start_the_other),
        patch.object(locks, "is_held", wraps=locks.is_held) as waited_for_a_lock,
        ThreadPoolExecutor() as threads,
    ):
        report.report(stored, config)
    page = Path(started[0].result().json["report"])
    assert other.notes[0] in page.read_text()
    assert report.report(stored, config).json["report"] == str(page)
    assert other.notes[0] not in page.read_text()


def test_every_file_of_the_store_that_a_report_looks_at_is_watched(copy):
    """This fails when reports come to read something new, which the last report's key must then cover."""
    stored = recall_by_name(copy / "workdir", None)
    with patch("os.stat", wraps=os.stat) as stat, patch("io.open", wraps=io.open) as opened:
        report.all_tables(report.findings_of(stored))
    paths = {Path(call.args[0]) for call in stat.mock_calls + opened.mock_calls if not isinstance(call.args[0], int)}
    looked_at = {path for path in paths if path.is_relative_to(stored.store.folder) and not path.is_dir()}
    with patch.object(last_report, "_states", wraps=last_report._states) as states:
        ablate("report", *RUN, cwd=copy)
    watched = [place for call in states.call_args_list for place in call.args[0]]
    assert len(looked_at) > 20
    assert not [path for path in looked_at if not any(map(path.is_relative_to, watched))]
