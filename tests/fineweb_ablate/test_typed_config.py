"""Configuration as people type it: headers of files, paths in overrides, and weights of mixtures."""

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from support import compose, write_files

from fineweb_ablate.config.overrides import adapt
from fineweb_ablate.errors import UserError

GLOBAL_EXPERIMENT = "experiment:\n  variants:\n    pii:\nscale: {train: {steps: 99}}\n"
PACKAGE = "# @package _global_\n"


@pytest.fixture
def read_experiment(tmp_path):
    def read(text):
        write_files(tmp_path, {"experiment/mine.yaml": text})
        return compose("experiment=mine", config_dir=tmp_path)

    return read


@pytest.mark.parametrize(
    "above", ["---\n", "--- ", "\n\n", "# My experiment\n", "%YAML 1.1\n---\r\n\r\n", "# A long licence.\n" * 40]
)
def test_the_package_line_counts_under_other_lines(read_experiment, above):
    experiment = read_experiment(above + PACKAGE + GLOBAL_EXPERIMENT)
    assert (experiment.variants, experiment.config.scale.train.steps) == (["pii"], 99)


def test_a_package_line_below_the_keys_is_named_as_the_cause(read_experiment):
    with pytest.raises(UserError, match=r"mine\.yaml has `# @package _global_` below its first key"):
        read_experiment(f"defaults: [_self_]\n{PACKAGE}{GLOBAL_EXPERIMENT}")


def parsed(value, multirun=False):
    override = OverridesParser.create().parse_override(adapt(f"rules.mine.args.files={value}", multirun))
    return list(override.sweep_iterator(override._convert_value)) if multirun else override.value()


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("b (2).txt", "b (2).txt"),
        ("list(2)", "list(2)"),
        ("[draft] it's #1, a=b&c.txt", "[draft] it's #1, a=b&c.txt"),
        ("[a.txt, b (2).txt, 3, 'c, d']", ["a.txt", "b (2).txt", 3, "c, d"]),
        ("[b (1,2).txt,it's.txt,[données]]", ["b (1,2).txt", "it's.txt", ["données"]]),
        ("{lists: [b (2).txt], one: C:/b (2).txt, min: 2}", {"lists": ["b (2).txt"], "one": "C:/b (2).txt", "min": 2}),
        ("[1, null, true]", [1, None, True]),
    ],
)
def test_a_path_needs_no_quotes_anywhere_in_a_value(typed, value):
    assert parsed(typed) == value


def test_the_paths_of_a_sweep_need_no_quotes():
    assert parsed("a.txt,b (2).txt,[c (3).txt,d]", multirun=True) == ["a.txt", "b (2).txt", ["c (3).txt", "d"]]
    assert parsed("range(1,3)", multirun=True) == [1, 2]


@given(st.lists(st.from_regex(r"[a-zé][a-zé =#&;!']{0,6}( \([0-9]\))?\.txt", fullmatch=True), min_size=1, max_size=3))
def test_file_names_come_through_as_typed(names):
    assert parsed(names[0]) == names[0]
    assert parsed(f"[{','.join(names)}]") == names


@pytest.mark.parametrize("value", ["[a,b", "{a: {b: 1}", "[1,,2]", "'a"])
def test_a_slip_in_brackets_or_quotes_is_not_taken_for_a_path(value):
    with pytest.raises(UserError):
        compose("variant=raw", f"classifier.request.stop={value}")


def test_a_blocklist_may_be_a_second_download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"b (2).txt": "spam.example"})
    recipe = compose("variant=base", "rules.blocked_domain.args.blocklist=b (2).txt").recipes["base"]
    (step,) = [step for step in recipe.steps if step.name == "blocked_domain"]
    assert step.call.arguments["blocklist"] == tmp_path / "b (2).txt"


def mixture(weights, *overrides, **options):
    return compose(f"experiment.variants.m={{mix: {weights}}}", *overrides, **options)


def test_weights_that_do_not_sum_to_one_are_kept_and_get_a_note():
    experiment = mixture("{raw: 0.2, pii: 0.2, heuristics: 0.2}")
    assert experiment.mixture_weights == {"m": {"raw": 0.2, "pii": 0.2, "heuristics": 0.2}}
    assert list(experiment.mixtures["m"].values()) == pytest.approx([1 / 3] * 3)
    assert experiment.notes == [
        "The weights of m sum to 0.6, not 1, so its tokens are 33.3% raw, 33.3% pii, 33.3% heuristics."
    ]
    assert mixture("{raw: 0.7, pii: 0.2, heuristics: 0.1}").notes == []


def test_a_swept_weight_tells_the_share_that_is_trained_on():
    key = "experiment.variants.m.mix.pii"
    experiment = mixture("{raw: 0.8}", f"{key}=0.2,0.8", multirun=True)
    assert [(variant.values, variant.shares, variant.trained_values) for variant in experiment.sweep.values()] == [
        ({key: "0.2"}, {key: 0.2}, {key: "0.2"}),
        ({key: "0.8"}, {key: 0.5}, {key: "0.5"}),
    ]
    assert experiment.notes == ["The weights of m mix.pii=0.8 sum to 1.6, not 1, so its tokens are 50% raw, 50% pii."]
