"""The discover command: proposes rules that would make a bad corpus more like a good one, as an experiment."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import RenderableType
from xxhash import xxh3_64_intdigest

from data_pipeline.discovery import Statistic, compare
from data_pipeline.operations import SIGNALS
from fineweb_ablate.commands.destinations import checked_yaml_file
from fineweb_ablate.commands.discover_forecast import EVAL_GROUP, Forecasts, forecast_rules
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.config.portable import as_variant, as_yaml, language_settings, source_settings
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.calls import Call, bind
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.forecast import FORECAST_FORMAT
from fineweb_ablate.stages.measure import MEASURE
from fineweb_ablate.store.user_files import write_user_file
from fineweb_ablate.text import counted
from fineweb_ablate.workflow.documents import Documents
from fineweb_ablate.workflow.order import Workflow

DEFAULT_OUT = "conf/experiment/discovered.yaml"
FEWEST_DOCUMENTS = 40
STATISTICS_SHOWN = 15
# The name that the bad corpus has in the written experiment.
BASELINE = "unfiltered"


def discover(experiment: Experiment, documents: Documents, workflow: Workflow) -> Outcome:
    config, settings = experiment.config, experiment.config.discover
    if not (settings.good and settings.bad):
        raise UserError("discover needs good= and bad=, each a variant, a recipe, a file or a folder.")
    out = checked_yaml_file(config, DEFAULT_OUT, "discover writes an experiment")
    arguments = _arguments_by_operation(config.language)
    calls = [bind(operation, None, arguments[operation]) for operation in arguments]
    # The first call splits words, and so fails now if the language has no splitter.
    calls[0].try_out()
    good = _measure(_sample(settings.good, documents, config), calls, documents, config)
    bad_texts = _sample(settings.bad, documents, config)
    bad = _measure(bad_texts, calls, documents, config)
    signals = [column for call in calls for column in call.operation.columns]
    statistics = compare(signals, good, bad)

    notes = list(experiment.notes)
    kept_by_signal = {
        statistic.signal: statistic.bounds.allow(bad[:, signals.index(statistic.signal)])
        for statistic in statistics
        if statistic.bounds and statistic.is_confirmed
    }
    forecasts = forecast_rules(workflow, bad_texts, kept_by_signal, notes) if kept_by_signal else None
    gains = forecasts.gains if forecasts else {}

    distinct = [statistic for statistic in statistics if statistic.is_confirmed and not statistic.copy_of]
    proposed = _best_first(distinct, gains)[: settings.proposals]
    rules = {
        f"found_{statistic.signal}": _rule(statistic, arguments[SIGNALS[statistic.signal]]) for statistic in proposed
    }
    rows = {
        statistic.signal: _row(statistic, is_proposed=statistic in proposed, forecast=gains.get(statistic.signal))
        for statistic in statistics
    }
    summary: dict[str, Any] = {
        "documents": {"good": len(good), "bad": len(bad)},
        "statistics": list(rows.values()),
        "rules": rules,
        "forecast": {"target": forecasts.target} if forecasts else None,
        "out": None,
    }

    if rules:
        text = _experiment_file(experiment.recipes[settings.bad], rules, config)
        summary["out"] = str(write_user_file(out, text, config.store))
        command = f"fineweb-ablate run --config-dir {out.parent.parent} experiment={out.stem}"
        wrote = f"Wrote {counted(len(rules), 'rule')} to {out}."
        conclusion = f"{wrote} A difference is not yet a gain, so test {'it' if len(rules) == 1 else 'them'}: {command}"
    else:
        conclusion = "Nothing is proposed: no threshold removes clearly more of the bad corpus than of the good one."
        if out.exists():
            notes.append(f"{out} is from an earlier command.")
    title = f"{len(statistics)} statistics of {len(good):,} good and {len(bad):,} bad documents. The farthest apart:"
    shown = [row for rank, row in enumerate(rows.values()) if rank < STATISTICS_SHOWN or row["proposed"]]
    display: list[RenderableType] = [title, render(_table(shown))]
    if forecasts and proposed:
        display += [_describe_ranking(forecasts), render(_ranking([rows[statistic.signal] for statistic in proposed]))]
    return Outcome(json=summary, display=[*display, conclusion], notes=notes)


def _arguments_by_operation(language: str | None) -> dict[str, dict[str, str]]:
    """The operations whose signals are compared."""
    for_words = {"language": language} if language else {}
    return {"gopher": for_words, "line_shape": for_words, "line_length": {}, "surface": {}}


def _sample(corpus: str, documents: Documents, config: Config) -> list[str]:
    """The texts of the sampled documents, in a random order."""
    # A copy is no further evidence.
    texts = {document.text for document in documents.sample(corpus, config.discover.documents, seed=0)}
    if len(texts) < FEWEST_DOCUMENTS:
        raise UserError(f"{corpus} has {len(texts)} distinct documents, and discover needs {FEWEST_DOCUMENTS}.")
    return sorted(texts, key=xxh3_64_intdigest)


def _measure(texts: Sequence[str], calls: Sequence[Call], documents: Documents, config: Config) -> np.ndarray:
    """A row for each text, with a column for each of the calls' signals."""
    return documents.values_of(
        MEASURE,
        texts=texts,
        identity={"calls": [call.identity(config.store) for call in calls]},
        context={"calls": calls},
    )


def _best_first(statistics: Sequence[Statistic], gains: Mapping[str, float | None]) -> list[Statistic]:
    """By forecast gain. Those without one come last, and keep their order."""
    known = {signal: gain for signal, gain in gains.items() if gain is not None}
    return sorted(statistics, key=lambda statistic: -known.get(statistic.signal, -np.inf))


def _rule(statistic: Statistic, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The statistic's threshold, as a rule is written in the configuration."""
    rule: dict[str, Any] = {"signal": statistic.signal}
    if statistic.bounds and statistic.bounds.min is not None:
        rule["min"] = statistic.bounds.min
    if statistic.bounds and statistic.bounds.max is not None:
        rule["max"] = statistic.bounds.max
    if arguments:
        rule["args"] = dict(arguments)
    return rule


def _row(statistic: Statistic, is_proposed: bool, forecast: float | None) -> dict[str, Any]:
    return _rule(statistic, arguments={}) | {
        "distance": statistic.distance,
        "bad_removed": statistic.bad_removed,
        "good_removed": statistic.good_removed,
        "copy_of": statistic.copy_of,
        "confirmed": statistic.is_confirmed,
        "proposed": is_proposed,
        "forecast": forecast,
    }


def _table(rows: Sequence[Mapping[str, Any]]) -> Table:
    columns = [
        Column("signal"),
        Column("distance", ".3f"),
        Column("keeps"),
        Column("removes of bad", ".1%"),
        Column("of good", ".1%"),
        Column(""),
    ]
    cells = []
    for row in rows:
        outcome = None
        if row["proposed"]:
            outcome = "proposed"
        elif row["copy_of"]:
            outcome = f"near-copy of {row['copy_of']}"
        cells.append([row["signal"], row["distance"], _keeps(row), row["bad_removed"], row["good_removed"], outcome])
    return Table(columns, cells)


def _describe_ranking(forecasts: Forecasts) -> str:
    return (
        "The proposals, by their forecast gain over the bad corpus, in bits per byte: positive is better. A forecast "
        f"comes from token counts alone, as a unigram model's score on {forecasts.target}, and is never a verdict."
    )


def _ranking(rows: Sequence[Mapping[str, Any]]) -> Table:
    columns = [Column("signal"), Column("keeps"), Column("forecast", FORECAST_FORMAT)]
    return Table(columns, [[row["signal"], _keeps(row), row["forecast"]] for row in rows])


def _keeps(row: Mapping[str, Any]) -> str | None:
    return next((f"{side} {row[side]:g}" for side in ("min", "max") if side in row), None)


def _experiment_file(bad: Recipe, rules: Mapping[str, Any], config: Config) -> str:
    """The YAML of an experiment that tests each rule on the bad corpus, and then all of them together."""
    # A rule that an earlier command proposed may be among the corpus's steps.
    taken = {step.name for step in bad.steps}
    rules = {_unused_name(name, taken): rule for name, rule in rules.items()}
    variants = {BASELINE: as_variant(bad, config)}
    variants |= {name: {"extends": BASELINE, "steps": [name]} for name in rules}
    if len(rules) > 1:
        variants["all_found"] = {"extends": BASELINE, "steps": list(rules)}
    source = source_settings(bad.source)
    values = {
        "defaults": [{"override /source": source["format"]}, {"override /eval": EVAL_GROUP}],
        "source": source,
        **language_settings(config),
        "rules": rules,
        "experiment": {"baseline": BASELINE, "variants": variants},
    }
    return f"# @package _global_\n{as_yaml(values)}"


def _unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_again"
    return name
