"""The discover command: proposes rules that would make a bad corpus more like a good one, as an experiment."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from data_pipeline.discovery import Statistic, compare
from data_pipeline.operations import SIGNALS
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.config.portable import as_variant, as_yaml, language_settings, source_settings
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.calls import bind
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.stages.measure import MEASURE
from fineweb_ablate.store.user_files import check_replaceable, write_own
from fineweb_ablate.workflow.documents import Documents

FEWEST_DOCUMENTS = 40
STATISTICS_SHOWN = 15
BASELINE = "unfiltered"


def discover(experiment: Experiment, documents: Documents) -> Outcome:
    config, settings = experiment.config, experiment.config.discover
    if not (settings.good and settings.bad):
        raise UserError("discover needs good= and bad=, each a variant, a recipe, a file or a folder.")
    if not (out := Path(config.out or "conf/experiment/discovered.yaml")).name.endswith(".yaml"):
        raise UserError("discover writes an experiment: give out=conf/experiment/NAME.yaml.")
    check_replaceable(out, config.store)
    words = {"language": config.language} if config.language else {}
    given = {"gopher": words, "line_shape": words, "line_length": {}, "surface": {}}
    calls = [bind(name, None, arguments) for name, arguments in given.items()]
    calls[0].try_out()

    def values(corpus: str) -> np.ndarray:
        # A copy is no further evidence.
        texts = {document.text for document in documents.sample(corpus, settings.documents, 0)}
        if len(texts) < FEWEST_DOCUMENTS:
            raise UserError(f"{corpus} has {len(texts)} distinct documents, and discover needs {FEWEST_DOCUMENTS}.")
        identity = {"calls": [call.identity(config.store) for call in calls]}
        return documents.values_of(MEASURE, sorted(texts, key=xxh3_64_intdigest), identity, {"calls": calls})

    good, bad = values(settings.good), values(settings.bad)
    statistics = compare([column for call in calls for column in call.operation.columns], good, bad)
    proposed = [own for own in statistics if own.is_confirmed and not own.copy_of][: settings.proposals]
    rules = {f"found_{own.signal}": _rule(own, given[SIGNALS[own.signal]]) for own in proposed}
    summary: dict[str, Any] = {
        "documents": {"good": len(good), "bad": len(bad)},
        "statistics": [_row(own, own in proposed) for own in statistics],
        "rules": rules,
        "out": None,
    }
    said = "Nothing is proposed: no threshold removes clearly more of the bad corpus than of the good one."
    if rules:
        summary["out"] = str(write_own(out, _experiment(experiment, settings.bad, rules), config.store))
        command = f"fineweb-ablate run --config-dir {out.parent.parent} experiment={out.stem}"
        said = f"Wrote {len(rules)} rules to {out}. A difference is not yet a gain, so test them: {command}"
    notes = [*experiment.notes]
    if not rules and out.exists():
        notes.append(f"{out} is from an earlier command.")
    shown = [row for rank, row in enumerate(summary["statistics"]) if rank < STATISTICS_SHOWN or row["proposed"]]
    title = f"{len(statistics)} statistics of {len(good):,} good and {len(bad):,} bad documents. The farthest apart:"
    return Outcome(summary, [title, render(_table(shown)), said], notes)


def _rule(statistic: Statistic, arguments: Mapping[str, Any]) -> dict[str, Any]:
    bounds = {side: value for side in ("min", "max") if (value := getattr(statistic.bounds, side, None)) is not None}
    return {"signal": statistic.signal, **bounds, **({"args": dict(arguments)} if arguments else {})}


def _row(statistic: Statistic, is_proposed: bool) -> dict[str, Any]:
    figures = {key: getattr(statistic, key) for key in ("distance", "bad_removed", "good_removed", "copy_of")}
    return _rule(statistic, {}) | figures | {"confirmed": statistic.is_confirmed, "proposed": is_proposed}


def _table(rows: Sequence[Mapping[str, Any]]) -> Table:
    def cells(row: Mapping[str, Any]) -> list[Any]:
        keeps = next((f"{side} {row[side]:g}" for side in ("min", "max") if side in row), None)
        outcome = "proposed" if row["proposed"] else f"near-copy of {row['copy_of']}" if row["copy_of"] else None
        return [row["signal"], row["distance"], keeps, row["bad_removed"], row["good_removed"], outcome]

    shares = Column("removes of bad", ".1%"), Column("of good", ".1%")
    return Table(
        [Column("signal"), Column("distance", ".3f"), Column("keeps"), *shares, Column("")], [*map(cells, rows)]
    )


def _experiment(experiment: Experiment, bad: str, rules: Mapping[str, Any]) -> str:
    """Each rule on the bad corpus, and then all of them."""
    recipe = experiment.recipes[bad]
    source, baseline = source_settings(recipe.source), as_variant(recipe, experiment.config)
    # A rule that an earlier command found may be among its steps.
    taken = {step.name for step in recipe.steps}
    rules = {
        next(n for n in (name + "_again" * k for k in count()) if n not in taken): own for name, own in rules.items()
    }
    variants = {BASELINE: baseline} | {name: {"extends": BASELINE, "steps": [name]} for name in rules}
    if len(rules) > 1:
        variants["all_found"] = {"extends": BASELINE, "steps": list(rules)}
    values = {
        "defaults": [{"override /source": source["format"]}, {"override /eval": "by_scale"}],
        "source": source,
        **language_settings(experiment.config),
        "rules": rules,
        "experiment": {"baseline": BASELINE, "variants": variants},
    }
    return f"# @package _global_\n{as_yaml(values)}"
