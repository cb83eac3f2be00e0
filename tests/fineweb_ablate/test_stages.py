import os
import pickle

import pytest
from support import compose, write_files

from fineweb_ablate.errors import UserError
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.forecast import target_task
from fineweb_ablate.stages.mix import MIX
from fineweb_ablate.stages.registry import all_stages
from fineweb_ablate.store.tasks import walk


def test_stages_of_one_name_have_one_version_and_cost():
    first_of_name = {}
    for stage in all_stages():
        first = first_of_name.setdefault(stage.name, stage)
        assert (stage.version, stage.cost_per_page) == (first.version, first.cost_per_page)
    assert {"select", "measure", "changes", "train"} <= first_of_name.keys()
    assert [stage.name for stage in all_stages() if stage.runs_first] == ["ngrams"]


def test_every_stage_can_be_sent_to_a_worker():
    assert pickle.loads(pickle.dumps(all_stages())) == all_stages()


def test_a_graph_uses_only_registered_stages_and_knows_the_size_of_its_streams(tmp_path):
    graph = Graph(compose("experiment=demo", "anneal=true", "anneal.candidate_share=0.3", f"workdir={tmp_path}"))
    assert {task.stage for task in walk([*graph.stream_tasks, *graph.contamination_tasks])} <= set(all_stages())
    mix = graph.stream(graph.chosen_runs[-1])
    # Each of the two ingredients ends with one more token, as a target.
    assert MIX.tokens_written(mix) == graph.config.scale.tokens + 2


def test_a_tokenizer_or_a_benchmark_that_is_edited_while_its_task_waits_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(
        tmp_path, {"words/tokenizer.json": "{}", "items/piqa.validation.jsonl": "{}", "mine.yaml": "task: mine"}
    )
    settings = ["scale.tokenizer=words", "eval.data=items", "eval.tasks=[piqa,mine.yaml]"]
    graph = Graph(compose("experiment=demo", *settings))
    target = target_task(graph.config, graph.tokenizer)
    readers = {
        "words/tokenizer.json": [graph.tokenizer],
        "items/piqa.validation.jsonl": [graph.items["piqa"], target],
        "mine.yaml": [graph.items["mine.yaml"], target],
    }
    for name, tasks in readers.items():
        modified = (tmp_path / name).stat().st_mtime_ns
        os.utime(name, ns=(0, 0))
        for task in tasks:
            with pytest.raises(UserError, match=f"{name} has changed since the command began"):
                task.assignment(graph.store).check_unchanged()
        os.utime(name, ns=(modified, modified))
