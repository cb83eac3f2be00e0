"""Verdicts on runs, allowing for the looks that the store remembers."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.results.findings import RunResult
from fineweb_ablate.results.looks import Look, record_looks
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.verdicts.decide import decide, paper_rule
from fineweb_ablate.verdicts.metrics import METRICS

Pair = tuple[RunResult, RunResult]


def pairs_of(runs: Sequence[RunResult], variant: str, reference: str) -> list[Pair]:
    references = {result.run.seed: result for result in runs if result.run.variant == reference}
    return [
        (own, references[own.run.seed]) for own in runs if own.run.variant == variant and own.run.seed in references
    ]


def judge(
    runs: Sequence[RunResult],
    missing: Mapping[Run, str],
    references: Mapping[str, str],
    baseline: str,
    metric: str,
    config: Config,
    subjects: Mapping[str, str],
    **options: Any,
) -> dict[str, dict[str, Any]]:
    """`subjects` has a key for each comparison that no seed changes. `options` go to `decide`."""
    import pandas as pd

    if not references:
        return {}
    pairs = {name: pairs_of(runs, name, reference) for name, reference in references.items()}
    looks = record_looks(config.store, {name: _look(own, metric, subjects.get(name)) for name, own in pairs.items()})
    scores = [(*result.run, METRICS[metric].sign * result.score(metric)) for result in runs]
    frame = decide(
        pd.DataFrame(scores, columns=["variant", "seed", "score"]),
        baseline,
        against=references,
        min_gain=config.experiment.min_gain,
        look={name: look + config.experiment.earlier_looks for name, look in looks.items()},
        **options,
    )
    rows = frame.astype(object).where(frame.notna(), None).set_index("variant").to_dict("index")
    for name, reference in references.items():
        rows[name]["missing_seeds"] = list(dict.fromkeys(r.seed for r in missing if r.variant in (name, reference)))
        if pairs[name] and rows[name]["verdict"] != "no_change":
            # The paper compares accuracy at the last checkpoint.
            theirs = "aggregate" if runs[0].last.get("aggregate") is not None else metric
            gain = fmean(own.last[theirs] - other.last[theirs] for own, other in pairs[name])
            rows[name]["paper_rule"] = paper_rule(METRICS[theirs].sign * gain)
    return {name: rows[name] | {"tokens_removed": None, "item_error": None} for name in references}


def _look(pairs: Sequence[Pair], metric: str, subject: str | None) -> Look:
    keys = sorted(key_of(sorted(run.key for run in pair)) for pair in pairs)
    return Look(subject=subject, pairs=keys, scores=key_of(sorted(run.score(metric) for pair in pairs for run in pair)))
