"""A verdict in plain words, and the sentences that say what a table's figures are."""

import math
from collections.abc import Mapping
from typing import Any

from fineweb_ablate.report import ladder_words
from fineweb_ablate.results.findings import Findings

ON_TOKENS_REMOVED = '"tokens removed" is a share of the tokens that the variant under "against" keeps.'
ON_THE_PAPER = (
    'Scores are accuracy, whichever metric decides the verdicts. They and the tokens "removed" are in per cent.'
)
GAINS_TOO_LITTLE = "Gains less than experiment.min_gain."
ON_TASK_INTERVALS = (
    "A positive gain is better. One task's intervals hold together, as the verdicts' do, but do not allow for the "
    "other tasks: among many, one may miss zero by luck. They give no verdict."
)
ON_OVERLAP_SHARES = "Tokens are a share of those that the variant keeps, and items of each task's scored ones."


def on_tokenizer(tokenizer: str | None) -> str:
    if not tokenizer:
        return "Tokens are counted with the runs' tokenizer."
    return f"Tokens are counted with the tokenizer {tokenizer}."


def on_run_score(findings: Findings) -> str:
    if findings.checkpoints_averaged == 1:
        return "A run's score is that of its last checkpoint."
    return (
        f"A run's score is the mean of its last {findings.checkpoints_averaged} checkpoints. "
        '"last" is the final checkpoint alone, as in the paper.'
    )


def on_sweep(findings: Findings) -> str:
    sentences = [on_tokenizer(findings.tokenizer)]
    if any(swept.shares for swept in findings.sweep.values()):
        sentences.append("A swept weight is shown as the share of its mixture's tokens that it comes to.")
    return " ".join(sentences)


def explain(variant: str, findings: Findings) -> str:
    verdict = findings.verdicts[variant]
    if findings.is_effect(variant):
        sentences = [_effect(verdict)]
    elif unconfirmed := ladder_words.on_unconfirmed(variant, findings):
        sentences = [unconfirmed]
    elif verdict["verdict"] == "inconclusive" and (controlled := findings.controlled_by(variant)):
        # Which way random removal leans is noise, and not worth more seeds.
        sentences = [
            f"It is the random control for {', '.join(controlled)}. "
            f"Its own difference from {verdict['against']} need not be settled."
        ]
    else:
        sentences = [_inconclusive(verdict) if verdict["verdict"] == "inconclusive" else _settled(verdict)]
        if not verdict["paired"] and verdict["low"] is not None and verdict["verdict"] != "no_change":
            sentences.append("Its runs are not paired, and equal noise is assumed.")
    if verdict["missing_seeds"] and verdict["seeds"]:
        seeds = ", ".join(map(str, verdict["missing_seeds"]))
        sentences.append(f"This leaves out runs that failed or are missing (seed {seeds}), which may change it.")
    return " ".join([*sentences, *ladder_words.on_scales(variant, findings)])


def _effect(verdict: Mapping[str, Any]) -> str:
    """The verdict of a factorial design's candidate."""
    if verdict["verdict"] == "no_change":
        return f"It changes nothing in {verdict['against']}, so it is in no run."
    if verdict["low"] is None:
        return "These runs cannot measure it: the notes say why."
    if verdict["verdict"] == "keep":
        return "Runs with it are better than runs without it, by more than the noise."
    if verdict["verdict"] == "too_costly":
        return "Runs with it are better than runs without it, but it removes more tokens than the experiment allows."
    if verdict["verdict"] == "drop":
        return "Runs with it are worse than runs without it." if verdict["high"] < 0 else GAINS_TOO_LITTLE
    noise = f"What it changes could be noise. {_guess(verdict['delta'])}"
    if verdict["seeds_needed"] is None:
        return f"{noise} Even several times the runs would probably not settle it."
    runs = verdict["seeds"] + verdict["reference_seeds"]
    return (
        f"{noise} About experiment.runs={math.ceil(runs * verdict['seeds_needed'] / verdict['seeds'])} might settle it."
    )


def _guess(delta: float) -> str:
    return f"A guess: it leans {'better' if delta > 0 else 'worse'}." if delta else "It leans neither way."


def _settled(verdict: Mapping[str, Any]) -> str:
    against = verdict["against"]
    if verdict["verdict"] == "keep":
        return f"Better than {against}, by more than the noise between runs."
    if verdict["verdict"] == "drop":
        return f"Worse than {against}." if verdict["high"] < 0 else GAINS_TOO_LITTLE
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
        if verdict["paired"]:
            return f"No seed has a score for both it and {against}."
        return f"It or {against} has no score."
    guess = _guess(delta)
    if verdict["low"] is None and max(verdict["seeds"], verdict["reference_seeds"]) == 1:
        return f"One seed gives no interval. {guess}"
    if verdict["low"] is None:
        return f"Every seed has the same score, which says nothing of the noise. {guess}"
    noise = f"Its difference from {against} could be noise. {guess}"
    if verdict["seeds_needed"] is None:
        return f"{noise} Even {MOST_SEEDS_ADVISED} seeds would probably not settle it."
    return f"{noise} About {verdict['seeds_needed']} seeds in all might settle it."
