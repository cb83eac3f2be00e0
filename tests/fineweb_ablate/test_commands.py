"""The registry of commands, and what follows from it."""

import re
import shlex
from operator import attrgetter
from pathlib import Path

import pytest
from support import OWN, ablate, ablate_json, compose

from fineweb_ablate.cli import main
from fineweb_ablate.commands.keys import command_keys, notes_on_ignored_keys
from fineweb_ablate.commands.registry import COMMANDS, load
from fineweb_ablate.config.overrides import SHORT_KEYS
from fineweb_ablate.graph.variant import VariantGraph
from fineweb_ablate.store.command_line import CommandLine
from fineweb_ablate.store.tasks import Task

DEVELOPMENT = (Path(__file__).parents[2] / "docs" / "development.md").read_text()
MANUAL = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_help_shows_its_keys_and_an_example_that_uses_none_of_anothers(command, capsys):
    with pytest.raises(SystemExit):
        main([command.name, "--help"])
    printed = capsys.readouterr().out
    assert f"fineweb-ablate {command.example}" in printed and all(key.help in printed for key in command.keys)
    name, *words = shlex.split(command.example)
    assert name == command.name
    assert notes_on_ignored_keys(command, CommandLine(command.as_overrides(words))) == []
    assert callable(load(command.answer)) and f"| `{name}" in MANUAL


def test_every_declared_key_is_a_setting():
    config = compose().config
    for key in {key.name for command in COMMANDS.values() for key in command.keys}:
        attrgetter(SHORT_KEYS.get(key, key))(config)
    with pytest.raises(AttributeError):
        attrgetter("select.bugdet")(config)


def test_the_keys_that_released_records_leave_out_are_still_left_out():
    """Otherwise a command line would get another record than the one that holds its runs."""
    released = "out inputs retrain delete forget plan tracker classifier tail rule document discover good bad select"
    assert set(command_keys()) >= {*released.split(), "budget", "format", "count_tokens"}
    assert not {"eval", "scores", "experiment", "source", "rules", "scale"} & set(command_keys())


@pytest.mark.parametrize(
    ("command", "override", "note"),
    [
        ("data", "budget=2000", "data ignores budget, which is for: run, plan, select."),
        ("plan", "select.budget=2000", "plan ignores select.budget, which is for: select."),
        ("status", "+plan.mfu=0.3", "status ignores plan.mfu, which is for: plan."),
        ("gc", "experiment=demo", "gc ignores experiment: it is about the whole store."),
        ("plan", "executor=slurm", None),
        ("select", "budget=50", None),
    ],
)
def test_a_key_that_the_command_would_ignore_gets_a_note(command, override, note):
    assert notes_on_ignored_keys(COMMANDS[command], CommandLine((override,))) == ([note] if note else [])


def test_the_note_reaches_the_user_and_a_misleading_key_is_refused(tmp_path):
    assert "plan ignores budget" in ablate_json("plan", "budget=2000", cwd=tmp_path)["notes"][0]
    assert "delete is for the gc command" in ablate("plan", "delete=true", cwd=tmp_path, status=2).stderr
    mistyped = ablate("plan", "executor=slurm", "executor.stages.trian.hours=1", cwd=tmp_path, status=2)
    assert "Did you mean 'train'" in mistyped.stderr


def test_plan_and_status_find_the_manuals_new_stage(shards, monkeypatch):
    names = {}
    exec(re.search(r"### A stage.*?```python\n(.*?)```", DEVELOPMENT, re.DOTALL)[1], names)
    stage, funnel_tasks = names["LINES"], VariantGraph.funnel_tasks.fget

    def with_lines(variant):
        lines = [Task(stage, variant.label("lines", shard), {"texts": shard.texts}) for shard in variant.shards]
        return [*funnel_tasks(variant), *lines]

    monkeypatch.setattr(VariantGraph, "funnel_tasks", property(with_lines))
    row = ablate_json("plan", *OWN, cwd=shards)["stages"]["lines"]
    assert row["left"] == 5 and row["cpu_hours"] > 0
    assert {"name": "lines", "total": 5}.items() <= next(
        row for row in ablate_json("status", *OWN, cwd=shards)["rows"] if row["name"] == "lines"
    ).items()
