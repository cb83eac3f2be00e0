"""Verdicts on runs, allowing for the looks that the store remembers."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.catalog import Judging
from fineweb_ablate.results.findings import RunResult
from fineweb_ablate.results.looks import Look, number_looks, record_looks
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.verdicts.decide import judge_runs, paper_rule
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.verdicts.sequential import LOOKS_RESERVED

# A look at unpaired runs remembers the pairs among this many runs a side: enough to know the comparison again.
MOST_CROSSED = 20

# A variant's run, and one of its reference's.
Pair = tuple[RunResult, RunResult]
# For each variant, its row as the JSON output has it.
Verdicts = dict[str, dict[str, Any]]


def pairs_of(runs: Sequence[RunResult], variant: str, reference: str, pairs_only: bool = False) -> list[Pair]:
    """Pairs whose mean gain is the difference of the two means: seed by seed, or else each run with each."""
    variant_runs = {result.run.seed: result for result in runs if result.run.variant == variant}
    reference_runs = {result.run.seed: result for result in runs if result.run.variant == reference}
    if pairs_only or variant_runs.keys() == reference_runs.keys():
        return [(result, reference_runs[seed]) for seed, result in variant_runs.items() if seed in reference_runs]
    return list(product(variant_runs.values(), reference_runs.values()))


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
    pairs_only: bool = False,
) -> Verdicts:
    """Compare each variant with its reference, and remember that as a look.

    `subjects` has a key for each comparison that no seed changes. The keys after it are as for `judge_runs`.
    """
    if not references:
        return {}
    metric = judging.metric
    pairs = {variant: pairs_of(runs, variant, reference, pairs_only) for variant, reference in references.items()}
    has_repeats = not pairs_only and len({result.run.variant for result in runs}) < len(runs)
    looks = {variant: _look(pairs[variant], metric, subjects.get(variant), has_repeats) for variant in pairs}
    numbers = {variant: number + judging.earlier_looks for variant, number in number_looks(store, looks).items()}
    reserved = LOOKS_RESERVED if judging.adds_seeds else 0
    frame = judge_runs(
        {result.run: METRICS[metric].sign * result.score(metric) for result in runs},
        str(judging.baseline),
        against=references,
        min_gain=judging.min_gain,
        too_costly=too_costly,
        unchanged=unchanged,
        look={variant: number + reserved for variant, number in numbers.items()},
        pairs_only=pairs_only,
    )
    rows = frame.astype(object).where(frame.notna(), None).set_index("variant").to_dict("index")
    for variant, look in looks.items():
        look["decided"] = rows[variant]["verdict"] != "inconclusive"
    record_looks(store, looks)

    verdicts: Verdicts = {}
    for variant, reference in references.items():
        missing_seeds = dict.fromkeys(run.seed for run in missing if run.variant in (variant, reference))
        verdicts[variant] = rows[variant] | {
            "missing_seeds": list(missing_seeds),
            "look": numbers[variant],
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


def _look(pairs: Sequence[Pair], metric: str, subject: str | None, can_borrow_noise: bool) -> Look:
    """`can_borrow_noise` says whether some variant has several runs, which gives even one pair an interval."""
    variant_runs = {run.run: run for run, _ in pairs}.values()
    reference_runs = {run.run: run for _, run in pairs}.values()
    first_keys = {
        key for side in (variant_runs, reference_runs) for key in sorted(run.key for run in side)[:MOST_CROSSED]
    }
    keys = [
        key_of(sorted([run.key, reference.key]))
        for run, reference in pairs
        if run.run.seed == reference.run.seed or {run.key, reference.key} <= first_keys
    ]
    if len(keys) == 1 and can_borrow_noise:
        keys.append(key_of([keys[0], "borrowed noise"]))
    return Look(
        subject=subject,
        pairs=sorted(keys),
        scores=key_of(sorted(run.score(metric) for run in [*variant_runs, *reference_runs])),
        variant_scores=key_of(sorted(run.score(metric) for run in variant_runs)),
    )
