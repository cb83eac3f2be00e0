import json
import os

import crawl_server
import pytest
from huggingface_hub import constants

from data_pipeline.models import OnHub
from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.models import find_model, identity_of
from fineweb_ablate.inputs.network import NotFetched, offline
from fineweb_ablate.store.entries import MANIFEST, Entry
from fineweb_ablate.store.keys import key_of

FIRST, SECOND, THIRD = "a" * 40, "b" * 40, "d" * 40


@pytest.fixture
def publish(server, tmp_path, monkeypatch):
    """Moves a repository's main branch to a commit, on a loopback hub with an empty cache."""
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    commits = {}

    class Handler(crawl_server.Handler):
        def reply(self, status, body, headers, is_cut=False):
            super().reply(status, body, headers | {"X-Repo-Commit": commits.get(self.path, "")}, is_cut)

    server.RequestHandlerClass = Handler

    def publish(commit, repository="lab/model"):
        for revision in ("main", commit):
            for file in ("config.json", "tokenizer_config.json"):
                path = f"/{repository}/resolve/{revision}/{file}"
                server.files[path] = b"{}"
                commits[path] = commit

    return publish


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def start(store, name="lab/model"):
    return find_model("scale.start_from", name, store).identity


def tokenizer(store):
    return find_model("scale.tokenizer", "lab/model", store, "tokenizer_config.json").identity


def checkpoint(store, name="lab/model"):
    return find_model("eval.checkpoint", name, store, follow_latest=True).identity


def store_entry(store, stage, identity, counts, time):
    entry = Entry(store, stage, key_of(identity))
    entry.build({"identity": identity}, lambda folder: counts)
    os.utime(entry.path / MANIFEST, (time, time))


@pytest.mark.parametrize("name", ["lab/model", "gpt2"])
def test_a_starting_point_stays_at_its_commit_and_a_checkpoint_follows_the_latest(publish, store, tmp_path, name):
    publish(FIRST, name)
    assert start(store, name) == checkpoint(store, name) == f"{name}@{FIRST}"
    publish(SECOND, name)
    assert checkpoint(store, name) == f"{name}@{SECOND}"
    assert start(store, name) == checkpoint(store, f"{name}@{FIRST}") == f"{name}@{FIRST}"
    assert start(store, f"{name}@{SECOND}") == start(tmp_path / "new store", name) == f"{name}@{SECOND}"


def test_tokenizers_and_classifiers_stay_too(publish, store):
    for commit in (FIRST, SECOND):
        publish(commit)
        assert tokenizer(store) == identity_of(OnHub("lab/model"), store) == f"lab/model@{FIRST}"


def test_an_unpinned_store_takes_the_commit_of_its_latest_run(publish, store):
    for time, commit in enumerate([FIRST, SECOND]):
        publish(commit)
        store_entry(store, "train", {"start_from": key_of(checkpoint(store))}, {}, time)
    publish(THIRD)
    assert checkpoint(store) == f"lab/model@{THIRD}"
    assert start(store) == f"lab/model@{SECOND}"


def test_a_half_trained_run_counts(publish, store):
    publish(FIRST)
    state = store / "unfinished/train-key/checkpoints/5/checkpoint.json"
    state.parent.mkdir(parents=True)
    state.write_text(json.dumps({"format": 1, "run": {"start_from": key_of(checkpoint(store))}}))
    publish(SECOND)
    assert start(store) == f"lab/model@{FIRST}"


def test_without_the_hubs_cache_the_tokenizer_of_a_run_tells_the_commit(publish, store):
    for time, commit in enumerate([FIRST, SECOND]):
        store_entry(store, "tokenizer", {"files": f"lab/model@{commit}"}, {"fingerprint": f"print {time}"}, time)
    store_entry(store, "tokenizer", {"files": f"lab/other@{THIRD}"}, {"fingerprint": "print 0"}, 2)
    store_entry(store, "train", {"tokenizer": "print 0"}, {}, 0)
    publish(THIRD)
    assert tokenizer(store) == start(store) == f"lab/model@{FIRST}"


def test_offline_the_hubs_cache_answers(publish, store):
    publish(FIRST)
    with offline(), pytest.raises(NotFetched, match=r"scale\.start_from"):
        start(store)
    assert not store.exists()
    checkpoint(store)
    publish(SECOND)
    with offline():
        assert start(store) == checkpoint(store) == f"lab/model@{FIRST}"


def test_a_wrong_name_is_refused_and_not_pinned(publish, store):
    with pytest.raises(UserError, match=r"scale\.start_from: lab/model is neither a folder nor a model"):
        start(store)
    publish(FIRST)
    assert start(store) == f"lab/model@{FIRST}"
