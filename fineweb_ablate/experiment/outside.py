"""Ties the variants of another trainer's runs to an experiment's own, by their names."""

import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

from fineweb_ablate.errors import UserError
from fineweb_ablate.text import name_key, unknown

# Ends the name of an experiment whose runs are another trainer's checkpoints.
CHECKPOINTS_SUFFIX = "-checkpoints"
# Without `baseline=`, the first of these that the runs have.
BASELINE_NAMES = ("baseline", "control", "base", "raw")
NOT_TRACKED = "Another trainer's checkpoints are sent to no tracker, since we have no log of their training."


def usual_baseline(variants: Sequence[str]) -> str | None:
    return next((variant for name in BASELINE_NAMES for variant in variants if name_key(variant) == name), None)


def spelled_as(name: str, variants: Iterable[str]) -> str | None:
    """The one variant that is meant: in any letter case, or as a folder's name has it, with _ for other signs."""
    variants = list(variants)
    for spelling in (str, name_key, _folder_key):
        fitting = [variant for variant in variants if spelling(variant) == spelling(name)]
        if len(fitting) == 1:
            return fitting[0]
    return None


def match_variants(names: Iterable[str], variants: Sequence[str], experiment: str, where: str) -> dict[str, str]:
    """For each name, the experiment's variant. A name that is no variant is refused, and so are two names for one."""
    matched: dict[str, str] = {}
    for name in dict.fromkeys(names):
        variant = spelled_as(name, variants)
        if variant is None:
            raise UserError(
                f"{where} has a variant that the experiment {experiment} lacks. {unknown('variant', name, variants)} "
                "For a sweep's runs, repeat its -m and its values. "
                "To judge the runs without the experiment's data, leave out experiment=."
            )
        for other, its_variant in matched.items():
            if its_variant == variant:
                raise UserError(f"{where} has {other!r} and {name!r}, which both stand for the variant {variant}.")
        matched[name] = variant
    return matched


def as_in_a_folder(variant: str) -> str:
    """The name with only plain characters, as `export streams=true` gives it to a run's folder. It may be empty."""
    return re.sub(r"[^A-Za-z0-9.-]+", "_", normalize("NFC", variant)).strip("_.-")


def _folder_key(name: str) -> str:
    return as_in_a_folder(name).lower() or name
