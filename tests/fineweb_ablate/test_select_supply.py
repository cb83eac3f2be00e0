"""`select` tries just those candidates that training would accept."""

import pytest
from support import MICRO, ablate, ablate_json, jsonl, write_files

from fineweb_ablate.commands.select.search import Search

pytestmark = pytest.mark.slow

EXPERIMENT = """\
baseline: raw
variants:
  raw:
  few: {steps: [few], rules: {few: {signal: 'plugins.py:is_marked', min: 1}}}
  rehydrated:
    steps: [marked, exact_dedup, repeat]
    rules:
      marked: {signal: 'plugins.py:is_marked', min: 1}
      repeat: {rehydrate: exact_dedup, copies: [[1, 3]]}
"""
PLUGINS = "def is_marked(id):\n    return int(id.startswith('marked'))\n"
SETTINGS = ["-cd", "conf", "experiment=mine", "source=jsonl", "source.path=crawl", *MICRO, "executor.workers=1"]
# A step then reads 32 tokens.
ONE_SEQUENCE = ["scale.train.batch_size=1", "scale.runtime.micro_batch_size=1"]


@pytest.fixture
def trainable(monkeypatch):
    """Has a search only ask which of its candidates can be trained, and gathers those."""
    names = []

    def only_ask(search, candidates):
        ruled_out = search.rule_out(0, (), candidates)
        names[:] = [name for name in candidates if name not in ruled_out]
        # The guess from the masks, which lays out the combinations, agrees with the built data.
        assert names == [name for name in candidates if search.may_train(0, (name,))]
        return ()

    monkeypatch.setattr(Search, "run", only_ask)
    return names


def write_experiment(folder, marked, others):
    files = {"crawl/marked.jsonl": jsonl(marked, "marked"), "crawl/others.jsonl": jsonl(others, "other")}
    write_files(folder, files | {"plugins.py": PLUGINS, "conf/experiment/mine.yaml": EXPERIMENT})
    return ablate_json("data", *SETTINGS, cwd=folder)["variants"]["few"]["tokens_kept"]


def budget_of(tokens):
    return [*ONE_SEQUENCE, f"scale.train.steps={tokens // 32}"]


def test_separators_and_copies_count(tmp_path, articles, trainable):
    tokens_kept = write_experiment(tmp_path, [f"Page {number}" for number in range(200)], articles[:10])
    ablate("select", *SETTINGS, *budget_of(tokens_kept + 100), cwd=tmp_path)
    assert trainable == ["few", "rehydrated"]
    ablate("select", *SETTINGS, *budget_of(tokens_kept + 300), cwd=tmp_path)
    assert trainable == ["rehydrated"]


def test_held_out_documents_do_not_count(tmp_path, articles, trainable):
    tokens_kept = write_experiment(tmp_path, articles[:8], articles[8:30])
    write_files(tmp_path, {"held.jsonl": jsonl(articles[:4])})
    settings = [*SETTINGS, *budget_of(tokens_kept - 100), "eval.held_out=held.jsonl"]
    ablate("select", *settings, cwd=tmp_path)
    assert trainable == ["rehydrated"]
    assert "Variant few has" in ablate("train", *settings, "variant=few", cwd=tmp_path, status=2).stderr
