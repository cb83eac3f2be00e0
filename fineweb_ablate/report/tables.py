"""The tables that the terminal and the page both show, as rows of text under a header row."""

from collections.abc import Mapping
from typing import Any

from fineweb_ablate.funnel import Funnel
from fineweb_ablate.results import SIGNS, Results
from fineweb_ablate.verdicts import MOST_SEEDS_ADVISED

Rows = list[list[str]]

METRIC_NAMES = {"bits_per_byte": "bits per byte", "aggregate": "accuracy"}
NOTHING = "-"


def verdict_rows(results: Results) -> Rows:
    rows = [["variant", "against", "verdict", "gain", "95% interval", "tokens kept"]]
    for name, row in results.verdicts.items():
        interval = NOTHING if row["low"] is None else f"{row['low']:+.4f} to {row['high']:+.4f}"
        kept = NOTHING if row["tokens_removed"] is None else f"{1 - row['tokens_removed']:.1%}"
        rows.append([name, row["against"], row["verdict"], _number(row["delta"], "+.4f"), interval, kept])
    return rows


def explain(verdict: Mapping[str, Any]) -> str:
    """The verdict in plain words."""
    against, delta = verdict["against"], verdict["delta"]
    if verdict["verdict"] != "inconclusive":
        return {
            "keep": f"Better than {against}, by more than the noise between runs.",
            "drop": f"Worse than {against}." if verdict["high"] < 0 else "Gains less than experiment.min_gain.",
            "too_costly": f"Better than {against}, but removes more tokens than the experiment allows.",
            "no_change": f"Its runs read the same tokens as those of {against}."
            + (" Its data differs, but in no document that they sampled." if verdict["tokens_removed"] else ""),
        }[verdict["verdict"]]
    if delta is None:
        return f"No seed is scored yet for both it and {against}."
    guess = f"A guess: it leans {'better' if delta > 0 else 'worse'}." if delta else "It leans neither way."
    if verdict["seeds"] == 1:
        return f"One seed gives no interval. {guess}"
    if verdict["seeds_needed"] is None:
        return f"{guess} Even {MOST_SEEDS_ADVISED} seeds would probably not settle it."
    return f"{guess} About {verdict['seeds_needed']} seeds in all might settle it."


def score_rows(results: Results) -> Rows:
    columns = {
        key: title for metric in SIGNS for key, title in ((metric, METRIC_NAMES[metric]), (f"last_{metric}", "last"))
    }
    return [["variant", "seeds", *columns.values()]] + [
        [name, str(len(results.runs_of(name))), *(f"{scores[key]:.4f}" for key in columns)]
        for name, scores in results.mean_scores().items()
    ]


def funnel_rows(funnels: Mapping[str, Funnel]) -> Rows:
    """A column for each variant. Steps that drop nothing anywhere are left out."""
    longest_first = sorted(funnels.values(), key=lambda funnel: -len(funnel.dropped))
    reasons = dict.fromkeys(reason for funnel in longest_first for reason in funnel.dropped)
    counts: dict[str, list[int | None]] = {
        "documents in": [funnel.documents_in for funnel in funnels.values()],
        **{f"dropped by {reason}": [funnel.dropped.get(reason) for funnel in funnels.values()] for reason in reasons},
        "documents kept": [funnel.documents_kept for funnel in funnels.values()],
        "tokens kept": [funnel.tokens_kept for funnel in funnels.values()],
    }
    shown = {title: row for title, row in counts.items() if any(row) or not title.startswith("dropped")}
    return [
        ["", *funnels],
        *([title, *(_number(count, ",") for count in row)] for title, row in shown.items()),
    ]


def _number(value: float | None, style: str) -> str:
    return NOTHING if value is None else format(value, style)
