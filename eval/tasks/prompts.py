"""The prompts that are too intricate for a template."""

import re
from typing import Any


def hellaswag_context(row: dict[str, Any]) -> str:
    # The paper's context ends with a space, so two come before each ending.
    return _without_markup(f"{row['activity_label']}: {row['ctx_a']} {row['ctx_b'].capitalize()} ")


def hellaswag_endings(row: dict[str, Any]) -> list[str]:
    return [_without_markup(ending) for ending in row["endings"]]


def _without_markup(text: str) -> str:
    """wikiHow's rows carry tags such as [header] and [step]. A [title] starts a sentence."""
    return re.sub(r"\[.*?\]", "", text.replace(" [title]", ". ")).replace("  ", " ")


def winogrande_context(row: dict[str, Any]) -> str:
    return row["sentence"].partition("_")[0]


def winogrande_endings(row: dict[str, Any]) -> list[str]:
    rest = row["sentence"].partition("_")[2].strip()
    return [f"{row[option]} {rest}" for option in ("option1", "option2")]
