"""The report's figures, as SVG data addresses."""

import base64
import io
from collections.abc import Callable, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from fineweb_ablate.report.tables import METRIC_NAMES
from fineweb_ablate.results import Results, RunResult

Curve = tuple[Sequence[float], Sequence[float]]

VERDICT_COLOURS = {"keep": "#1a7f37", "drop": "#c62828", "too_costly": "#9a6700"}
NEUTRAL = "#59636e"
LOSS_POINTS = 25
STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "text.parse_math": False,  # A variant's name may hold "$".
    "svg.hashsalt": "fineweb-ablate",
}


def figures(results: Results) -> dict[str, str]:
    def scores(metric: str) -> Callable[[RunResult], Curve]:
        return lambda run: (list(run.scores), [scores[metric] for scores in run.scores.values()])

    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        return {
            "gains": _gains(results),
            "bits_per_byte": _curves(results, scores("bits_per_byte"), "bits per byte (lower is better)"),
            "aggregate": _curves(results, scores("aggregate"), "accuracy (higher is better)"),
            "loss": _curves(results, _smoothed_loss, "training loss"),
        }


def _gains(results: Results) -> str:
    axes = Figure(figsize=(7.5, 0.9 + 0.35 * len(results.verdicts)), layout="constrained").subplots()
    for height, row in enumerate(results.verdicts.values()):
        colour = VERDICT_COLOURS.get(row["verdict"], NEUTRAL)
        if row["low"] is not None:
            axes.hlines(height, row["low"], row["high"], colour, linewidth=2.5)
        if row["delta"] is not None:
            axes.plot(row["delta"], height, "o", color=colour)
    axes.axvline(0, color=NEUTRAL, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(results.verdicts)), list(results.verdicts))
    axes.set_ylim(len(results.verdicts) - 0.4, -0.6)
    axes.set_xlabel(f"gain in {METRIC_NAMES[results.experiment.config.experiment.metric]} (right is better)")
    return _as_address(axes)


def _curves(results: Results, curve_of: Callable[[RunResult], Curve], title: str) -> str:
    """Each variant's mean, in a band from its lowest seed to its highest."""
    axes = Figure(figsize=(3.8, 3.1), layout="constrained").subplots()
    lines, tokens_per_step = {}, results.experiment.config.scale.tokens_at(1)
    for index, name in enumerate(results.experiment.variants):
        if curves := [curve for run in results.runs_of(name) if len((curve := curve_of(run))[0])]:
            tokens, values = (
                np.array(curves[0][0]) * tokens_per_step,
                np.array([curve[1] for curve in curves]),
            )
            style = {"color": f"C{index}", "linestyle": ("-", "--", ":")[index // 10 % 3]}
            (lines[name],) = axes.plot(tokens, values.mean(axis=0), marker=".", markersize=4, **style)  # type: ignore[arg-type]
            axes.fill_between(tokens, values.min(axis=0), values.max(axis=0), color=f"C{index}", alpha=0.15, lw=0)
    axes.legend(lines.values(), lines.keys(), frameon=False, fontsize=8)
    axes.set(title=title, xlabel="tokens")
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    return _as_address(axes)


def _smoothed_loss(run: RunResult) -> Curve:
    if len(run.losses) != max(run.scores):  # The log was deleted or cut.
        return [], []
    parts = np.array_split(np.arange(len(run.losses)), min(LOSS_POINTS, len(run.losses)))
    return [part[-1] + 1 for part in parts], [np.take(run.losses, part).mean() for part in parts]


def _as_address(axes: Axes) -> str:
    svg = io.BytesIO()
    axes.figure.figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
