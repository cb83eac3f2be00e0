"""The rule in which a language model rewrites documents, from the command line and against a server on loopback."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from threading import Event, Thread
from types import SimpleNamespace

import pytest
from chat_server import PROMPT, Answer, RewritingServer, shout
from model_server import MODEL, ModelServer
from slurm_cluster import SLURM, running_slurm, wait_for_the_queue
from support import MICRO, ablate, ablate_json, compose, jsonl, read_export, write_files

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.candidates import Candidates
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.rewrites import rewrite_tasks

KEY = "dummy-key-0123456789"
# Document n has n + 3 words.
TEXTS = [f"page number {number}" + " word" * number for number in range(40)]
EXPERIMENT = """\
baseline: long
seeds: [1, 2]
variants:
  long: {steps: [size]}
  new: {extends: long, steps: [plain]}
"""
SOURCE = ["--config-dir", "conf", "experiment=mine", "source=jsonl", "source.path=crawl", *MICRO]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    crawl = {"crawl/a.jsonl": jsonl(TEXTS[::2], "a"), "crawl/b.jsonl": jsonl(TEXTS[1::2], "b")}
    write_files(tmp_path, crawl | {"plain.txt": PROMPT, "conf/experiment/mine.yaml": EXPERIMENT})
    return tmp_path


def arguments(server, *more, least_words=13):
    rule = f"rules.plain={{rewrite: plain.txt, args: {{model: org/M, url: {server.url}}}}}"
    return [*SOURCE, f"rules.size={{signal: words, min: {least_words}}}", rule, *more]


def counts_of(output, variant="new"):
    return output["variants"][variant]["rewrites"]["plain"]


def files_with_the_key(folder):
    return [file for file in folder.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


def test_only_survivors_are_sent_and_none_twice_whatever_changes(folder):
    with RewritingServer() as server, RewritingServer() as moved:
        counts = counts_of(ablate_json("data", *arguments(server), cwd=folder))
        assert sorted(server.paid) == sorted(TEXTS[10:])
        assert (counts["documents"], counts["rewritten"], counts["pieces"]) == (30, 30, 30)
        assert server.requests[0][0] == f"Bearer {KEY}"
        assert server.requests[0][1].items() >= {"model": "org/M", "temperature": 0, "max_tokens": 2048}.items()

        # The entries go, the files are put together, the server moves, the limit grows and a filter is loosened.
        ablate("gc", "forget=mine", "delete=true", cwd=folder)
        assert not list(folder.glob("**/store/rewrite/*"))
        shutil.rmtree(folder / "crawl")
        write_files(folder, {"crawl/all.jsonl": jsonl(TEXTS)})
        changed = arguments(moved, "rules.plain.args.request.max_tokens=4096", "variant=new", least_words=8)
        exported = ablate("export", *changed, "out=out", cwd=folder)
        assert sorted(moved.paid) == sorted(TEXTS[5:10])

    assert list(read_export(folder / "out")["text"]) == [text.upper() for text in TEXTS[5:]]
    assert "is model-written: org/M rewrote 35 of the 35 documents" in (folder / "out/README.md").read_text()
    assert KEY not in exported.stdout + exported.stderr
    assert not files_with_the_key(folder)

    assert not ablate_json("verify", cwd=folder)["damaged_replies"]
    log = max(folder.glob("**/replies/*/*.jsonl"), key=lambda file: file.stat().st_size)
    log.write_bytes(log.read_bytes().replace(b"PAGE", b"RAGE", 1))
    assert [row["replies"] for row in ablate_json("verify", cwd=folder, status=1)["damaged_replies"]] == [1]


def test_the_points_of_a_sweep_share_replies_even_when_they_work_at_once(folder):
    with RewritingServer() as server:
        sweep = arguments(server, "variant=new", "rules.size.min=8,13,18", "executor.workers=3")
        ablate("data", "-m", *sweep, cwd=folder)
    assert sorted(server.paid) == sorted(TEXTS[5:])
    assert len(list(folder.glob("**/store/rewrite/*"))) == 6
    # A log and an index for each file, and the question.
    assert len(list(folder.glob("**/store/replies/*/*"))) == 5


def test_replies_outlive_a_failure_that_quotes_the_key(folder):
    def until_the_credit_ends(piece):
        return shout(piece) if len(server.paid) < 12 else Answer(f"{KEY} is out of credit", status=402)

    with RewritingServer(until_the_credit_ends) as server:
        command = ["data", *arguments(server, "rules.plain.args.concurrency=2", "executor.workers=1")]
        stopped = ablate(*command, cwd=folder, status=2)
        assert "402" in stopped.stderr and KEY not in stopped.stderr
        assert not files_with_the_key(folder)
        server.answer = shout
        ablate(*command, cwd=folder)
    assert sorted(server.paid) == sorted(TEXTS[10:])


@pytest.mark.kills
def test_a_killed_worker_loses_only_the_request_under_way(folder):
    killed = []

    def kill_the_worker(piece):
        if len(server.paid) == 7 and not killed:
            (lock,) = folder.glob("**/.scratch/rewrite-*-*.lock")
            killed.append(piece)
            os.kill(int(json.loads(lock.read_text())["holder"].split()[1]), signal.SIGKILL)
        return shout(piece)

    with RewritingServer(kill_the_worker) as server:
        command = ["data", *arguments(server, "rules.plain.args.concurrency=1", "executor.workers=1")]
        assert "A worker died" in ablate(*command, cwd=folder, status=1).stderr
        ablate(*command, cwd=folder)
    assert Counter(server.paid) == Counter(TEXTS[10:] + killed)


def test_a_request_that_times_out_is_sent_again(folder):
    silent, has_ended = [TEXTS[35]], Event()

    def stay_silent_once(piece):
        if piece in silent:
            silent.remove(piece)
            has_ended.wait(60)
        return shout(piece)

    with RewritingServer(stay_silent_once) as server:
        output = ablate_json("data", *arguments(server, "rules.plain.args.timeout_seconds=1"), cwd=folder)
        sent = [body["messages"][0]["content"].partition("\n")[2] for _, body in server.requests]
        has_ended.set()
    assert counts_of(output)["rewritten"] == 30
    assert sent.count(TEXTS[35]) > 1


def test_a_server_that_wants_a_key_is_told_apart_from_a_wrong_key(folder, monkeypatch):
    with RewritingServer(lambda piece: Answer("Unauthorized", status=401)) as server:
        assert "No key was sent" not in ablate("data", *arguments(server), cwd=folder, status=2).stderr
        monkeypatch.delenv("OPENAI_API_KEY")
        assert "No key was sent" in " ".join(ablate("data", *arguments(server), cwd=folder, status=2).stderr.split())


def test_faulty_replies_are_counted_and_get_the_chosen_outcome(folder):
    faults = {
        TEXTS[10]: Answer("HALF", finish_reason="length"),
        TEXTS[11]: Answer(None),
        TEXTS[12]: Answer(None, refusal="No."),
        TEXTS[13]: Answer("SOME", finish_reason="content_filter"),
        TEXTS[14]: Answer("I'm sorry, but I can't assist with that."),
        TEXTS[15]: Answer("Too long", status=400),
    }
    with RewritingServer(lambda piece: faults.get(piece) or shout(piece)) as server:
        output = ablate_json("data", *arguments(server), cwd=folder)
        counts = counts_of(output)
        assert "Too long" in counts.pop("rejection")
        assert counts == {
            **{"model": "org/M", "documents": 30, "rewritten": 24, "dropped": 6, "pieces": 30},
            **{"cut_off": 1, "empty": 1, "refused": 4},
            "outcomes": {"cut_off": "drop", "empty": "drop", "refused": "drop"},
        }
        assert output["variants"]["new"]["dropped"]["plain"] == 6
        assert "4 were refused (the document is dropped)" in " ".join(output["notes"])

        sent = len(server.requests)
        outcomes = ["rules.plain.args.cut_off=keep", "rules.plain.args.refused=original"]
        ablate("export", *arguments(server, *outcomes, "variant=new", "out=out"), cwd=folder)
        assert len(server.requests) == sent
    expected = ["HALF", *TEXTS[12:16], *(text.upper() for text in TEXTS[16:])]
    assert sorted(read_export(folder / "out")["text"]) == sorted(expected)


def test_no_stub_becomes_text_and_a_further_attempt_sends_only_what_got_no_reply(folder):
    reasons = ["model_length", "max_tokens", "abort", "error", "insufficient_system_resource"]
    faults = {text: Answer("STUB", finish_reason=reason) for text, reason in zip(TEXTS[10:15], reasons, strict=True)}
    faults[TEXTS[15]] = Answer("Your balance is too low", status=400)
    with RewritingServer(lambda piece: faults.get(piece) or shout(piece)) as server:
        output = ablate_json("data", *arguments(server), cwd=folder)
        assert counts_of(output).items() >= {"rewritten": 24, "cut_off": 2, "refused": 4}.items()
        assert "raise rules.plain.args.attempt by one. The first: The server" in " ".join(output["notes"])

        faults.clear()
        sent = len(server.requests)
        second_attempt = arguments(server, "rules.plain.args.attempt=2")
        assert ablate_json("plan", *second_attempt, cwd=folder)["rewrite_totals"]["requests"] == 4
        output = ablate_json("data", *second_attempt, cwd=folder)
        assert counts_of(output).items() >= {"rewritten": 28, "cut_off": 2, "refused": 0, "rejection": None}.items()
        assert len(server.requests) == sent + 4


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Answer("HALF", finish_reason="length"), "Raise args.request.max_tokens"),
        (Answer("Your balance is too low", status=400), "Your balance is too low"),
    ],
)
def test_asking_stops_when_the_replies_are_of_no_use(folder, answer, message):
    shutil.rmtree(folder / "crawl")
    write_files(folder, {"crawl/all.jsonl": jsonl(TEXTS)})
    with RewritingServer(lambda piece: answer) as server:
        command = ["data", *arguments(server, "rules.plain.args.concurrency=2")]
        assert message in " ".join(ablate(*command, cwd=folder, status=2).stderr.split())
        assert len(server.requests) < 20
        server.answer = shout
        remedy = ["rules.plain.args.request.max_tokens=4096"] if answer.status == 200 else []
        assert counts_of(ablate_json(*command, *remedy, cwd=folder))["rewritten"] == 30


def test_plan_counts_the_requests_and_sends_none(folder):
    def plan(*more):
        sent = len(server.requests)
        output = ablate_json("plan", *arguments(server, *settings, *more), cwd=folder)
        assert len(server.requests) == sent
        (row,) = output["rewrites"]
        assert output["rewrite_totals"]["requests"] == row["requests"]
        return row

    settings = [f"rules.plain.args.{key}" for key in ("piece_characters=120", "input_price=2", "output_price=8")]
    with RewritingServer() as server:
        assert plan()["basis"] == "file_sizes"
        ablate("data", *arguments(server, *settings, "variant=long"), cwd=folder)
        unfiltered, counted = plan("rules.size.min=12"), plan()
        assert (unfiltered["basis"], counted["basis"]) == ("unfiltered", "counted")
        assert unfiltered["requests"] == counted["requests"] + 10
        assert counted["cost"] == (2 * counted["input_tokens"] + 8 * counted["output_tokens"]) / 1e6

        output = ablate_json("data", *arguments(server, *settings, "executor.workers=1"), cwd=folder)
        assert counts_of(output)["pieces"] > len(server.paid) == counted["requests"] > 30
        assert plan()["requests"] == 0
        shorter = plan("rules.size.min=0")
        assert (shorter["requests"], shorter["tokens_measured"], counted["tokens_measured"]) == (10, True, False)
        assert (
            "Rewriting: 10 requests"
            in ablate("plan", *arguments(server, *settings, "rules.size.min=0"), cwd=folder).stdout
        )


def test_plan_counts_no_stored_reply_for_text_that_an_edit_has_yet_to_change(folder):
    write_files(folder, {"edits.py": "def sign(text):\n    return text + ' signed'"})
    edited = ["rules.sign={edit: 'edits.py:sign'}", "experiment.variants.new.steps=[sign,plain]", "variant=new"]
    with RewritingServer() as server:
        ablate("data", *arguments(server, "variant=new"), cwd=folder)
        (row,) = ablate_json("plan", *arguments(server, *edited), cwd=folder)["rewrites"]
        server.paid.clear()
        ablate("data", *arguments(server, *edited), cwd=folder)
    assert (row["basis"], row["requests"], len(server.paid)) == ("unfiltered", 40, 30)


def test_inspect_shows_what_a_rewrite_changes(folder):
    with RewritingServer() as server:
        output = ablate_json("inspect", *arguments(server, "variant=new"), cwd=folder)
    rule = output["variants"]["new"]["rules"]["plain"]
    assert (rule["documents_in"], rule["edit"]["documents_changed"]) == (30, 30)
    assert len(server.paid) == 30


@pytest.mark.slow
def test_a_run_mixes_both_texts_and_keeps_out_held_out_text_in_either(folder, articles):
    """The model paraphrases one held-out text past recognition, and writes another by heart."""
    held_out, documents = articles[:12], articles[12:40]
    replies = {held_out[0].strip(): articles[50], documents[0].strip(): held_out[1]}
    experiment = EXPERIMENT + "  both: {mix: {long: 0.5, new: 0.5}}\n  later: {extends: new, pool: true}\n"
    shutil.rmtree(folder / "crawl")
    files = {"crawl/a.jsonl": jsonl([held_out[0], *documents]), "held_out.jsonl": jsonl(held_out)}
    write_files(folder, files | {"conf/experiment/mine.yaml": experiment})
    with RewritingServer(lambda piece: Answer(replies.get(piece) or piece[::-1])) as server:
        more = ["eval.held_out=held_out.jsonl", "rules.plain.args.piece_characters=100000", "experiment.seeds=[1]"]
        output = ablate_json("run", *arguments(server, *more), cwd=folder)
    assert output["scores"].keys() == {"long", "new", "both", "later"}
    assert output["rewrites"]["new"]["plain"]["rewritten"] == len(server.paid) == 29
    assert "kept out of training: 1 in long, 2 in new, 2 in later." in " ".join(output["notes"])
    assert output["overlap"].keys() >= {"long", "new"}
    page = Path(output["report"]).read_text()
    assert "rewritten by org/M, with the prompt plain.txt" in page and "is model-written" in page
    # A finished experiment needs neither the server nor the prompt.
    (folder / "plain.txt").unlink()
    assert ablate_json("report", cwd=folder)["rewrites"] == output["rewrites"]


def test_benchmark_text_that_the_model_writes_is_found_and_removed(folder):
    question = "Mia packs eleven pears into each crate and sells four crates at the market every Friday morning"
    write_files(folder, {"test.jsonl": json.dumps({"question": question})})
    steps = ["experiment.variants.new.steps=[plain,decontaminate]", "rules.decontaminate.decontaminate=[test.jsonl]"]
    with RewritingServer(lambda piece: Answer(question) if piece == TEXTS[20] else shout(piece)) as server:
        ablate("export", *arguments(server, *steps, "variant=new", "out=out"), cwd=folder)
    assert sorted(read_export(folder / "out")["text"]) == sorted(text.upper() for text in TEXTS[10:20] + TEXTS[21:])


@pytest.mark.slow
def test_select_keeps_a_rewrite_that_helps_and_its_recipe_needs_no_more_replies(folder, articles):
    spam = {f"buy cheap {number} " * 60 + "now": article for number, article in enumerate(articles[:60])}
    shutil.rmtree(folder / "crawl")
    write_files(folder, {"crawl/a.jsonl": jsonl(spam)})
    search = ["select.confirm_seeds=2", "eval.tasks=[]", "scale.train.checkpoint_every=20"]
    search += ["experiment.metric=held_out_bits_per_byte"]
    with RewritingServer(lambda piece: Answer(spam[piece])) as server:
        output = ablate_json("select", *arguments(server, *search, "experiment.allow_repeats=true"), cwd=folder)
        assert output["selected"] == ["new"]
        selected = ["--config-dir", "conf", "variant=selected", "source=jsonl", "source.path=crawl"]
        ablate("export", *selected, "count_tokens=false", "out=out", cwd=folder)
    assert sorted(server.paid) == sorted(spam)
    assert list(read_export(folder / "out")["text"]) == [article.strip() for article in spam.values()]


@pytest.mark.parametrize(
    "executor", [pytest.param("ray", marks=pytest.mark.ray), pytest.param("slurm", marks=pytest.mark.slurm)]
)
def test_a_clusters_workers_ask_with_the_key_and_store_it_nowhere(folder, tmp_path_factory, monkeypatch, executor):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with RewritingServer() as server:
        command = ["data", *arguments(server, "variant=new", "executor.workers=1")]
        if executor == "ray":
            ablate(*command, "executor=ray", cwd=folder, in_own_process=True)
        else:
            with running_slurm(tmp_path_factory.mktemp("slurm")):
                ablate(*command, SLURM, cwd=folder, in_own_process=True)
                wait_for_the_queue()
    assert sorted(server.paid) == sorted(TEXTS[10:])
    assert {authorization for authorization, _ in server.requests} == {f"Bearer {KEY}"}
    assert not files_with_the_key(folder)
    output = ablate_json(*command, cwd=folder)
    assert (output["computed"], counts_of(output)["rewritten"]) == ([], 30)


def test_a_cluster_jobs_copy_of_the_graph_knows_which_rules_rewrite(folder, monkeypatch):
    """That job writes the catalog, from which a report says that the text is model-written."""
    monkeypatch.chdir(folder)
    settings = arguments(SimpleNamespace(url="http://127.0.0.1:1/v1"))[2:]
    variant = Graph(compose(*settings, config_dir=folder / "conf")).variant("new")
    in_the_job = pickle.loads(pickle.dumps(variant))
    assert {rule: len(tasks) for rule, tasks in rewrite_tasks(in_the_job.shards).items()} == {"plain": 2}


@pytest.mark.models
def test_a_real_model_rewrites_and_its_counts_of_tokens_price_the_rest(folder):
    texts = ["the cat sat on teh mat.", "she go to school evry day."]
    prompt = "Correct the spelling of this sentence. Reply with the sentence alone.\n\n{document}"
    shutil.rmtree(folder / "crawl")
    write_files(folder, {"crawl/a.jsonl": jsonl(texts), "plain.txt": prompt})
    with ModelServer() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        command = arguments(server, f"rules.plain.args.model={MODEL}", "variant=new", least_words=1)
        cut_short = ablate_json("data", *command, "rules.plain.args.request.max_tokens=2", cwd=folder)
        command += ["rules.plain.args.request.max_tokens=40"]
        ablate("export", *command, "out=out", cwd=folder)
        server.shutdown()
    assert (counts_of(cut_short)["cut_off"], counts_of(cut_short)["dropped"]) == (2, 2)
    first, second = read_export(folder / "out")["text"]
    assert "on the mat" in first and "school every day" in second

    # Texts of the same length are priced at just what the server counted.
    write_files(folder, {"crawl/b.jsonl": jsonl([text[::-1] for text in texts], "b")})
    ablate("data", *command, "variant=long", cwd=folder)
    (row,) = ablate_json("plan", *command, cwd=folder)["rewrites"]
    assert row["requests"] == 2
    assert row["input_tokens"] == sum(usage["prompt_tokens"] for usage in server.usages[2:])
    assert row["output_tokens"] == sum(usage["completion_tokens"] for usage in server.usages[2:])


def test_planning_a_rewrite_does_not_load_the_http_client():
    code = "import sys, fineweb_ablate.cli, fineweb_ablate.commands.plan.command; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "data_pipeline.chat" in modules and "requests" not in modules


def test_a_candidate_that_rewrites_reads_only_what_the_candidates_before_it_keep():
    rule = "rules.plain={rewrite: plain.txt, args: {model: M, url: http://127.0.0.1:1/v1}}"
    candidates = Candidates(compose("baseline=raw", "candidates=[words,plain]", rule))
    words, plain = candidates.added
    assert candidates.recipe((words, plain)).pools == (1,)
    assert candidates.rewrites(plain) and not candidates.only_filters(plain)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"url=http://user:{KEY}@127.0.0.1:1/v1", "no password"),
        (f"key_variable={KEY}", "must name an environment variable"),
        (f"request.api_key={KEY}", "would be stored"),
        (f"api_key={KEY}", "Unknown key rules.plain.args.api_key"),
        ("request.stream=true", "cannot have stream"),
        ("request.max_tokens=0", "whole number"),
        ("empty=keep", "'drop', 'skip' or 'original'"),
        ("input_price=1", "both input_price and output_price"),
    ],
)
def test_wrong_settings_are_refused_without_quoting_a_secret(setting, message):
    rule = "rules.plain={rewrite: plain.txt, args: {model: M, url: http://127.0.0.1:1/v1}}"
    with pytest.raises(UserError, match=message) as refusal:
        compose("baseline=raw", "candidates=[plain]", rule, f"rules.plain.args.{setting}")
    assert KEY not in str(refusal.value)
