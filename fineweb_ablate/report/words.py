"""A verdict in plain words."""

from collections.abc import Mapping
from typing import Any


def explain(verdict: Mapping[str, Any]) -> str:
    sentences = [_inconclusive(verdict) if verdict["verdict"] == "inconclusive" else _settled(verdict)]
    if verdict["missing_seeds"] and verdict["seeds"]:
        seeds = ", ".join(map(str, verdict["missing_seeds"]))
        sentences.append(f"This leaves out runs that failed or are missing (seed {seeds}), which may change it.")
    return " ".join(sentences)


def _settled(verdict: Mapping[str, Any]) -> str:
    against = verdict["against"]
    if verdict["verdict"] == "keep":
        return f"Better than {against}, by more than the noise between runs."
    if verdict["verdict"] == "drop":
        return f"Worse than {against}." if verdict["high"] < 0 else "Gains less than experiment.min_gain."
    if verdict["verdict"] == "too_costly":
        return f"Better than {against}, but removes more tokens than the experiment allows."
    no_change = f"Its runs are the same as those of {against}."
    if verdict["tokens_removed"]:
        return f"{no_change} Its data differs, but in no document that they sampled."
    return no_change


def _inconclusive(verdict: Mapping[str, Any]) -> str:
    # That module loads SciPy, which most commands do without.
    from fineweb_ablate.verdicts.interval import MOST_SEEDS_ADVISED

    against, delta = verdict["against"], verdict["delta"]
    if delta is None:
        return f"No seed has a score for both it and {against}."
    guess = f"A guess: it leans {'better' if delta > 0 else 'worse'}." if delta else "It leans neither way."
    if verdict["seeds"] == 1:
        return f"One seed gives no interval. {guess}"
    if verdict["low"] is None:
        return f"Every seed has the same score, which says nothing of the noise. {guess}"
    noise = f"Its difference from {against} could be noise. {guess}"
    if verdict["seeds_needed"] is None:
        return f"{noise} Even {MOST_SEEDS_ADVISED} seeds would probably not settle it."
    return f"{noise} About {verdict['seeds_needed']} seeds in all might settle it."
