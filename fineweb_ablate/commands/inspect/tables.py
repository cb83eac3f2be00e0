"""The tables of an inspection that both the terminal and the page show."""

from collections.abc import Mapping, Sequence
from typing import Any

from fineweb_ablate.report.tables import Column, Table

Rule = Mapping[str, Any]


def describe_bounds(bounds: Mapping[str, float]) -> str:
    """Such as "min 50, max 100000"."""
    return ", ".join(f"{side} {value:g}" for side, value in bounds.items())


def rules_table(rules: Mapping[str, Rule]) -> Table:
    columns = [
        Column("rule"),
        Column("keeps"),
        Column("removes alone", ","),
        Column("of documents", ".1%"),
        Column("of tokens", ".1%"),
        Column("beyond the others", ","),
        Column("of tokens", ".1%"),
        Column("shares most with"),
    ]
    return Table(columns, [_rule_row(name, rule) for name, rule in rules.items()])


def _rule_row(name: str, rule: Rule) -> list[Any]:
    documents_in, tokens_in = max(1, rule["documents_in"]), max(1, rule["tokens_in"])
    closest = max(rule["overlap"], key=rule["overlap"].get, default=None)
    return [
        name,
        describe_bounds(rule["bounds"]) if rule["signal"] else f"edits {rule['edit']['documents_changed']:,}",
        rule["documents"],
        rule["documents"] / documents_in,
        rule["tokens"] / tokens_in,
        rule["documents_beyond"],
        rule["tokens_beyond"] / tokens_in,
        f"{closest} {rule['overlap'][closest] / rule['documents']:.0%}" if closest else None,
    ]


def overlap_table(rules: Mapping[str, Rule]) -> Table:
    """Of the documents that each row's rule removes, the share that each column's removes too."""
    removing = {name: rule for name, rule in rules.items() if rule["documents"]}
    rows = []
    for name, rule in removing.items():
        shares = [None if column == name else rule["overlap"].get(column, 0) / rule["documents"] for column in removing]
        rows.append([name, *shares])
    return Table([Column("rule"), *(Column(name, ".0%") for name in removing)], rows)


def domains_table(domains: Sequence[Mapping[str, Any]]) -> Table:
    rows = [[domain["domain"], domain["removed"], domain["removed"] / domain["documents"]] for domain in domains]
    return Table([Column("domain"), Column("documents lost", ","), Column("of its documents", ".0%")], rows)
