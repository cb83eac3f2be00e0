"""An export's data set card: its recipe, its funnel and its evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from textwrap import indent
from typing import Any

import yaml

from fineweb_ablate.config import PACKAGED
from fineweb_ablate.config.portable import as_variant, as_yaml, language_settings, source_settings
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.graph.variant import VariantGraph
from fineweb_ablate.report.formats import markdown, markdown_text
from fineweb_ablate.report.tables import GAIN, Column, Table
from fineweb_ablate.text import public

EVIDENCE = {
    **dict.fromkeys(("against", "verdict", "metric"), ""),
    **dict.fromkeys(("delta", "low", "high"), GAIN),
    **dict.fromkeys(("seeds", "parameters", "tokens"), ","),
    **dict.fromkeys(("annealed", "tasks"), ""),
}
COPIES = {
    "parquet": "Each document is here once. Sample it as often as its column copies says.",
    "nanotron": "Some documents are here several times, and are counted once below.",
}


def card(
    variant: VariantGraph,
    recipe: Recipe,
    *,
    documents: int,
    tokens: int | None,
    dropped: Mapping[str, int],
    notes: Sequence[str],
    evidence: Sequence[Mapping[str, Any]],
) -> str:
    name, config = variant.name, variant.config
    front: dict[str, Any] = {"pretty_name": name, "task_categories": ["text-generation"]}
    if config.format == "parquet":
        front["configs"] = [{"config_name": "default", "data_files": [{"split": "train", "path": "part-*.parquet"}]}]
    source = source_settings(recipe.source)
    if recipe.source.path and recipe.source.format != "hub":
        source["path"] = public(recipe.source.path)
    # The user's own recipe files are not at a reader's hand, so they are spelled out.
    lineage = [
        own if (PACKAGED / "variant" / f"{own.file}.yaml").exists() else replace(own, file=None)
        for own in recipe.lineage
    ]
    definition = as_yaml(as_variant(replace(recipe, lineage=tuple(lineage)), config) | {"source": source})
    language = {key: public(own) if "://" in own else own for key, own in language_settings(config).items()}
    funnel = [
        ["documents in", documents + sum(dropped.values())],
        *([f"dropped by {reason}", count] for reason, count in dropped.items() if count),
        ["documents kept", documents],
        *([["tokens kept", tokens]] if tokens is not None else []),
    ]
    parts = [
        f"---\n{yaml.safe_dump(front, sort_keys=False)}---",
        f"# {markdown_text(name)}",
        f"{documents:,} documents, chosen with fineweb-ablate {version('fineweb-ablate')}. The source's terms apply.",
        "## Recipe",
        _code(definition),
        *(["With these settings:", _code(as_yaml(language))] if language else []),
        f"Its steps, in order: {markdown_text(', '.join(step.name for step in recipe.steps) or 'none')}.",
        *map(markdown_text, notes),
        *([COPIES[config.format]] if variant.rehydration else []),
        "## Funnel",
        markdown(Table([Column("count of"), Column(name, ",")], funnel)).strip(),
        "## Evidence",
        *_evidence(evidence),
    ]
    # A variant that changes its recipe file is not what that evidence is about.
    if (
        as_variant(recipe, config).keys() == {"extends"}
        and (stated := [own.evidence for own in recipe.lineage if own.file][-1:])
        and stated[0]
    ):
        parts += ["The recipe's file records this, perhaps from other input:", _code(as_yaml(stated[0]))]
    return "\n\n".join(parts) + "\n"


def _evidence(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    if not rows:
        return ["No verdict on these documents is in the store that they were exported from."]
    table = Table([Column(*pair) for pair in EVIDENCE.items()], [list(map(row.get, EVIDENCE)) for row in rows])
    return [markdown(table).strip(), "A positive delta is better, and low to high is its 95% interval."]


def _code(text: str) -> str:
    return indent(text.rstrip(), "    ")
