"""What the terminal shows of an inspection, and of one document's way through a recipe."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import RenderableType

from data_pipeline.masks import Bounds
from fineweb_ablate.commands.inspect.histogram import value_in_each_bin
from fineweb_ablate.commands.inspect.tables import (
    Rule,
    describe_bounds,
    describe_copy,
    describe_edit,
    describe_forecast,
    describe_shares,
    describe_ties_and_missing,
    domains_table,
    lines_of_change,
    rules_table,
)
from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.report.terminal import render

MOST_BARS = 14
BAR_WIDTH = 40
EXAMPLES_SHOWN = 2
CHARACTERS_SHOWN = 240


def overview(name: str, inspection: Mapping[str, Any], focus: Sequence[str]) -> Iterator[RenderableType]:
    """`focus` has the rules that `rule=` names. Only those are then shown, and in detail."""
    rules = inspection["rules"]
    if focus:
        shown = {rule_name: rule for rule_name, rule in rules.items() if rule_name in focus}
    else:
        shown = {rule_name: rule for rule_name, rule in rules.items() if rule["documents"] or "edit" in rule}

    yield f"{name} keeps {inspection['documents_kept']:,} of {inspection['documents']:,} documents that have text."
    if shown:
        yield render(rules_table(shown))
        yield describe_shares(shown, inspection["tokenizer"])
        if inspection["forecast"]:
            yield describe_forecast(inspection["forecast"])
    idle = [rule_name for rule_name in rules if rule_name not in shown]
    if idle and not focus:
        yield f"These remove nothing: {', '.join(idle)}."

    is_about_one_rule = len(focus) == 1 and focus[0] in rules
    domains = rules[focus[0]]["domains"] if is_about_one_rule else inspection["domains"]
    if domains:
        yield render(domains_table(domains))

    if focus:
        for rule_name, rule in shown.items():
            if "edit" in rule:
                yield from _edit(rule_name, rule["edit"])
            elif is_about_one_rule:
                yield render(_histogram_table(rule))
                yield from describe_ties_and_missing(rule)
                yield from _beside_the_threshold(rule)


def _edit(name: str, edit: Mapping[str, Any]) -> Iterator[str]:
    yield f"{name} {describe_edit(edit)}"
    for example in edit["examples"][:EXAMPLES_SHOWN]:
        lines = [line[:CHARACTERS_SHOWN] for line in lines_of_change(example)]
        yield "\n  ".join([example["url"] or example["id"], *lines])


def _bounds_of(rule: Rule) -> Bounds:
    # An infinite threshold is not in the JSON, and Bounds needs at least one.
    thresholds = rule["bounds"] or {"min": -np.inf}
    return Bounds(**thresholds, or_zero=rule["histogram"]["or_zero"])


def _histogram_table(rule: Rule) -> Table:
    """A bar for every few points. "x" stands for documents outside the bounds, and "#" for those inside."""
    points, counts = np.array(rule["histogram"]["points"]), np.array(rule["histogram"]["documents"])
    counts_outside = counts * ~_bounds_of(rule).allow(value_in_each_bin(points))
    bins_in_a_bar = 2 * math.ceil(len(points) / MOST_BARS)
    # Every bar but the first starts at a point, and so at an odd bin.
    first_bins = [0, *range(1 + bins_in_a_bar, len(counts), bins_in_a_bar)]
    totals = np.add.reduceat(counts, first_bins)
    totals_outside = np.add.reduceat(counts_outside, first_bins)

    width_of_a_document = BAR_WIDTH / max(1, totals.max())
    rows = []
    for first_bin, total, outside in zip(first_bins, totals, totals_outside, strict=True):
        bar = "x" * round(outside * width_of_a_document) + "#" * round((total - outside) * width_of_a_document)
        rows.append([f"{points[first_bin // 2]:g}" if first_bin else "least", int(total), int(outside), bar])
    return Table([Column(f"{rule['signal']} from"), Column("documents", ","), Column("outside", ","), Column("")], rows)


def _beside_the_threshold(rule: Rule) -> Iterator[str]:
    def distance(example: Mapping[str, Any]) -> float:
        return min((abs(example["value"] - threshold) for threshold in rule["bounds"].values()), default=0)

    bounds = _bounds_of(rule)
    removed, kept = [], []
    for example in sorted(rule["examples"], key=distance):
        if not bounds.allow(np.array(example["value"])):
            removed.append(example)
        elif example["passes_others"]:
            kept.append(example)
    for example in removed[:EXAMPLES_SHOWN]:
        yield _example("Removed" if example["passes_others"] else "Removed by another rule too", example)
    for example in kept[:EXAMPLES_SHOWN]:
        yield _example("Kept", example)


def _example(title: str, example: Mapping[str, Any]) -> str:
    lines = [f"{title}, at {example['value']:.4g}: {example['url'] or example['id']}", _start_of(example["text"])]
    if "kept_copy" in example:
        lines.append(f"  The copy that is kept: {describe_copy(example['kept_copy'])}")
    return "\n".join(lines)


def _start_of(text: str) -> str:
    return f"  {' '.join(text.split())[:CHARACTERS_SHOWN]}"


def journey(name: str, document: Mapping[str, Any]) -> Iterator[RenderableType]:
    """What the recipe `name` does with a traced document, and each rule that it fails."""
    fate = f"drops it at {document['dropped_by']}" if document["dropped_by"] else "keeps it"
    yield f"{document['id']} ({document['url'] or 'no URL'}, in {document['file']}): {name} {fate}."
    yield _start_of(document["text"])
    rows = []
    for step in document["steps"]:
        if not step["passes"]:
            keeps = f"one of {step['cluster_size']:,}" if "cluster_size" in step else describe_bounds(step["bounds"])
            rows.append([step["rule"], step["signal"], step["value"], keeps])
    if rows:
        yield render(Table([Column("fails"), Column("signal"), Column("value", ".4g"), Column("keeps")], rows))
    for step in document["steps"]:
        if "kept_copy" in step:
            what = "the copy" if "cluster_size" in step else "its first line in"
            yield f"{step['rule']} keeps {what} {describe_copy(step['kept_copy'])}."
