"""The report's figures, as data URIs of SVG images. Each public function gives them by their descriptions."""

import base64
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from fineweb_ablate.experiment.definition import SweptVariant, short_key
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.text import printable
from fineweb_ablate.verdicts.metrics import METRICS

# One run's values, by their place on the findings' axis.
Curve = Mapping[float, float]
# The scores of all seeds, by the value of a swept key.
SweepLine = dict[float, list[float]]
Verdicts = Mapping[str, Mapping[str, Any]]

VERDICT_COLOURS = {"keep": "#1a7f37", "drop": "#c62828", "too_costly": "#9a6700"}
NEUTRAL = "#59636e"
# matplotlib's colours repeat after ten, so each further ten variants get another line and marker.
COLOURS_IN_A_CYCLE = 10
LINES_AND_MARKERS = (("-", "o"), ("--", "s"), (":", "^"))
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


def gain_figures(findings: Findings) -> dict[str, str]:
    with_gain = {name: verdict for name, verdict in findings.verdicts.items() if verdict["delta"] is not None}
    with_cost = {name: verdict for name, verdict in with_gain.items() if verdict["tokens_removed"] is not None}
    title = f"gain in {METRICS[findings.metric].title}"
    figures = {}
    with _style():
        if with_gain:
            figures["Each variant's gain and its interval"] = _forest_plot(with_gain, title)
        if with_cost:
            figures["Gain against tokens removed"] = _cost_plot(with_cost, findings.variants, title)
    return figures


def curve_figures(findings: Findings) -> dict[str, str]:
    """A figure for each metric that several checkpoints have, the deciding one first, and one for the training loss."""
    runs = {name: findings.runs_of(name) for name in findings.main_variants}
    curves_by_title: dict[str, dict[str, list[Curve]]] = {}
    if findings.axis and any(runs.values()):
        for metric in sorted(findings.metrics, key=lambda metric: metric != findings.metric):
            if len(_scores(findings.runs[0], metric)) > 1:
                curves_by_title[_title_of(metric)] = {
                    name: [_scores(run, metric) for run in runs[name]] for name in runs
                }
    if any(run.losses for its_runs in runs.values() for run in its_runs):
        curves_by_title["training loss"] = {
            name: [_smoothed_loss(run) for run in runs[name] if run.losses] for name in runs
        }
    with _style():
        return {
            f"{title} against {findings.axis}": _curve_plot(curves, findings.axis, title)
            for title, curves in curves_by_title.items()
        }


def sweep_figures(findings: Findings) -> dict[str, str]:
    """A figure for each swept key whose values are numbers."""
    title = _title_of(findings.metric)
    weight_keys = {key for swept in findings.sweep.values() for key in swept.shares}
    figures = {}
    with _style():
        for key, lines in sweep_lines(findings).items():
            axis = f"share of {short_key(key)}" if key in weight_keys else short_key(key)
            figures[f"{title} against {axis}"] = _sweep_plot(lines, axis, title)
    return figures


def sweep_lines(findings: Findings) -> dict[str, dict[str, SweepLine]]:
    """For each swept key whose values are numbers, a line for each variant and setting of the other keys."""
    lines: dict[str, dict[str, SweepLine]] = {}
    for name, swept in findings.sweep.items():
        scores = [run.score(findings.metric) for run in findings.runs_of(name)]
        for key, value in swept.trained_values.items():
            if scores and re.fullmatch(NUMBER, value):
                line = lines.setdefault(key, {}).setdefault(_line_name(swept, along=key), {})
                line[float(value)] = scores
    return lines


def _line_name(swept: SweptVariant, along: str) -> str:
    """What stays the same along a line. That is another ingredient's weight, and not its share."""
    fixed = [
        f"{short_key(key)} weight {value}" if key in swept.shares else f"{short_key(key)}={value}"
        for key, value in swept.values.items()
        if key != along
    ]
    return " ".join([swept.origin, *fixed])


def _title_of(metric: str) -> str:
    return f"{METRICS[metric].title} ({'higher' if METRICS[metric].sign > 0 else 'lower'} is better)"


def _scores(run: RunResult, metric: str) -> Curve:
    return {place: scores[metric] for place, scores in run.checkpoints.items() if scores[metric] is not None}


def _smoothed_loss(run: RunResult) -> Curve:
    """The mean loss over each of a few spans of steps, by the tokens at the span's end."""
    spans = np.array_split(np.arange(len(run.losses)), min(LOSS_POINTS, len(run.losses)))
    tokens_per_step = max(run.checkpoints) / len(run.losses)
    return {(steps[-1] + 1) * tokens_per_step: np.take(run.losses, steps).mean() for steps in spans}


def _sweep_plot(lines: Mapping[str, SweepLine], axis: str, title: str) -> str:
    axes = _new_axes(height=2.9, legend_entries=len(lines))
    legend = {}
    for number, (name, scores) in enumerate(lines.items()):
        values, colour = sorted(scores), f"C{number}"
        (legend[name],) = axes.plot(values, [np.mean(scores[value]) for value in values], "o-", color=colour)
        for value in values:
            axes.plot([value] * len(scores[value]), scores[value], ".", color=colour, alpha=0.4)
    axes.set(title=title, xlabel=_label(axis))
    return _as_data_uri(axes, legend)


def _forest_plot(verdicts: Verdicts, title: str) -> str:
    axes = _new_axes(height=1 + 0.32 * len(verdicts))
    for row, verdict in enumerate(verdicts.values()):
        colour = VERDICT_COLOURS.get(verdict["verdict"], NEUTRAL)
        if verdict["low"] is not None:
            axes.hlines(row, verdict["low"], verdict["high"], colour, linewidth=2.5)
        axes.plot(verdict["delta"], row, "o", color=colour)
    axes.axvline(0, color=NEUTRAL, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(verdicts)), list(map(_label, verdicts)))
    axes.set(ylim=(len(verdicts) - 0.4, -0.6), xlabel=f"{title} (right is better)")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return _as_data_uri(axes)


def _cost_plot(verdicts: Verdicts, all_variants: Sequence[str], title: str) -> str:
    """Each variant's gain against the share of tokens that it removes."""
    axes = _new_axes(height=2.6, legend_entries=len(verdicts))
    legend = {}
    for name, verdict in verdicts.items():
        style = _variant_style(all_variants.index(name))
        style["linestyle"] = ""
        if verdict["low"] is not None:
            axes.vlines(verdict["tokens_removed"], verdict["low"], verdict["high"], style["color"], alpha=0.5)
        (legend[name],) = axes.plot(verdict["tokens_removed"], verdict["delta"], **style)
    axes.axhline(0, color=NEUTRAL, linewidth=0.8, linestyle="--")
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    axes.set(xlabel="tokens removed, of those that its reference keeps", ylabel=title)
    axes.xaxis.set(major_formatter=PercentFormatter(1), major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]))
    return _as_data_uri(axes, legend)


def _curve_plot(curves_by_variant: Mapping[str, Sequence[Curve]], axis: str, title: str) -> str:
    """Each variant's mean, in a band from its lowest seed to its highest."""
    axes = _new_axes(height=2.9, legend_entries=len(curves_by_variant))
    legend = {}
    for number, (name, curves) in enumerate(curves_by_variant.items()):
        if not curves:
            continue
        places = [place for place in curves[0] if all(place in curve for curve in curves)]
        values = np.array([[curve[place] for place in places] for curve in curves])
        style = _variant_style(number)
        (legend[name],) = axes.plot(places, values.mean(axis=0), markersize=3, **style)
        axes.fill_between(places, values.min(axis=0), values.max(axis=0), color=style["color"], alpha=0.15, lw=0)
    axes.set(title=title, xlabel=axis)
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    return _as_data_uri(axes, legend)


def _variant_style(number: int) -> dict[str, Any]:
    """The look of the variant in that position, which is the same in every figure."""
    line, marker = LINES_AND_MARKERS[number // COLOURS_IN_A_CYCLE % len(LINES_AND_MARKERS)]
    return {"color": f"C{number}", "linestyle": line, "marker": marker}


def _label(name: str) -> str:
    return fill(printable(name), LABEL_CHARACTERS, max_lines=2, placeholder="...")


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # matplotlib warns of glyphs that its own font lacks.
        warnings.filterwarnings("ignore", "Glyph")
        yield


def _new_axes(height: float, legend_entries: int = 0) -> Axes:
    return Figure(figsize=(WIDTH_INCHES, height + 0.09 * legend_entries), layout="constrained").subplots()


def _as_data_uri(axes: Axes, legend: Mapping[str, Any] | None = None) -> str:
    """`legend` has a drawn line for each name."""
    figure = axes.figure.figure
    if legend:
        figure.legend(legend.values(), list(map(_label, legend)), loc="outside lower center", ncols=2)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
