import json
import re
from importlib.util import find_spec

import numpy as np
import pytest
import yaml
from support import MICRO, ablate, ablate_json, compose, jsonl, read_export, read_jsonl_gz, write_files

from data_pipeline import DataError
from data_pipeline.signals.language import language_score
from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.assets import fetch

ROWS = ["source=jsonl", "source.path=rows.jsonl", "language_model=lid.176.ftz"]


@pytest.fixture
def spanish(shared):
    """The documents that FineWeb2 kept."""
    return [row["text"] for row in read_jsonl_gz(shared / "text/fineweb2-spa.jsonl.gz") if not row.get("filter_reason")]


@pytest.mark.parity
@pytest.mark.parametrize("code", ["spa", "deu"])
def test_the_rules_match_94_per_cent_of_the_published_decisions(shared, tmp_path, code):
    rows = read_jsonl_gz(shared / f"text/fineweb2-{code}.jsonl.gz")
    write_files(tmp_path, {"rows.jsonl": jsonl(row["text"] for row in rows)})
    settings = [f"language={code}_Latn", f"language_configs={shared}/fineweb2-configs", "count_tokens=false"]
    ablate("export", "variant=fineweb2_rules", *ROWS, *settings, "out=out", cwd=tmp_path)
    kept = set(read_export(tmp_path / "out").id)
    assert np.mean([(f"doc{n}" in kept) == (not row.get("filter_reason")) for n, row in enumerate(rows)]) >= 0.94


@pytest.mark.slow
def test_the_recipe_repairs_deduplicates_and_rehydrates_and_held_out_text_decides(shared, tmp_path, spanish, articles):
    broken = f"{spanish[1]}\nEscriba a ana@correo.es sobre la informaciÃ³n del año."
    crawl = jsonl([*[spanish[0]] * 5, broken, *spanish[2:25], *articles[:3]])
    write_files(tmp_path, {"rows.jsonl": crawl, "test.jsonl": jsonl(spanish[30:34])})
    settings = ["language=spa_Latn", f"language_configs={shared}/fineweb2-configs", *ROWS]
    ablate("export", "variant=fineweb2", *settings, "out=out", "count_tokens=false", cwd=tmp_path)
    table = read_export(tmp_path / "out")
    assert table[table.copies > 1][["minhash_cluster_size", "copies"]].values.tolist() == [[5, 5]]
    assert table.set_index("id").text["doc5"].endswith("email@example.com sobre la información del año.")
    assert set(table.language) == {"spa_Latn"} and not set(table.text) & set(articles)

    settings += [setting for setting in MICRO if "eval.tasks" not in setting] + ["experiment.seeds=[1]"]
    settings += ["experiment=fineweb2", "eval=held_out", "eval.held_out=test.jsonl"]
    # Long enough to reach the documents in which the variants differ.
    settings += ["scale.train.steps=150", "scale.train.checkpoint_every=150"]
    output = ablate_json("run", *settings, cwd=tmp_path)
    assert output["metric"] == "held_out_bits_per_byte" and all(row["delta"] for row in output["verdicts"].values())
    supply = ablate_json("plan", *settings, cwd=tmp_path)["supply"]
    assert supply["fineweb2"]["tokens"] > supply["filtered"]["tokens"]


@pytest.mark.slow
def test_derived_thresholds_keep_other_good_text_and_drop_most_bad_text(shared, tmp_path, spanish):
    bad = [row["text"] for row in read_jsonl_gz(shared / "text/fineweb2-spa.jsonl.gz") if row.get("filter_reason")]
    write_files(
        tmp_path,
        {"rows.jsonl": jsonl(spanish[:150]), "new.jsonl": jsonl(spanish[150:], "good") + jsonl(bad[:100], "bad")},
    )
    derived = ablate_json("thresholds", "variant=raw", "language=spa_Latn", *ROWS, "out=mine", cwd=tmp_path)
    assert {"de", "la", "y"} <= set(derived["thresholds"]["stopwords"])
    settings = ["language=spa_Latn", "language_configs=mine", *ROWS, "source.path=new.jsonl", "count_tokens=false"]
    ablate("export", "variant=fineweb2_rules", *settings, "out=out", cwd=tmp_path)
    kept = read_export(tmp_path / "out").id.str.startswith("good")
    assert kept.sum() > 0.8 * len(spanish[150:]) and (~kept).sum() < 40


@pytest.mark.slow
def test_chinese_is_split_into_words_and_a_missing_splitter_is_named(shared, tmp_path):
    thresholds = yaml.safe_load((shared / "fineweb2-configs/spa_Latn.yml").read_text())
    files = {
        f"mine/{name}.yml": json.dumps(thresholds | {"stopwords": ["的", "了"]}) for name in ("cmn_Hani", "tha_Thai")
    }
    write_files(tmp_path, files | {"rows.jsonl": jsonl(["我们今天去了北京的图书馆。"])})
    command = ["inspect", "variant=fineweb2_rules", "document=doc0", "language_configs=mine", *ROWS]
    (match,) = ablate_json(*command, "language=cmn_Hani", cwd=tmp_path)["variants"]["fineweb2_rules"]["matches"]
    values = {step["rule"]: step["value"] for step in match["steps"]}
    assert (values["fw2_words"], values["fw2_stop_words"], values["fw2_punctuated_lines"]) == (7, 2, 1)
    assert not find_spec("pythainlp")
    assert "pythainlp" in ablate(*command, "language=tha_Thai", cwd=tmp_path, status=2).stderr.lower()


def test_thresholds_come_from_a_url_once_and_an_override_wins(shared, server, tmp_path, monkeypatch):
    monkeypatch.setenv("FINEWEB_ABLATE_CACHE", str(tmp_path))
    published = (shared / "fineweb2-configs/spa_Latn.yml").read_bytes()
    server.files["/configs/spa_Latn.yml"] = re.sub(b"punct_thr: .*", b"punct_thr: -1", published).replace(
        b"- su\n", b"- no\n"
    )
    settings = ["variant=fineweb2_rules", f"language_configs={server.url}/configs"]
    steps = compose(*settings, "language=spa_Latn", "rules.fw2_top_2gram.max=0.5").recipes["fineweb2_rules"].steps
    assert [step.bounds.max for step in steps[:3]] == [0.252, 0.5, 0.14]
    assert "no" in steps[0].call.arguments["stop_words"]
    assert [file.read_bytes() for file in tmp_path.rglob("*.yml")] == [server.files["/configs/spa_Latn.yml"]]
    with pytest.raises(UserError, match=r"no thresholds for deu_Latn.*`fineweb-ablate thresholds`"):
        compose(*settings, "language=deu_Latn")


def test_a_model_without_scripts_serves_only_a_languages_main_one():
    model, mixed = fetch("lid.176.ftz"), "Esta casa es muy grande. This house is very large and old."
    assert language_score("यह घर बहुत बड़ा है।", "hin_Deva", model).language_score > 0.9
    with pytest.raises(DataError, match="no language 'hin_Latn'"):
        language_score("Yeh ghar bahut bada hai.", "hin_Latn", model)
    scores = [[language_score(mixed, code, model, first)[0] for code in ("es", "en")] for first in (False, True)]
    assert min(scores[0]) > 0 and sorted(scores[1]) == [0, max(scores[0])]


@pytest.mark.slow
def test_a_languages_tasks_are_lm_evals():
    from lm_eval.tasks import TaskManager

    known = set(TaskManager().all_tasks)
    for language, count in {"spa_Latn": 4, "cmn_Hani": 3, "ita_Latn": 4}.items():
        tasks = compose("variant=raw", "eval=language", f"language={language}").config.eval.tasks
        assert len(known & set(tasks)) == len(tasks) == count


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("variant=fineweb2", "need a language"),
        ("variant=fineweb2 language=es", "spa_Latn"),
        ("variant=raw eval=language language=hin_Latn", "no task for language=hin_Latn. Use eval=held_out"),
        ("variant=raw eval=held_out", "held_out must name a corpus"),
        ("experiment.variants.a.steps=[rehydrate]", "needs the deduplication fw2_minhash"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=re.escape(message)):
        compose(*settings.split())
