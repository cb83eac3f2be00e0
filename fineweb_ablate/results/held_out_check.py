"""Warns where held-out text shows a harm that the deciding metric misses.

A very small model hardly uses a question to predict its short answer. So the tasks can miss even shuffled words.
"""

from fineweb_ablate.results.findings import Findings
from fineweb_ablate.verdicts.decide import judge_runs
from fineweb_ablate.verdicts.metrics import HELD_OUT_METRIC, METRICS


def notes_on_missed_harm(findings: Findings) -> list[str]:
    """A note for each variant that is not dropped, and is clearly worse on held-out text. It changes no verdict."""
    if findings.metric == HELD_OUT_METRIC or HELD_OUT_METRIC not in findings.metrics:
        return []
    references = {
        variant: verdict["against"]
        for variant, verdict in findings.verdicts.items()
        if verdict["verdict"] != "no_change" and not findings.is_effect(variant)
    }
    if not references:
        return []
    compared = {*references, *references.values()}
    sign = METRICS[HELD_OUT_METRIC].sign
    scores = {
        result.run: sign * result.score(HELD_OUT_METRIC) for result in findings.runs if result.run.variant in compared
    }
    on_held_out = judge_runs(scores, baseline=next(iter(references.values())), against=references)
    return [
        f"Variant {row['variant']} is clearly worse than {row['against']} on held-out text, by {-row['delta']:.4f} "
        "bits per byte, though the deciding metric does not drop it."
        for row in on_held_out.to_dict("records")
        if row["verdict"] == "drop"
        and row["variant"] in references
        and findings.verdicts[row["variant"]]["verdict"] != "drop"
    ]
