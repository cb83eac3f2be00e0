"""The verdicts of a factorial experiment, from its store alone."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fineweb_ablate.experiment.factorial import Factorial
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.catalog import Catalog, StoredExperiment
from fineweb_ablate.results.findings import RunResult
from fineweb_ablate.results.judge import Verdicts
from fineweb_ablate.results.looks import Look, record_looks
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.verdicts.decide import COLUMNS, paper_rule
from fineweb_ablate.verdicts.effects import judge_effects
from fineweb_ablate.verdicts.metrics import METRICS


def judge_factorial(
    experiment: StoredExperiment, runs: Sequence[RunResult], missing: Mapping[Run, str], too_costly: Collection[str]
) -> tuple[Verdicts, list[str]]:
    """A verdict for each candidate, and the notes on them. The confirming runs play no part in it."""
    catalog, factorial = experiment.catalog, experiment.catalog.factorial
    assert factorial
    runs = [result for result in runs if result.run.variant in factorial.runs]
    measured, warnings = _effects(experiment, factorial, runs, too_costly) if runs else ({}, [])

    verdicts = {}
    for name in factorial.candidates:
        row: dict[str, Any] = {column: None for column in COLUMNS if column != "variant"}
        row |= {"verdict": "inconclusive", "seeds": 0, "reference_seeds": 0, "paired": False, "look": 1}
        if name in factorial.unchanged:
            row |= {"verdict": "no_change", "delta": 0.0, "low": 0.0, "high": 0.0}
        verdicts[name] = {
            **row,
            **measured.get(name, {}),
            "against": catalog.judging.baseline,
            "missing_seeds": [run.seed for run in missing if run.variant in factorial.runs],
            "tokens_removed": None,
            "item_error": None,
        }
    meaning = (
        f"This is a factorial design of {len(factorial.runs)} runs, each with some of the candidates. A candidate's "
        "delta is its mean gain over the states that the others have in those runs, and not its gain alone."
    )
    return verdicts, [meaning, *warnings, *factorial.notes, *_on_chosen_recipe(factorial, verdicts)]


def _effects(
    experiment: StoredExperiment, factorial: Factorial, runs: Sequence[RunResult], too_costly: Collection[str]
) -> tuple[Verdicts, list[str]]:
    import numpy as np

    from fineweb_ablate.verdicts.regression import Fit

    judging, names = experiment.catalog.judging, factorial.measured
    design = np.array([[name in factorial.combinations[result.run.variant] for name in names] for result in runs])
    scores = [METRICS[judging.metric].sign * result.score(judging.metric) for result in runs]
    look = 1
    # Fewer runs give no interval to act on.
    if Fit(design, np.array(scores)).degrees_of_freedom:
        keys = sorted(result.key for result in runs)
        seen = Look(subject=_subject(experiment.catalog, names), pairs=keys, scores=key_of(sorted(scores)))
        look = record_looks(experiment.store.folder, {"design": seen})["design"]
    frame, warnings = judge_effects(
        design,
        np.array(scores),
        filters=names,
        labels=[str(result.run) for result in runs],
        min_gain=judging.min_gain,
        too_costly=too_costly,
        look=look + judging.earlier_looks,
    )
    # The paper compares accuracy at the last checkpoint.
    if all(result.last.get("aggregate") is not None for result in runs):
        gains = Fit(design, np.array([result.last["aggregate"] for result in runs])).effects
        frame["paper_rule"] = list(map(paper_rule, gains))
    return frame.astype(object).where(frame.notna(), None).set_index("variant").to_dict("index"), warnings


def _subject(catalog: Catalog, names: Sequence[str]) -> str:
    """A key of the question that is the same for any design and seeds."""
    supplies = sorted(catalog.recipes[name].supply for name in names if name in catalog.recipes)
    scale = catalog.keyed_settings["scale"]
    return key_of(["factorial", supplies, scale["model"], scale["train"]])


def _on_chosen_recipe(factorial: Factorial, verdicts: Verdicts) -> list[str]:
    if not factorial.chosen:
        return []
    steps = factorial.combinations[factorial.chosen]
    note = (
        f"The chosen recipe is {factorial.chosen}. Its effects add up to "
        f"{sum(verdicts[name]['delta'] or 0 for name in steps):+.4g}, which the choosing flatters. Its own verdict is "
        "from fresh seeds."
    )
    if others := [name for name, row in verdicts.items() if row["verdict"] == "keep" and name not in steps]:
        note += f" It lacks {', '.join(others)}: a better candidate excludes them, or too few tokens would be left."
    return [note]
