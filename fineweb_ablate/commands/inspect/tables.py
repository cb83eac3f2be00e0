"""The tables and sentences of an inspection that both the terminal and the page show."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.results.forecast import FORECAST_FORMAT
from fineweb_ablate.text import counted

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
    rows = [_rule_row(name, rule) for name, rule in rules.items()]
    if any(rule["forecast"] is not None for rule in rules.values()):
        columns.append(Column("forecast", FORECAST_FORMAT))
        rows = [[*row, rule["forecast"]] for row, rule in zip(rows, rules.values(), strict=True)]
    return Table(columns, rows)


def describe_forecast(forecast: Mapping[str, Any]) -> str:
    """What the forecasts in `rules_table` are, given the inspection's `forecast`."""
    share = forecast["share_sampled"]
    basis = f"the token counts of {100 * share:.2g}% of the documents" if share < 1 else "token counts"
    return (
        "A forecast is the gain of the recipe over the same recipe without that rule, in bits per byte: positive is "
        f"better. It comes from {basis} alone, as a unigram model's score on {forecast['target']}, and is never a "
        "verdict. An edit's compares the documents that the other rules keep, just before and after it."
    )


def describe_shares(rules: Mapping[str, Rule], tokenizer: str) -> str:
    """What the shares in `rules_table` are of. An edit or a pool changes that for the rules after it."""
    wholes = []
    for (documents, tokens), alike in groupby(
        rules, lambda name: (rules[name]["documents_in"], rules[name]["tokens_in"])
    ):
        names = list(alike)
        span = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
        wholes.append(f"{counted(documents, 'document')} with {tokens:,} tokens for {span}")
    return (
        'A rule "removes alone" all the documents that fail it, and "beyond the others" those that fail no other. '
        f"Shares are of all that a rule reads, which includes what other filters drop: {'; '.join(wholes)}. "
        f'The tokenizer is {tokenizer}. "Shares most with" is a share of the documents that the rule removes. '
        "In a report, a variant's tokens removed are a share of those that its reference keeps."
    )


def describe_edit(edit: Mapping[str, Any]) -> str:
    """The rest of a sentence that starts with the edit's name."""
    share = edit["characters_after"] / max(1, edit["characters_before"])
    return f"leaves {share:.1%} of the {edit['characters_before']:,} characters that it reads."


def describe_copy(kept_copy: Mapping[str, Any]) -> str:
    return f"{kept_copy['id']} ({kept_copy['url'] or 'no URL'}, in {kept_copy['file']})"


def lines_of_change(example: Mapping[str, Any]) -> list[str]:
    """What an edit did to one of its examples."""
    lines = list(example["lines"])
    if example["has_more"]:
        lines.append("(Further changes are not shown.)")
    if "kept_copy" in example:
        lines.append(f"The first removed line is kept in {describe_copy(example['kept_copy'])}.")
    return lines


def describe_ties_and_missing(rule: Rule) -> list[str]:
    """What a rule does that its histogram cannot show."""
    sentences = [
        f"{side}={found['share']:.4g} means a threshold of {found['threshold']:.6g}, and of the tokens with just that "
        f"value it keeps {found['ties_kept']:.0%}. The histogram counts them all as kept."
        for side, found in rule["shares"].items()
        if found["threshold"] is not None and found["ties_kept"] < 1
    ]
    if rule["missing"]:
        missing = counted(rule["missing"], "document has no value, and is", "documents have no value, and are")
        sentences.append(f"{missing} not in the histogram.")
    return sentences


def _describe_kept(rule: Rule) -> str:
    shares = ", ".join(f"{side} {found['share']:.4g}" for side, found in rule["shares"].items())
    return ": ".join(filter(None, [shares, describe_bounds(rule["bounds"])]))


def _rule_row(name: str, rule: Rule) -> list[Any]:
    documents_in, tokens_in = max(1, rule["documents_in"]), max(1, rule["tokens_in"])
    closest = max(rule["overlap"], key=rule["overlap"].get, default=None)
    return [
        name,
        _describe_kept(rule) if rule["signal"] else f"edits {rule['edit']['documents_changed']:,}",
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
