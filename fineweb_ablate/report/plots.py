"""The report's figures, as SVG data addresses under their descriptions."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from fineweb_ablate.experiment.definition import short_key
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.text import printable
from fineweb_ablate.verdicts.metrics import METRICS

Curve = tuple[Sequence[float], Sequence[float]]

VERDICT_COLOURS = {"keep": "#1a7f37", "drop": "#c62828", "too_costly": "#9a6700"}
NEUTRAL = "#59636e"
LOSS_POINTS = 25
NUMBER = r"-?\d+(\.\d*)?(e[-+]?\d+)?"
# Narrow enough to be read on a phone.
WIDTH_INCHES = 4.6
LABEL_CHARACTERS = 30
STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "text.parse_math": False,  # A variant's name may hold "$".
    "svg.hashsalt": "fineweb-ablate",
    # The browser draws the text, since it has fonts for every script.
    "svg.fonttype": "none",
}


def gain_figures(results: Findings) -> dict[str, str]:
    judged = {name: row for name, row in results.verdicts.items() if row["delta"] is not None}
    counted = {name: row for name, row in judged.items() if row["tokens_removed"] is not None}
    title, figures = f"gain in {METRICS[results.metric].title}", {}
    with _style():
        if judged:
            figures["Each variant's gain and its interval"] = _forest(judged, title)
        if counted:
            figures["Gain against tokens removed"] = _gain_by_cost(results, counted, title)
    return figures


def curve_figures(results: Findings) -> dict[str, str]:
    def scores(metric: str) -> Callable[[RunResult], Curve]:
        return lambda run: (list(run.checkpoints), [scores[metric] for scores in run.checkpoints.values()])

    curves = {
        _titled(metric): scores(metric)
        for metric in sorted(results.metrics, key=lambda metric: metric != results.metric)
        if results.axis
    }
    if any(run.losses for run in results.runs):
        curves["training loss"] = _smoothed_loss
    with _style():
        return {f"{title} against {results.axis}": _curves(results, curve, title) for title, curve in curves.items()}


def sweep_figures(results: Findings) -> dict[str, str]:
    """One for each swept key whose values are numbers, with a line for each setting of the other keys."""
    lines: dict[str, dict[str, dict[float, list[float]]]] = {}
    for name, point in results.sweep.items():
        if scores := [run.score(results.metric) for run in results.runs_of(name)]:
            for key, value in point.values.items():
                others = (f"{short_key(other)}={own}" for other, own in point.values.items() if other != key)
                if re.fullmatch(NUMBER, value):
                    lines.setdefault(key, {}).setdefault(" ".join([point.origin, *others]), {})[float(value)] = scores
    title = _titled(results.metric)
    with _style():
        return {f"{title} against {short_key(key)}": _sweep(own, short_key(key), title) for key, own in lines.items()}


def _titled(metric: str) -> str:
    return f"{METRICS[metric].title} ({'higher' if METRICS[metric].sign > 0 else 'lower'} is better)"


def _sweep(lines: Mapping[str, Mapping[float, list[float]]], key: str, title: str) -> str:
    axes, marks = _axes(2.9, len(lines)), {}
    for number, (name, scores) in enumerate(lines.items()):
        values = sorted(scores)
        (marks[name],) = axes.plot(values, [np.mean(scores[value]) for value in values], "o-", color=f"C{number}")
        for value in values:
            axes.plot([value] * len(scores[value]), scores[value], ".", color=f"C{number}", alpha=0.4)
    axes.set(title=title, xlabel=_label(key))
    return _as_address(axes, marks)


def _forest(verdicts: Mapping[str, Mapping[str, Any]], title: str) -> str:
    axes = _axes(1 + 0.32 * len(verdicts))
    for height, row in enumerate(verdicts.values()):
        colour = VERDICT_COLOURS.get(row["verdict"], NEUTRAL)
        if row["low"] is not None:
            axes.hlines(height, row["low"], row["high"], colour, linewidth=2.5)
        axes.plot(row["delta"], height, "o", color=colour)
    axes.axvline(0, color=NEUTRAL, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(verdicts)), list(map(_label, verdicts)))
    axes.set(ylim=(len(verdicts) - 0.4, -0.6), xlabel=f"{title} (right is better)")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return _as_address(axes)


def _gain_by_cost(results: Findings, verdicts: Mapping[str, Mapping[str, Any]], title: str) -> str:
    axes, marks = _axes(2.6, len(verdicts)), {}
    for name, row in verdicts.items():
        style = _variant_style(results, name)
        style["linestyle"] = ""
        if row["low"] is not None:
            axes.vlines(row["tokens_removed"], row["low"], row["high"], style["color"], alpha=0.5)
        (marks[name],) = axes.plot(row["tokens_removed"], row["delta"], **style)
    axes.axhline(0, color=NEUTRAL, linewidth=0.8, linestyle="--")
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    axes.set(xlabel="tokens removed", ylabel=title)
    axes.xaxis.set(major_formatter=PercentFormatter(1), major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]))
    return _as_address(axes, marks)


def _curves(results: Findings, curve_of: Callable[[RunResult], Curve], title: str) -> str:
    """Each variant's mean, in a band from its lowest seed to its highest."""
    axes, lines = _axes(2.9, len(results.variants)), {}
    for name in results.variants:
        if curves := [dict(zip(*curve, strict=True)) for run in results.runs_of(name) if (curve := curve_of(run))[0]]:
            points = [point for point in curves[0] if all(point in curve for curve in curves)]
            values = np.array([[curve[point] for point in points] for curve in curves])
            style = _variant_style(results, name)
            (lines[name],) = axes.plot(points, values.mean(axis=0), markersize=3, **style)
            axes.fill_between(points, values.min(axis=0), values.max(axis=0), color=style["color"], alpha=0.15, lw=0)
    axes.set(title=title, xlabel=results.axis)
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    return _as_address(axes, lines)


def _smoothed_loss(run: RunResult) -> Curve:
    if not run.losses:
        return [], []
    parts = np.array_split(np.arange(len(run.losses)), min(LOSS_POINTS, len(run.losses)))
    tokens_per_step = max(run.checkpoints) / len(run.losses)
    return [(part[-1] + 1) * tokens_per_step for part in parts], [np.take(run.losses, part).mean() for part in parts]


def _variant_style(results: Findings, name: str) -> dict[str, Any]:
    round_ = results.variants.index(name) // 10 % 3
    return {"color": f"C{results.variants.index(name)}", "linestyle": ("-", "--", ":")[round_], "marker": "os^"[round_]}


def _label(name: str) -> str:
    return fill(printable(name), LABEL_CHARACTERS, max_lines=2, placeholder="...")


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        yield


def _axes(height: float, legend_entries: int = 0) -> Axes:
    return Figure(figsize=(WIDTH_INCHES, height + 0.09 * legend_entries), layout="constrained").subplots()


def _as_address(axes: Axes, legend: Mapping[str, Any] | None = None) -> str:
    figure, svg = axes.figure.figure, io.BytesIO()
    if legend:
        figure.legend(legend.values(), list(map(_label, legend)), loc="outside lower center", ncols=2)
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
