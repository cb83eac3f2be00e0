from dataclasses import replace

import pytest
from support import ablate, compose, write_files

from data_pipeline.masks import Bounds
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.results.funnel import Supply
from fineweb_ablate.results.notes import on_repeats
from training.model import build_model


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def compose_file(tmp_path):
    def read(text, *overrides, **variant_files):
        files = {f"conf/variant/{name}.yaml": content for name, content in variant_files.items()}
        write_files(tmp_path, {"conf/experiment/mine.yaml": text, **files})
        return compose("experiment=mine", *overrides, config_dir=tmp_path / "conf")

    return read


def steps(experiment, variant):
    return {step.name: step for step in experiment.recipes[variant].steps}


def test_the_paper_scale_is_the_papers_model_and_schedule():
    import torch

    scale = compose("scale=paper").config.scale
    with torch.device("meta"):
        weights = build_model(scale.model, 50_256, 1).parameters()
    assert sum(weight.numel() for weight in weights) == scale.model.parameters == 1_713_639_424
    assert (scale.model.sequence_length, scale.train.steps, scale.tokens) == (2048, 13_500, 13_500 * 2_097_152)
    rates = [scale.train.learning_rate_at(step) for step in (250, 500, 7000, 13_500)]
    assert rates == pytest.approx([1.5e-4, 3e-4, 1.65e-4, 3e-5])
    assert scale.train.checkpoint_steps[-3:] == [12_000, 13_000, 13_500]
    assert scale.model.flops_per_token == pytest.approx(11.49e9, rel=1e-3)


@pytest.mark.parametrize(
    ("overrides", "name", "options"),
    [
        ([], "cosine_with_min_lr", {"min_lr": 3e-5}),
        (
            ["scale.train.schedule=wsd"],
            "warmup_stable_decay",
            {"num_decay_steps": 2600, "decay_type": "linear", "min_lr_ratio": 0.1},
        ),
    ],
)
def test_schedules_equal_transformers_at_every_step(overrides, name, options):
    import torch
    from transformers import get_scheduler

    train = compose("scale=paper", *overrides).config.scale.train
    (factor,) = get_scheduler(name, torch.optim.SGD([torch.zeros(1)], 3e-4), 500, 13_500, options).lr_lambdas
    # transformers starts the second one's warm-up from the final rate.
    steps = range(500 if overrides else 1, 13_501)
    assert list(map(train.learning_rate_at, steps)) == pytest.approx([3e-4 * factor(step) for step in steps])


@pytest.mark.parametrize(
    ("name", "parameters", "tokens"),
    [("20m", 21e6, 0.43e9), ("150m", 152e6, 3.1e9), ("400m", 404e6, 8.1e9), ("paper_350b", 1.71e9, 350e9)],
)
def test_the_ladder_has_the_sizes_that_it_names(name, parameters, tokens):
    scale = compose(f"scale={name}").config.scale
    assert (scale.model.parameters, scale.tokens) == pytest.approx((parameters, tokens), rel=0.02)


def test_fineweb_has_the_released_order():
    names = list(steps(compose("variant=fineweb"), "fineweb"))
    landmarks = ["blocked_domain", "language", "top_2gram", "words", "c4_lines", "short_lines", "minhash", "pii"]
    assert [name for name in names if name in landmarks] == landmarks


def test_variants_extend_add_remove_and_change_rules(compose_file):
    experiment = compose_file(
        """
baseline: start
variants:
  start: {steps: [language, fineweb_rules]}
  strict: {extends: start, rules: {short_lines: {max: 0.5}}}
  lean: {extends: strict, without: [language], steps: [pii], against: strict}
  filed:
""",
        "rules.short_lines.max=0.6",
        filed="{extends: pii, steps: [words], against: lean}",
    )
    assert steps(experiment, "start")["short_lines"].bounds == Bounds(max=0.6)
    assert steps(experiment, "lean")["short_lines"].bounds == Bounds(max=0.5)
    assert list(steps(experiment, "lean")) == [*list(steps(experiment, "start"))[1:], "pii"]
    assert list(steps(experiment, "filed")) == ["pii", "words"]
    assert [note.split()[1] for note in experiment.notes] == ["strict", "lean"]
    assert experiment.references == {"strict": "start", "lean": "strict", "filed": "lean"}


def test_a_variant_changes_the_sources_keys_or_brings_its_own(compose_file):
    text = "baseline: raw\nvariants: {raw: , wet: {source: {kind: wet}}, c4: {source: {format: jsonl, path: c4}}}"
    recipes = compose_file(text, "source=commoncrawl", "source.snapshots=[CC-MAIN-2019-18]").recipes
    assert recipes["wet"].source == replace(recipes["raw"].source, kind="wet")
    assert recipes["c4"].source == SourceConfig("jsonl", path="c4")


def test_a_new_bound_replaces_the_one_on_its_side():
    assert steps(compose("variant=base", "rules.language.min=0.5"), "base")["language"].bounds == Bounds(min=0.5)


def test_a_file_saved_on_windows_reads_alike_or_names_the_cause(compose_file):
    text = "# @package _global_\nexperiment:\n  variants:\n    pii:\nscale: {train: {steps: 99}}\n"
    assert compose_file(text.replace("\n", "\r\n")).config == compose_file(text).config
    assert list(compose_file("\ufeffvariants: {pii: }").recipes) == ["pii"]
    with pytest.raises(UserError, match="BOM"):
        compose_file("\ufeff" + text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variants: {a: {steps: [], step: []}}", "Unknown key experiment.variants.a.step. Did you mean 'steps'"),
        ("variants: {a: {steps: [], baseline: raw}}", "a.baseline. Choose from: against, enabled,"),
        ("variants: {a: {steps: [r], rules: {r: {signal: words, maximum: 1}}}}", "Did you mean 'max'"),
        ("variants: {a: {steps: [r], rules: {r: {signal: perplexity, model: m}}}}", "under args: rules.r.args.model"),
        ("variants: {raw: }\nseeds: 3", r"such as \[1,2,3\] for three seeds"),
        ("variants: {a: {steps: [c5]}}", "Unknown rule 'c5'"),
        ("variants: {a: {steps: [zzz]}}", "Unknown rule 'zzz'. docs/built-in-rules.md lists"),
        ("variants: {a: {steps: [pii, pii]}}", "pii comes twice"),
        ("variants: {a: {steps: [curly_bracket]}}", "needs the edit c4_lines"),
        ("variants: {a: {extends: raw, without: [pii]}}", "not among its steps"),
        ("variants: {a: {extends: raw, rules: {words: {min: 1}}}}", "would change nothing"),
        ("variants: {a: {extends: b}, b: {extends: a}}\nbaseline: a", "circle"),
        ("variants: {raw: , pii: }", "baseline must name one of the variants"),
        ("variants: {raw: , pii: {against: pii}}\nbaseline: raw", "against must name another variant"),
        ("variants: {raw: }\npool: [language]", "do not start with experiment.pool"),
        ("variants: {raw: , raw: }", "duplicate key raw"),
        ("variants: {base: {steps: [pii]}}", "has a recipe's name"),
        ("# @package _global_\nexperiment: {variants: {base: }}\nrules: {word: {min: 1}}", "rules.word would change"),
        ("variants: [", "mine.yaml"),
        ("- raw", "mine"),
        ("defaults:\n  - override /eval: quick\nvariants: {raw: }", 'must start with "# @package _global_"'),
    ],
)
def test_a_mistake_in_an_experiment_file_is_named(compose_file, text, message):
    with pytest.raises(UserError, match=message):
        compose_file(text)


def test_a_file_that_hydra_would_ignore_is_refused(compose_file):
    with pytest.raises(UserError, match="has the name of a packaged file"):
        compose_file("variants: {base: }", base="steps: [pii]")


@pytest.mark.parametrize("path", ["données/a b", "dump=2024/*.gz", "a,b", "2024", "it's"])
def test_a_path_needs_no_quoting(path):
    assert compose("source=warc", f"source.path={path}").config.source.path == path


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "Choose experiment=NAME"),
        ("run experiment=dmeo", "Unknown experiment 'dmeo'. Did you mean 'demo'?"),
        ("plan experiment=demo gpu-hours=1", "Unknown key gpu-hours. Did you mean 'gpu_hours'?"),
        ("plan experiment=demo scale.trian.steps=1", "Did you mean 'train'?"),
        ("data varaint=raw", "Unknown key varaint. Did you mean 'variant'?"),
        ("data variant=base rules.words.min=20,50", "rules.words.min has several values. To sweep over them, add -m."),
        ("data variant=raw experiment.seeds=1,2", "write 'experiment.seeds=[1,2]'"),
        ("run experiment=demo typo=1", "Unknown key typo"),
        ("run experiment=demo +typo=1", "Unknown key typo"),
        ("run experiment=demo +scale.train.step=1", "Unknown key scale.train.step"),
        ("run experiment=demo scale.train.steps=many", "scale.train.steps"),
        ("run experiment=demo experiment.seeds=[1,1]", "seeds must differ"),
        ("run experiment=demo variant=finweb", "Did you mean 'fineweb'?"),
        ("data variant=finweb", "Did you mean 'fineweb'?"),
        ("data variant=base rules.words.mni=1", "Unknown key rules.words.mni"),
        ("data variant=base rules.word.min=1", "rules.word"),
        ("data variant=base rules.short_lines.max=1", "would change nothing"),
        ("data variant=base rules.gopher_quality.min=1", "gopher_quality"),
        ("data variant=base rules.language.args.language=eng", "no language 'eng'"),
        ("data variant=raw rules.c5=[words]", "rules.c5 would change nothing"),
        ("data variant=raw experiment.seeds=3", "must be a list, such as [1,2,3]"),
        ("data variant=raw source=commoncrawl", "needs source.snapshots"),
        ("data variant=raw source=commoncrawl source.snapshots=[2019-18]", "not a snapshot's name"),
        (
            "data variant=raw source=wet source.path=a +source.name=b",
            "source=wet takes no name, which is for source=hub",
        ),
        ("data variant=raw source=warc source.path=nowhere://a", "Protocol not known"),
        ("data variant=raw source.screen_language=eng", "no language 'eng'"),
        ("data variant=raw source=warc", "needs source.path"),
        ("data variant=raw source.path=crawl", "Choose source=warc"),
        ("run experiment=demo source=warc source.path=nowhere", "nowhere"),
        ("run experiment=demo eval.data=nowhere", "nowhere"),
        ("run experiment=demo eval.tasks=[held_out]", "held_out is not a task"),
        ("run experiment=demo eval.held_out=nowhere.jsonl", "There is no file nowhere.jsonl"),
        ("run experiment=demo eval.held_out=null experiment.metric=held_out_bits_per_byte", "names no corpus"),
        ("run experiment=demo experiment.variants.base={scale:paper}", "Variants may differ only in data"),
        ("run experiment=demo experiment.variants.base={seed_offset:1}", "turns one seed into another"),
        ("run scores=a.csv", "scores is for the report command"),
        ("dashboard experiment=demo", "needs tracker=wandb"),
        ("run experiment=demo --config-dir nowhere", "nowhere"),
        ("eval eval.data=packaged eval.checkpoint=./no/such/model", "no/such/model"),
        ("report experiment=demo", "no scored run"),
        ("report", "workdir holds no experiment with results"),
        ("inspect baseline=raw candidates=[short_lines] rule=shortlines", "Did you mean 'short_lines'?"),
        ("export variant=raw", "out=DIR"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_before_any_work(arguments, message, tmp_path):
    refused = ablate(*arguments.split(), "json=true", cwd=tmp_path, status=2)
    assert message in refused.stderr
    assert refused.stdout == ""
    assert not list(tmp_path.rglob("manifest.json"))


def test_cfg_prints_the_configuration_and_writes_nothing(tmp_path):
    assert "steps: 13500" in ablate("run", "experiment=demo", "--cfg", "job", "scale=paper", cwd=tmp_path).stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("second_source", "budgets", "shares"), [("", 2, ["12%"]), ("", 100, []), (", source: {path: other}", 2, [])]
)
def test_a_mixture_that_draws_documents_twice_says_so(compose_file, second_source, budgets, shares):
    variants = f"raw:, clean: {{steps: [pii]{second_source}}}, half: {{mix: {{raw: 1, clean: 1}}}}"
    experiment = compose_file(f"baseline: raw\nvariants: {{{variants}}}", "source=jsonl", "source.path=crawl")
    # With twice the budget, each half draws a quarter of the pool. A sixteenth is drawn by both: an eighth of a run.
    supply = Supply(budgets * experiment.config.scale.tokens, 0)
    notes = on_repeats(experiment, {"raw": supply, "clean": supply})
    assert [note.split("up to ")[1].split()[0] for note in notes if "second copies" in note] == shares
