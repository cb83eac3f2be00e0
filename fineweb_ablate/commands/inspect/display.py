"""An inspection's tables, and the rest of what the terminal shows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import RenderableType

from data_pipeline.select import Bounds
from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.report.terminal import render

Rules = Mapping[str, Mapping[str, Any]]

BARS, BAR_WIDTH, EXAMPLES_SHOWN, CHARACTERS_SHOWN = 14, 40, 2, 240


def keeps(bounds: Mapping[str, float]) -> str:
    return ", ".join(f"{side} {value:g}" for side, value in bounds.items())


def rules_table(rules: Rules) -> Table:
    def cells(name: str, rule: Mapping[str, Any]) -> list[Any]:
        documents, tokens = max(1, rule["documents_in"]), max(1, rule["tokens_in"])
        most = max(rule["overlap"], key=rule["overlap"].get, default=None)
        return [
            *(name, keeps(rule["bounds"]) if rule["signal"] else f"edits {rule['edit']['documents_changed']:,}"),
            *(rule["documents"], rule["documents"] / documents, rule["tokens"] / tokens),
            *(rule["documents_beyond"], rule["tokens_beyond"] / tokens),
            most and f"{most} {rule['overlap'][most] / rule['documents']:.0%}",
        ]

    alone = Column("removes alone", ","), Column("of documents", ".1%"), Column("of tokens", ".1%")
    beyond = Column("beyond the others", ","), Column("of tokens", ".1%")
    columns = [Column("rule"), Column("keeps"), *alone, *beyond, Column("shares most with")]
    return Table(columns, [cells(*pair) for pair in rules.items()])


def overlap_table(rules: Rules) -> Table:
    """The share of each row's documents that each column removes too."""
    names = [name for name, rule in rules.items() if rule["documents"]]
    rows = [
        [name, *(None if other == name else own["overlap"].get(other, 0) / own["documents"] for other in names)]
        for name, own in zip(names, map(rules.__getitem__, names), strict=True)
    ]
    return Table([Column("rule"), *(Column(name, ".0%") for name in names)], rows)


def domains_table(domains: Sequence[Mapping[str, Any]]) -> Table:
    rows = [[own["domain"], own["removed"], own["removed"] / own["documents"]] for own in domains]
    return Table([Column("domain"), Column("documents lost", ","), Column("of its documents", ".0%")], rows)


def overview(name: str, found: Mapping[str, Any], focus: Sequence[str]) -> Iterator[RenderableType]:
    rules = found["rules"]
    yield f"{name} keeps {found['documents_kept']:,} of {found['documents']:,} documents."
    shown = {
        own: rule for own, rule in rules.items() if (own in focus if focus else rule["documents"] or not rule["signal"])
    }
    if shown:
        yield render(rules_table(shown))
    if not focus and (idle := [own for own in rules if own not in shown]):
        yield f"These remove nothing: {', '.join(idle)}."
    if domains := (rules[focus[0]] if len(focus) == 1 and focus[0] in rules else found)["domains"]:
        yield render(domains_table(domains))
    for own, rule in shown.items() if focus else ():
        if "edit" in rule:
            yield from _edit(own, rule["edit"])
        elif len(focus) == 1:
            yield from _threshold(rule)


def _edit(name: str, edit: Mapping[str, Any]) -> Iterator[str]:
    yield f"{name} leaves {edit['characters_after'] / max(1, edit['characters_before']):.1%} of the characters."
    for example in edit["examples"][:EXAMPLES_SHOWN]:
        yield "\n  ".join([example["url"] or example["id"], *(line[:CHARACTERS_SHOWN] for line in example["lines"])])


def _threshold(rule: Mapping[str, Any]) -> Iterator[RenderableType]:
    points, counts = np.array(rule["histogram"]["points"]), np.array(rule["histogram"]["documents"])
    bounds = Bounds(**rule["bounds"] or {"min": -np.inf}, or_zero=rule["histogram"]["or_zero"])
    # A value from within each bin.
    edges = np.array([points[0] - 1, *points, points[-1] + 1])
    inside = np.stack([(edges[:-1] + edges[1:]) / 2, edges[1:]], axis=1).ravel()[:-1]
    removed, stride = counts * ~bounds.allow(inside), 2 * -(-len(points) // BARS)
    starts = [0, *range(1 + stride, len(counts), stride)]
    totals, gone = (np.add.reduceat(own, starts) for own in (counts, removed))
    scale = BAR_WIDTH / max(1, totals.max())
    rows = [
        [
            f"{points[start // 2]:g}" if start else "least",
            int(total),
            int(lost),
            "x" * round(lost * scale) + "#" * round((total - lost) * scale),
        ]
        for start, total, lost in zip(starts, totals, gone, strict=True)
    ]
    yield render(
        Table([Column(f"{rule['signal']} from"), Column("documents", ","), Column("outside", ","), Column("")], rows)
    )
    for is_kept, title in ((False, "Removed"), (True, "Kept")):
        side = [own for own in rule["examples"] if bounds.allow(np.array(own["value"])) == is_kept]
        side.sort(key=lambda own: min((abs(own["value"] - cut) for cut in rule["bounds"].values()), default=0))
        for own in side[:EXAMPLES_SHOWN]:
            yield f"{title}, at {own['value']:.4g}: {own['url'] or own['id']}\n{_start(own['text'])}"


def _start(text: str) -> str:
    return f"  {' '.join(text.split())[:CHARACTERS_SHOWN]}"


def journey(name: str, document: Mapping[str, Any]) -> Iterator[RenderableType]:
    fate = f"drops it at {document['dropped_by']}" if document["dropped_by"] else "keeps it"
    yield f"{document['id']} ({document['url'] or 'no URL'}, in {document['file']}): {name} {fate}."
    yield _start(document["text"])
    rows = [
        [
            own["rule"],
            own["signal"],
            own["value"],
            f"one of {own['cluster_size']:,}" if "cluster_size" in own else keeps(own["bounds"]),
        ]
        for own in document["steps"]
        if not own["passes"]
    ]
    if rows:
        yield render(Table([Column("fails"), Column("signal"), Column("value", ".4g"), Column("keeps")], rows))
