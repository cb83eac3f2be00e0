import json
import re
from threading import Barrier, Thread

import pytest
from support import ablate, ablate_json, jsonl, write_files
from teacher_server import TeacherServer

from data_pipeline.classifiers.teacher import parse_score

KEY = "dummy-key-0123456789"
LABEL = ["classifier", "label", "variant=raw", "source=jsonl", "source.path=crawl.jsonl"]


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("It has 2 examples.\nScore: 3", 3),
        ("**Score:** 4/5", 4),
        ("Educational score: 0.", 0),
        (" 5\n", 5),
        *((reply, None) for reply in ("Score: 3 or 4", "Score: 2.5", "Score: 3/10", "Score: 7", "Score: -1", "")),
        *((reply, None) for reply in ("Score: 1. No, score: 2", "I would say 3", "Score: N")),
    ],
)
def test_a_score_is_read_and_never_guessed(reply, score):
    assert parse_score(reply) == score


def test_an_endpoint_is_asked_at_once_retried_and_resumed_and_its_key_is_kept_nowhere(tmp_path, monkeypatch):
    write_files(tmp_path, {"crawl.jsonl": jsonl(f"Page {number} {{document}}" for number in range(30))})
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    together = Barrier(4, timeout=60)
    seen, answered = [], []

    def answer(prompt):
        if not (page := re.search(r"Page (\d+) {document}", prompt)):
            return 200, "Score: 3"
        number = int(page[1])
        seen.append(number)
        if len(seen) <= 4:
            together.wait()
            return 429, "Slow down"
        if len(answered) >= 12 and not (tmp_path / "paid").exists():
            return 401, f"The key {KEY} is out of credit"
        answered.append(number)
        return {7: (200, "Hard to say"), 8: (400, "Too long")}.get(number, (200, f"Score: {number % 6}"))

    with TeacherServer(answer) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        command = [*LABEL, "classifier.teacher=big", f"classifier.url={server.url}", "classifier.concurrency=4"]
        stopped = ablate(*command, cwd=tmp_path, status=2)
        assert "401" in stopped.stderr and KEY not in stopped.stderr + stopped.stdout
        (tmp_path / "paid").touch()
        output = ablate_json(*command, cwd=tmp_path)
        assert output["asked"] <= 23
        assert (output["scores"], output["unparsed"], output["refused"]) == ([5, 4, 4, 5, 5, 5], 1, 1)
        assert ablate_json(*command, "classifier.sample=5", "out=few.jsonl", cwd=tmp_path)["asked"] <= 1
        moved = ablate_json(*command, f"classifier.url={server.url}/", cwd=tmp_path)
        assert moved["asked"] == 1 and any(f"at {server.url} are used" in note for note in moved["notes"])
        server.shutdown()

    path, authorization, body = server.requests[0]
    assert (path, authorization, body["model"], body["temperature"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
        "big",
        0,
    )
    rows, few = (
        [*map(json.loads, (tmp_path / name).read_text().splitlines())] for name in ("labels.jsonl", "few.jsonl")
    )
    assert {row["id"]: row["score"] for row in rows} == {f"doc{n}": None if n in (7, 8) else n % 6 for n in range(30)}
    assert few == rows[:5]
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


@pytest.mark.models
def test_a_real_local_model_labels(tmp_path):
    rubric = "{document}\nRepeat this line and nothing else: Score: 3"
    write_files(tmp_path, {"crawl.jsonl": jsonl(["Hello.", "Good morning to you."]), "rubric.txt": rubric})
    settings = ["teacher=HuggingFaceTB/SmolLM2-135M-Instruct", "rubric=rubric.txt", "request.max_tokens=64"]
    output = ablate_json(*LABEL, *(f"classifier.{setting}" for setting in settings), cwd=tmp_path)
    rows = [*map(json.loads, (tmp_path / "labels.jsonl").read_text().splitlines())]
    assert all(row["reply"] and row["score"] == parse_score(row["reply"]) for row in rows)
    assert output["asked"] == sum(output["scores"]) + output["unparsed"] == 2
