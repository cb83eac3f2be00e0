"""A plan as the terminal shows it."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from rich.console import RenderableType

from fineweb_ablate.commands.plan.models import display_models
from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.speeds import Speed
from fineweb_ablate.text import counted
from fineweb_ablate.verdicts.metrics import METRICS

# Each one's title and format.
STAGE_FIGURES = {
    "cached": ("cached", ","),
    "left": ("left", ","),
    "cpu_hours": ("CPU-hours", ",.2f"),
    "disk_gb": ("disk, GB", ",.2f"),
    "inodes": ("inodes", ","),
}
SUPPLY_FIGURES = ("tokens", "tokens_needed", "files", "files_read", "files_needed")
REWRITE_COLUMNS = {
    "variant": Column("variant"),
    "rule": Column("rewrite"),
    "basis": Column("basis"),
    "requests": Column("requests", ","),
    "input_tokens": Column("tokens in", ","),
    "output_tokens": Column("tokens out", ","),
    "cost": Column("cost", ",.2f"),
}
ENOUGH = {True: "yes", False: "no", None: "unknown"}


def display(plan: dict[str, Any]) -> Iterator[RenderableType]:
    """`plan` is the command's JSON object."""
    figures = [Column(title, style) for title, style in STAGE_FIGURES.values()]
    stages = [[name, *map(row.get, STAGE_FIGURES)] for name, row in plan["stages"].items()]
    yield render(Table([Column("stage"), *figures], stages))
    if plan["supply"]:
        columns = [Column("variant"), Column("enough"), *(Column(key.replace("_", " "), ",") for key in SUPPLY_FIGURES)]
        rows = [[name, ENOUGH[row["enough"]], *map(row.get, SUPPLY_FIGURES)] for name, row in plan["supply"].items()]
        yield render(Table(columns, rows))
    yield from _rewrites(plan)
    yield from _costs(plan)
    yield from display_models(plan["models"])
    yield from _smallest_effect(plan)
    for row in plan["stale"]:
        others = f" and {row['tasks'] - 1:,} more" if row["tasks"] > 1 else ""
        yield f"Stale: {row['task']}{others}: {row['reason']}"
    if plan["missing_assets"]:
        yield f"To fetch: {'; '.join(plan['missing_assets'])}."
    yield from (f"Not known yet: {text}" for text in plan["unknown"])


def _rewrites(plan: dict[str, Any]) -> Iterator[RenderableType]:
    if not plan["rewrites"]:
        return
    rows = [[row[key] for key in REWRITE_COLUMNS] for row in plan["rewrites"]]
    yield render(Table(list(REWRITE_COLUMNS.values()), rows))
    totals = plan["rewrite_totals"]
    if not totals["requests"]:
        return
    text = f"Rewriting: {counted(totals['requests'], 'request')}, "
    text += "with about {input_tokens:,} tokens in and {output_tokens:,} out"
    text += " (at most {most_output_tokens:,})." if totals["most_output_tokens"] else "."
    if totals["cost"] is None:
        text += " For their cost, give the rule's args.input_price and args.output_price."
    else:
        text += " They cost about {cost:,.2f}"
        text += ", or {most_cost:,.2f} if every reply reaches its limit." if totals["most_cost"] else "."
    yield text.format(**totals)


def _costs(plan: dict[str, Any]) -> Iterator[str]:
    cpu_hours = "unknown" if plan["cpu_hours"] is None else f"{plan['cpu_hours']:,.2f}"
    speed = plan.get("speed") and Speed(**plan["speed"])
    basis = "assuming {mfu:.0%} MFU of {peak_tflops:g} TFLOP/s".format(**plan)
    if speed and speed.device == "cuda":
        basis = "at the measured speed"
    yield (
        "Runs: {runs_left} of {runs} to train, each {parameters:,} parameters on {tokens_per_run:,} tokens.\n"
        "GPU-hours: {gpu_hours:,.2f}, at {gpu_hours_per_run:,.2f} a run, {basis}. Scoring is not counted.\n"
        "CPU-hours: {cpu}, {cpu_share_measured:.0%} of it by this store's own rates.\n"
        "Disk: {disk_gb:,.2f} GB and {inodes:,} inodes more, "
        "and {disk_gb_while_training:,.2f} GB for each run while it trains."
    ).format(**plan, cpu=cpu_hours, basis=basis)
    if speed:
        run_time = timedelta(seconds=round(plan["tokens_per_run"] / speed.tokens_per_second))
        yield f"Measured by `doctor`: {speed}, so a run's steps take {run_time}."
    if plan["gpu_hours_for_base"]:
        yield f"The GPU-hours include {plan['gpu_hours_for_base']:,.2f} for the base model."


def _smallest_effect(plan: dict[str, Any]) -> Iterator[str]:
    detectable = plan["detectable"]
    if detectable["in_noise"]:
        title = METRICS[detectable["metric"]].title
        in_units = f" ({detectable['effect']:.4f} in {title})" if detectable["effect"] else f" in {title}"
        seeds = counted(detectable["seeds"], "seed")
        if detectable["reference_seeds"] != detectable["seeds"]:
            seeds = f"{detectable['seeds']} against {counted(detectable['reference_seeds'], 'seed')}"
        yield (
            f"Smallest effect: with {seeds}, a gain of {detectable['in_noise']:.1f} standard deviations{in_units} "
            f"is detected {detectable['power']:.0%} of the time."
        )
    elif plan["runs"] and plan["design"] != "factorial":
        yield "Smallest effect: none. A verdict takes two variants and two seeds."
