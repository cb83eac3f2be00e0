"""A ladder's figures, by their descriptions: gains against compute, and each task's agreement between scales."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from fineweb_ablate.report import ladder_tables
from fineweb_ablate.report.figures import NEUTRAL, Plot, finish, label, new_axes, style, variant_style
from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.results.findings import Findings, Ladder, Transfer

VARIANTS_IN_A_FIGURE = 6
# The table has the gains of any further variants.
MOST_FIGURES = 4
MOST_SCALES_NAMED = 5
# The share of the axis over which the variants at one scale are set apart, so that their intervals can be seen.
SET_APART = 0.08


def ladder_figures(findings: Findings) -> dict[str, Plot]:
    ladder = findings.ladder
    if not ladder or len(ladder.rungs) < 2:
        return {}
    # Those that reached the most scales come first.
    variants = sorted(findings.verdicts, key=lambda variant: -len(ladder.gains[variant]))
    climbed = sum(len(ladder.gains[variant]) > 1 for variant in variants)
    starts = range(0, min(max(climbed, 1), VARIANTS_IN_A_FIGURE * MOST_FIGURES), VARIANTS_IN_A_FIGURE)
    figures = {}
    with style():
        for number, start in enumerate(starts if variants else (), 1):
            suffix = f"_{number}" if number > 1 else ""
            plot = _gain_plot(findings, ladder, variants[start : start + VARIANTS_IN_A_FIGURE], f"ladder_gains{suffix}")
            figures[f"Gains against scale, figure {number}"] = plot
        ends = (ladder.rungs[0].name, ladder.rungs[-1].name)
        for pair in ladder.transfer:
            if (pair.small, pair.large) == ends and pair.tasks:
                figures["Agreement of the smallest scale with the largest"] = _agreement_plot(
                    pair, findings.title_of(findings.metric)
                )
    return figures


def _gain_plot(findings: Findings, ladder: Ladder, variants: Sequence[str], name: str) -> Plot:
    axes = new_axes(height=3.1, legend_entries=2 * len(variants))
    places = _set_scale_axis(axes, ladder)
    span = max(places.values()) / min(places.values())
    legend = {}
    for number, variant in enumerate(variants):
        gains = ladder.gains[variant]
        # A large experiment repeats colours, so each figure then starts afresh.
        position = findings.variants.index(variant) if len(findings.variants) <= VARIANTS_IN_A_FIGURE + 1 else number
        look = variant_style(position)
        shift = span ** (SET_APART * ((number + 0.5) / len(variants) - 0.5))
        at = [places[gain.scale] * shift for gain in gains]
        (legend[variant],) = axes.plot(at, [gain.delta for gain in gains], markersize=4, linewidth=1.2, **look)
        for place, gain in zip(at, gains, strict=True):
            if gain.low is not None and gain.high is not None:
                axes.vlines(place, gain.low, gain.high, look["color"], alpha=0.55)
    axes.axhline(0, color=NEUTRAL, linewidth=0.8, linestyle="--")
    axes.set_ylabel(f"gain in {findings.title_of(findings.metric)}")
    return finish(axes, name, ladder_tables.gains(findings, list(variants), with_compute=True), legend)


def _set_scale_axis(axes: Axes, ladder: Ladder) -> dict[str, float]:
    """Each scale's place on a logarithmic axis: its compute, or else its parameters, or else just its rank."""
    rungs = ladder.rungs
    measures: dict[str, list[float | None]] = {
        "training FLOPs of a run": [rung.compute for rung in rungs],
        "parameters": [rung.parameters for rung in rungs],
        "scale": [2.0**position for position in range(len(rungs))],
    }
    title, sizes = next((title, sizes) for title, sizes in measures.items() if all(sizes) and len(set(sizes)) > 1)
    places = {rung.name: float(size or 0) for rung, size in zip(rungs, sizes, strict=True)}
    axes.set(xscale="log", xlabel=title)
    axes.xaxis.set_minor_locator(NullLocator())
    if title == "scale":
        axes.set_xticks(list(places.values()), list(map(label, places)))
    elif len(places) <= MOST_SCALES_NAMED:
        axes.set_xticks(list(places.values()), [f"{label(name)}, {place:.1e}" for name, place in places.items()])
        # Slanted, so that the labels of two close scales do not overprint.
        for tick_label in axes.get_xticklabels():
            tick_label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")
    else:
        # The usual labels of a logarithmic axis are formulas, which this style leaves unparsed.
        axes.xaxis.set_major_formatter("{x:.0e}")
    return places


def _agreement_plot(pair: Transfer, metric_title: str) -> Plot:
    rows = [(metric_title, pair.overall), *sorted(pair.tasks.items(), key=lambda task: -task[1].agreement)]
    axes = new_axes(height=1.3 + 0.2 * len(rows), legend_entries=2)
    legend = {}
    (legend["agreement"],) = axes.plot([row.agreement for _, row in rows], range(len(rows)), "o", color="C0")
    allowed = [(row.noise_allows, place) for place, (_, row) in enumerate(rows) if row.noise_allows is not None]
    if allowed:
        (legend["what noise allows"],) = axes.plot(*zip(*allowed, strict=True), "|", color="black", markersize=10)
    axes.axvline(0.5, color=NEUTRAL, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(rows)), [label(name) for name, _ in rows])
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.set(xlim=(-0.03, 1.03), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel(f"pairs ordered alike at {label(pair.small)} and {label(pair.large)}")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    columns = [Column("measure"), Column("agreement", ".3f"), Column("noise allows", ".3f"), Column("variants", "d")]
    return finish(axes, "ladder_agreement", Table(columns, [[name, *row] for name, row in rows]), legend)
