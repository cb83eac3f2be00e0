import shutil
import socket
from dataclasses import replace
from pathlib import Path

import pytest
from support import write_files

from fineweb_ablate.config.compose import compose, outline
from fineweb_ablate.errors import UserError
from fineweb_ablate.store.command_line import CommandLine

EXPERIMENT = """
baseline: plain
variants:
  plain: {steps: [words]}
  long:
    extends: plain
    steps: [length, shout]
    pool: true
    rules:
      length: {signal: "inputs/mine.py:length", min: 5, args: {factor: 2}}
      shout: {edit: "inputs/mine.py:shout"}
  blocked:
    extends: plain
    against: long
    steps: [blocked_domain, graded, graded_hosts, casino]
    rules:
      blocked_domain: {args: {blocklist: inputs/hosts.txt}}
      graded: {signal: classifier, min: 1, args: {model: ./inputs/model.bin}}
      graded_hosts: {domains_of: graded, passing: {min: 2}, min: 0.1}
      casino: {datatrove: RegexFilter, args: {regex_exp: inputs/hosts.txt}}
  blend: {mix: {plain: 3, from_file: 1}}
"""
PLUGIN = """
def length(text, factor: float = 1, offset: int = 0):
    return factor * len(text) + offset

def shout(text):
    return text.upper()
"""
THRESHOLDS = """
dup_line_frac: 0.3
dup_n_grams: [[5, 0.1], [6, 0.1], [7, 0.1], [8, 0.1], [9, 0.1], [10, 0.1]]
top_n_grams: [[2, 0.2], [3, 0.2], [4, 0.2]]
language_score: 0.8
line_punct_thr: 0.1
min_avg_word_length: 3
max_avg_word_length: 10
max_non_alpha_words_ratio: 0.7
new_line_ratio: 0.3
stopwords: [de, la]
"""
FILES = {
    "conf/experiment/mine.yaml": EXPERIMENT,
    "conf/variant/from_file.yaml": "steps: [words]\nsource: {format: jsonl, path: inputs/good}",
    "inputs/mine.py": PLUGIN,
    "inputs/hosts.txt": "spam.example",
    "inputs/model.bin": "",
    "inputs/good/a.jsonl": "",
    "inputs/bad.parquet": "",
    "inputs/spa_Latn.yml": THRESHOLDS,
}
COMMAND_KEYS = ("good", "bad")


@pytest.fixture
def project(tmp_path, monkeypatch):
    write_files(tmp_path / "project", FILES)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def shape(experiment):
    """All of an experiment but its calls' arguments and its bounds."""
    recipes = {
        name: (
            replace(recipe, steps=()),
            [(step.name, type(step), step.call and step.call.name) for step in recipe.steps],
        )
        for name, recipe in experiment.recipes.items()
    }
    return replace(experiment, recipes=recipes)


@pytest.mark.parametrize(
    "arguments",
    [
        "experiment=mine",
        "experiment=mine variant=long seed=2 anneal=true",
        "-m experiment=mine experiment.variants.long.rules.length.args.factor=2,3",
        "-m experiment=mine experiment.variants.blend.mix.plain=1,3",
        "-m variant=raw scale.train.steps=100,200",
        "-m variant=fineweb2_rules language=spa_Latn language_configs=inputs rules.fw2_top_2gram.max=0.1,0.5",
        "baseline=from_file candidates=[c4,edu]",
        "good=inputs/good bad=inputs/bad.parquet",
    ],
)
def test_an_outline_equals_the_experiment_with_its_inputs_gone_and_from_any_folder(project, monkeypatch, arguments):
    overrides = tuple(word for word in arguments.split() if word != "-m")
    line = CommandLine(overrides, Path("conf"), multirun="-m " in arguments)
    composed, _ = compose(line, COMMAND_KEYS)

    shutil.rmtree(project / "inputs")
    monkeypatch.chdir(project.parent)
    outlined = outline(line, COMMAND_KEYS)

    assert list(map(shape, outlined)) == [shape(experiment) for experiment, _ in composed]
    assert outlined[0].command_line.config_dir == Path("conf")


def test_an_outline_runs_no_plug_in_and_keeps_the_arguments_as_given(project):
    (project / "inputs/mine.py").write_text("raise RuntimeError('It ran')")
    line = CommandLine(("experiment=mine",), Path("conf"))
    with pytest.raises(UserError, match="It ran"):
        compose(line)

    (experiment,) = outline(line)
    call = experiment.recipes["long"].steps[1].call
    assert (call.name, call.plugin, call.arguments) == ("inputs/mine.py:length", None, {"factor": 2})


def test_an_outline_does_not_fetch_thresholds(tmp_path, monkeypatch):
    monkeypatch.setenv("FINEWEB_ABLATE_CACHE", str(tmp_path))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("It used the network"))
    line = CommandLine(("variant=fineweb2", "language=spa_Latn", "language_configs=http://127.0.0.1/configs"))
    (experiment,) = outline(line)
    assert "fw2_stop_words" in [step.name for step in experiment.recipes["fineweb2"].steps]


def test_own_references_are_those_that_variants_name(project):
    (experiment,) = outline(CommandLine(("experiment=mine",), Path("conf")))
    assert experiment.references == {"long": "plain", "blocked": "long", "blend": "plain"}
    assert experiment.own_references == {"blocked": "long"}

    (rebased,) = outline(CommandLine(("experiment=mine", "baseline=blocked"), Path("conf")))
    assert rebased.own_references == {"blocked": "long"}

    (swept,) = outline(CommandLine(("experiment=mine", "rules.length.max=50,60"), Path("conf"), multirun=True))
    assert swept.own_references == {"blocked": swept.references["blocked"]}
    assert swept.sweep[swept.own_references["blocked"]].origin == "long"
