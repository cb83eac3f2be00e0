"""Verdicts on runs, allowing for the looks that the store remembers."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.catalog import Judging
from fineweb_ablate.results.findings import RunResult
from fineweb_ablate.results.looks import Look, record_looks
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.verdicts.decide import judge_runs, paper_rule
from fineweb_ablate.verdicts.metrics import METRICS

# A variant's run, and its reference's under the same seed.
Pair = tuple[RunResult, RunResult]
# For each variant, its row as the JSON output has it.
Verdicts = dict[str, dict[str, Any]]


def pairs_of(runs: Sequence[RunResult], variant: str, reference: str) -> list[Pair]:
    references = {result.run.seed: result for result in runs if result.run.variant == reference}
    return [
        (result, references[result.run.seed])
        for result in runs
        if result.run.variant == variant and result.run.seed in references
    ]


def judge(
    *,
    runs: Sequence[RunResult],
    missing: Mapping[Run, str],
    references: Mapping[str, str],
    judging: Judging,
    store: Path,
    subjects: Mapping[str, str | None],
    too_costly: Collection[str] = (),
    unchanged: Collection[str] | None = None,
) -> Verdicts:
    """Compare each variant with its reference, and remember that as a look.

    `subjects` has a key for each comparison that no seed changes. `too_costly` and `unchanged` are as for `decide`.
    """
    if not references:
        return {}
    metric = judging.metric
    pairs = {variant: pairs_of(runs, variant, reference) for variant, reference in references.items()}
    looks = record_looks(store, {variant: _look(pairs[variant], metric, subjects.get(variant)) for variant in pairs})
    frame = judge_runs(
        {result.run: METRICS[metric].sign * result.score(metric) for result in runs},
        str(judging.baseline),
        against=references,
        min_gain=judging.min_gain,
        too_costly=too_costly,
        unchanged=unchanged,
        look={variant: look + judging.earlier_looks for variant, look in looks.items()},
    )
    rows = frame.astype(object).where(frame.notna(), None).set_index("variant").to_dict("index")

    verdicts: Verdicts = {}
    for variant, reference in references.items():
        missing_seeds = dict.fromkeys(run.seed for run in missing if run.variant in (variant, reference))
        verdicts[variant] = rows[variant] | {
            "missing_seeds": list(missing_seeds),
            "tokens_removed": None,
            "item_error": None,
        }
        if pairs[variant] and rows[variant]["verdict"] != "no_change":
            verdicts[variant]["paper_rule"] = _by_the_papers_rule(pairs[variant], metric)
    return verdicts


def _by_the_papers_rule(pairs: Sequence[Pair], deciding_metric: str) -> str | None:
    """The paper compares accuracy at the last checkpoint."""
    metric = "aggregate" if pairs[0][0].last.get("aggregate") is not None else deciding_metric
    gain = fmean(run.last[metric] - reference_run.last[metric] for run, reference_run in pairs)
    return paper_rule(METRICS[metric].sign * gain)


def _look(pairs: Sequence[Pair], metric: str, subject: str | None) -> Look:
    return Look(
        subject=subject,
        pairs=sorted(key_of(sorted(run.key for run in pair)) for pair in pairs),
        scores=key_of(sorted(run.score(metric) for pair in pairs for run in pair)),
    )
