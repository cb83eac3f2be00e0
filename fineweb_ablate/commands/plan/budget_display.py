"""The designs that a budget buys, as the terminal shows them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType

from fineweb_ablate.report.table import Column, Table, text_columns
from fineweb_ablate.report.terminal import render
from fineweb_ablate.verdicts.design import GAIN_SOUGHT
from fineweb_ablate.verdicts.metrics import METRICS

Row = Mapping[str, Any]

OWN_SCALE = "its own"
SOURCES = {"given": "plan.noise", "store": "stored runs", "published": "published", None: "not known"}


def display_budget(plan: Row) -> Iterator[RenderableType]:
    """`plan` is the command's JSON object."""
    designs = plan["designs"]
    if designs:
        yield render(_table(designs))
        yield _units(designs)
        yield (
            f'A design detects a true gain of its "smallest gain" {plan["power"]:.0%} of the time. "in sd" is '
            f"that gain in a run's standard deviations. FineWeb's own filters gain about {GAIN_SOUGHT}."
        )
    else:
        yield f"No design fits into {plan['budget_gpu_hours']:,g} GPU-hours."
    yield (
        f"GPU-hours assume {plan['mfu']:.0%} MFU of {plan['peak_tflops']:g} TFLOP/s, which small models fall short of, "
        "and no stored run. They leave out scoring and the data. `plan` with a design's overrides prices the data, and "
        "checks that it has enough tokens."
    )
    if measured := dict.fromkeys(_name(row["scale"]) for row in designs if row["speed_measured"]):
        yield f"At {', '.join(measured)}, they use the speed that `doctor` has measured in place of that MFU."
    for row in plan["beyond_budget"]:
        yield f"The cheapest design at {_name(row['scale'])} takes {_hours(row['gpu_hours'])} GPU-hours."
    if not designs:
        return
    for title, lines in {"Noise": _on_noise, "Limits": _on_limits, "A larger model": _on_scales}.items():
        if sentences := list(dict.fromkeys(lines(designs))):
            yield "\n  ".join([f"\n{title}:", *sentences])
    yield "\n  ".join(["\nCommands:", *(f"{number:>2}  {row['command']}" for number, row in enumerate(designs, 1))])
    yield from (_advice(number, row) for number, row in enumerate(designs, 1) if row["recommended"])


def _table(designs: Sequence[Row]) -> Table:
    columns = [Column("", "d"), *text_columns("scale", "design"), Column("runs", ","), Column("GPU-hours", "s")]
    columns += [Column("smallest gain", "#.2g"), Column("in sd", ".2f"), Column("noise")]
    rows = [
        [
            number,
            ", ".join(map(_name, row["scales"])),
            _design(row),
            row["runs"],
            _hours(row["gpu_hours"]),
            row["smallest_gain"],
            row["in_noise"],
            SOURCES[row["noise_source"]],
        ]
        for number, row in enumerate(designs, 1)
    ]
    return Table(columns, rows)


def _units(designs: Sequence[Row]) -> str:
    """The metric that decides, and so the unit of a gain, can change with the scale."""
    scales: dict[str, dict[str, None]] = {}
    for row in designs:
        scales.setdefault(METRICS[row["metric"]].title, {})[_name(row["scale"])] = None
    units = [f"{metric} at {', '.join(names)}" for metric, names in scales.items()]
    return f"Gains are in {'; in '.join(units)}."


def _design(row: Row) -> str:
    if row["design"] == "factorial":
        return "factorial"
    if row["seeds"] != row["baseline_seeds"]:
        return f"1 seed against {row['baseline_seeds']}"
    return f"{'ladder, ' if row['design'] == 'ladder' else ''}{row['seeds']} seeds"


def _on_noise(designs: Sequence[Row]) -> Iterator[str]:
    if any(row["noise_source"] == "published" for row in designs):
        yield (
            "Published figures are of OLMo 1B's runs (Heineman et al. 2025), and not of your model, data or items. "
            "Yours may be noisier: early in those runs, bits per byte were up to four times so."
        )
    for number, row in enumerate(designs, 1):
        if row["smallest_gain_range"]:
            low, high = row["smallest_gain_range"]
            yield f"{number}: by the runs of {row['noise_experiment']}, its smallest gain is {low:#.2g} to {high:#.2g}."
    unknown: dict[str, list[str]] = {}
    for row in designs:
        if not row["noise"]:
            unknown.setdefault(METRICS[row["metric"]].title, []).append(_name(row["scale"]))
    for metric, scales in unknown.items():
        yield f"None is known for {metric} at {', '.join(dict.fromkeys(scales))}."
    if any(row["noise_source"] in (None, "published") for row in designs):
        yield "To measure it, add variant=YOUR_BASELINE to a command with seeds, and plan again. Or set plan.noise."


def _on_limits(designs: Sequence[Row]) -> Iterator[str]:
    for row in designs:
        if row["design"] == "factorial":
            yield (
                "A factorial design gives each step's mean gain among the others, and its figure is for the step that "
                f"it measures worst. {row['confirming_runs']} of its runs confirm the recipe. Steps that remove the "
                "same documents are measured less well."
            )
            if row["left_out"]:
                yield f"It leaves out what does not just add steps to the baseline: {', '.join(row['left_out'])}."
        elif row["design"] == "ladder":
            yield "A ladder shows whether gains hold or fade. It costs less if the smaller scale drops some variants."
        elif row["seeds"] == 1:
            yield "Single runs assume that all variants are equally noisy. Give a narrow keep a second seed."
        if row["anneals"]:
            yield f"At {_name(row['scale'])}, runs are short decays of one base model, and verdicts are about it."
        if row["look"] > 1:
            yield f"At {_name(row['scale'])}, the figures allow for the looks that you have had at these comparisons."


def _on_scales(designs: Sequence[Row]) -> Iterator[str]:
    yield from (f"{_name(row['scale'])}: {row['carries_over']}" for row in designs)
    yield (
        "A verdict is about the scale that gave it. A small one can rule out harm and rank large differences, but not "
        "tell a gain's size at a larger one. Filters differ less than whole corpora do, so expect less agreement."
    )


def _advice(number: int, row: Row) -> str:
    if row["in_noise"] <= GAIN_SOUGHT:
        return (
            f"\nRecommended: design {number}. "
            f"Its scale is the largest that finds a gain of {GAIN_SOUGHT} sd for every variant."
        )
    return (
        f"\nRecommended: design {number}, which finds the smallest gain. "
        f"That is over {GAIN_SOUGHT} sd, so consider testing fewer variants."
    )


def _name(scale: str | None) -> str:
    return scale or OWN_SCALE


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2f}" if hours >= 0.01 else "<0.01"
