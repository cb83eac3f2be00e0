"""`classifier label` stops early, with the cause, when the teacher gives no scores."""

from threading import Thread

import pytest
from support import ablate, ablate_json, jsonl, write_files
from teacher_server import TeacherServer

from fineweb_ablate.commands.classifier.label import FIRST_DOCUMENTS, TRIAL_DOCUMENT

DOCUMENTS = 100
THINKING = (200, "<think>Let me weigh this. Perhaps Score: 2, but")
SCORED = (200, "<think>Hm.</think> Score: 3")


@pytest.fixture
def teacher(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with TeacherServer(lambda prompt: SCORED) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def command(teacher, tmp_path):
    write_files(tmp_path, {"crawl.jsonl": jsonl(f"Page {number}." for number in range(DOCUMENTS))})
    source = ["variant=raw", "source=jsonl", "source.path=crawl.jsonl"]
    return ["classifier", "label", *source, "classifier.teacher=big", f"classifier.url={teacher.url}"]


def error_of(command, folder):
    return " ".join(ablate(*command, cwd=folder, status=2).stderr.split())


def test_a_teacher_that_only_thinks_fails_the_trial(teacher, command, tmp_path):
    teacher.answer = lambda prompt: THINKING
    error = error_of(command, tmp_path)
    assert "spends its tokens on reasoning" in error and "classifier.request.max_tokens" in error
    assert len(teacher.requests) == 1 and not list(tmp_path.rglob("manifest.json"))

    teacher.answer = lambda prompt: SCORED
    assert ablate_json(*command, cwd=tmp_path)["scores"][3] == DOCUMENTS


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (THINKING, "spends its tokens on reasoning"),
        ((200, ""), "reply is empty"),
        ((200, "Hard to say"), "does not state one whole score"),
        ((400, "Too long"), "lower classifier.characters"),
    ],
)
@pytest.mark.slow
def test_first_replies_without_scores_stop_the_command_but_not_the_next(teacher, command, tmp_path, reply, cause):
    teacher.answer = lambda prompt: SCORED if TRIAL_DOCUMENT in prompt else reply
    assert cause in error_of(command, tmp_path)
    assert len(teacher.requests) <= 1 + FIRST_DOCUMENTS and not (tmp_path / "labels.jsonl").exists()

    teacher.answer = lambda prompt: SCORED
    assert ablate_json(*command, cwd=tmp_path)["scores"][3] == DOCUMENTS


@pytest.mark.slow
def test_a_few_unfinished_replies_are_explained_and_do_not_outlive_their_limit(teacher, command, tmp_path):
    teacher.answer = lambda prompt: THINKING if "7." in prompt.partition("Page")[2][:4] else SCORED
    output = ablate_json(*command, cwd=tmp_path)
    assert output["unparsed"] == 10 and any("For 10 of them: The teacher spends" in note for note in output["notes"])
    assert ablate_json(*command, cwd=tmp_path)["asked"] == 0

    teacher.answer = lambda prompt: SCORED
    assert ablate_json(*command, "classifier.request.max_tokens=4096", cwd=tmp_path)["unparsed"] == 0
    assert teacher.requests[-1][2]["max_tokens"] == 4096
