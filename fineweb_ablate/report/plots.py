"""The report's figures, each with the numbers that it shows. Each public function gives them by their descriptions."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from fineweb_ablate.experiment.definition import SweptVariant, short_key
from fineweb_ablate.report.figures import NEUTRAL, VERDICT_COLOURS, Plot, finish, label, new_axes, style, variant_style
from fineweb_ablate.report.table import Table, text_columns
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.verdicts.metrics import METRICS

# One run's values, by their place on the findings' axis.
Curve = Mapping[float, float]
# The scores of all seeds, by the value of a swept key.
SweepLine = dict[float, list[float]]
Verdicts = Mapping[str, Mapping[str, Any]]

LOSS_POINTS = 25
NUMBER = r"-?\d+(\.\d*)?(e[-+]?\d+)?"


def gain_figures(findings: Findings) -> dict[str, Plot]:
    with_gain = {name: verdict for name, verdict in findings.verdicts.items() if verdict["delta"] is not None}
    with_cost = {name: verdict for name, verdict in with_gain.items() if verdict["tokens_removed"] is not None}
    title = f"gain in {findings.title_of(findings.metric)}"
    figures = {}
    with style():
        if with_gain:
            figures["Each variant's gain and its interval"] = _forest_plot(with_gain, title)
        if with_cost:
            figures["Gain against tokens removed"] = _cost_plot(with_cost, findings.variants, title)
    return figures


def curve_figures(findings: Findings) -> dict[str, Plot]:
    """A figure for each metric that several checkpoints have, the deciding one first, and one for the training loss."""
    runs = {name: findings.runs_of(name) for name in findings.main_variants}
    # By the stem of the figure's files, and its title.
    curves_by_figure: dict[tuple[str, str], dict[str, list[Curve]]] = {}
    if findings.axis and any(runs.values()):
        for metric in sorted(findings.metrics, key=lambda metric: metric != findings.metric):
            if len(_scores(findings.runs[0], metric)) > 1:
                curves_by_figure[f"curve_{metric}", _title_of(metric, findings)] = {
                    name: [_scores(run, metric) for run in runs[name]] for name in runs
                }
    if any(run.losses for its_runs in runs.values() for run in its_runs):
        curves_by_figure["curve_training_loss", "training loss"] = {
            name: [_smoothed_loss(run) for run in runs[name] if run.losses] for name in runs
        }
    with style():
        return {
            f"{title} against {findings.axis}": _curve_plot(curves, stem, findings.axis, title)
            for (stem, title), curves in curves_by_figure.items()
        }


def sweep_figures(findings: Findings) -> dict[str, Plot]:
    """A figure for each swept key whose values are numbers."""
    title = _title_of(findings.metric, findings)
    weight_keys = {key for swept in findings.sweep.values() for key in swept.shares}
    figures = {}
    with style():
        for key, lines in sweep_lines(findings).items():
            axis = f"share of {short_key(key)}" if key in weight_keys else short_key(key)
            figures[f"{title} against {axis}"] = _sweep_plot(lines, f"sweep_{short_key(key)}", axis, title)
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


def _title_of(metric: str, findings: Findings) -> str:
    return f"{findings.title_of(metric)} ({'higher' if METRICS[metric].sign > 0 else 'lower'} is better)"


def _scores(run: RunResult, metric: str) -> Curve:
    return {place: scores[metric] for place, scores in run.checkpoints.items() if scores[metric] is not None}


def _smoothed_loss(run: RunResult) -> Curve:
    """The mean loss over each of a few spans of steps, by the tokens at the span's end."""
    spans = np.array_split(np.arange(len(run.losses)), min(LOSS_POINTS, len(run.losses)))
    tokens_per_step = max(run.checkpoints) / len(run.losses)
    return {(steps[-1] + 1) * tokens_per_step: np.take(run.losses, steps).mean() for steps in spans}


def _sweep_plot(lines: Mapping[str, SweepLine], stem: str, axis: str, title: str) -> Plot:
    axes = new_axes(height=2.9, legend_entries=len(lines))
    legend = {}
    for number, (name, scores) in enumerate(lines.items()):
        values, colour = sorted(scores), f"C{number}"
        (legend[name],) = axes.plot(values, [np.mean(scores[value]) for value in values], "o-", color=colour)
        for value in values:
            axes.plot([value] * len(scores[value]), scores[value], ".", color=colour, alpha=0.4)
    axes.set(title=title, xlabel=label(axis))
    rows = [
        [name, value, score, float(np.mean(scores))]
        for name, line in lines.items()
        for value, scores in sorted(line.items())
        for score in scores
    ]
    return finish(axes, stem, Table(text_columns("line", axis, "score", "mean"), rows), legend)


def _forest_plot(verdicts: Verdicts, title: str) -> Plot:
    axes = new_axes(height=1 + 0.32 * len(verdicts))
    for row, verdict in enumerate(verdicts.values()):
        colour = VERDICT_COLOURS.get(verdict["verdict"], NEUTRAL)
        if verdict["low"] is not None:
            axes.hlines(row, verdict["low"], verdict["high"], colour, linewidth=2.5)
        axes.plot(verdict["delta"], row, "o", color=colour)
    axes.axvline(0, color=NEUTRAL, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(verdicts)), list(map(label, verdicts)))
    axes.set(ylim=(len(verdicts) - 0.4, -0.6), xlabel=f"{title} (right is better)")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return finish(axes, "gains", _numbers_of(verdicts, "against", "verdict", "delta", "low", "high"))


def _cost_plot(verdicts: Verdicts, all_variants: Sequence[str], title: str) -> Plot:
    """Each variant's gain against the share of tokens that it removes."""
    axes = new_axes(height=2.6, legend_entries=len(verdicts))
    legend = {}
    for name, verdict in verdicts.items():
        look = variant_style(all_variants.index(name))
        look["linestyle"] = ""
        if verdict["low"] is not None:
            axes.vlines(verdict["tokens_removed"], verdict["low"], verdict["high"], look["color"], alpha=0.5)
        (legend[name],) = axes.plot(verdict["tokens_removed"], verdict["delta"], **look)
    axes.axhline(0, color=NEUTRAL, linewidth=0.8, linestyle="--")
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    axes.set(xlabel="tokens removed, of those that its reference keeps", ylabel=title)
    axes.xaxis.set(major_formatter=PercentFormatter(1), major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]))
    data = _numbers_of(verdicts, "against", "tokens_removed", "delta", "low", "high")
    return finish(axes, "gains_against_tokens_removed", data, legend)


def _numbers_of(verdicts: Verdicts, *keys: str) -> Table:
    titles = ["gain" if key == "delta" else key.replace("_", " ") for key in keys]
    rows = [[name, *(verdict[key] for key in keys)] for name, verdict in verdicts.items()]
    return Table(text_columns("variant", *titles), rows)


def _curve_plot(curves_by_variant: Mapping[str, Sequence[Curve]], stem: str, axis: str, title: str) -> Plot:
    """Each variant's mean, in a band from its lowest seed to its highest."""
    axes = new_axes(height=2.9, legend_entries=len(curves_by_variant))
    legend = {}
    rows = []
    for number, (name, curves) in enumerate(curves_by_variant.items()):
        if not curves:
            continue
        places = [place for place in curves[0] if all(place in curve for curve in curves)]
        values = np.array([[curve[place] for place in places] for curve in curves])
        look = variant_style(number)
        means, lowest, highest = values.mean(axis=0), values.min(axis=0), values.max(axis=0)
        (legend[name],) = axes.plot(places, means, markersize=3, **look)
        axes.fill_between(places, lowest, highest, color=look["color"], alpha=0.15, lw=0)
        rows += [[name, len(curves), *point] for point in np.column_stack([places, means, lowest, highest]).tolist()]
    axes.set(title=title, xlabel=axis)
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    return finish(axes, stem, Table(text_columns("variant", "seeds", axis, "mean", "lowest", "highest"), rows), legend)
