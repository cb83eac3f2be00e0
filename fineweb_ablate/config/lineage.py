"""A variant's lineage: its definition and all those that it extends, oldest first."""

from collections.abc import Mapping
from pathlib import Path

from fineweb_ablate.config.files import read_variant
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.variant import VariantConfig
from fineweb_ablate.text import unknown

OWN_FILES_HINT = "Your own recipes in conf/variant/ are read with --config-dir conf."

Lineage = list[VariantConfig]
# An experiment's variants by name. None stands for a name with nothing under it.
Definitions = Mapping[str, VariantConfig | None]


def lineage_of(name: str, variants: Definitions, files: Mapping[str, Path]) -> Lineage:
    """Follow `extends` from a variant, or else from the recipe file of that name.

    A name means one of the experiment's variants before it means a recipe file. A file extends only files.
    """
    variants = {name: None, **variants}
    _check_is_defined(name, variants[name] or VariantConfig(), files)
    lineage: Lineage = []
    visited: list[tuple[str, bool]] = []
    current = name
    is_in_experiment = True
    while (current, is_in_experiment) not in visited:
        visited.append((current, is_in_experiment))
        if is_in_experiment:
            variant = variants[current] or VariantConfig()
            parent = current if starts_from_its_file(current, variant, files) else variant.extends
        elif current in files:
            variant = read_variant(files[current])
            parent = variant.extends
        else:
            raise UserError(f"Variant {name}: {unknown('recipe', current, [*files, *variants])} {OWN_FILES_HINT}")
        lineage.insert(0, variant)
        if parent is None:
            return lineage
        is_in_experiment = is_in_experiment and parent != current and parent in variants
        current = parent
    raise UserError(f"Variants extend each other in a circle: {', '.join(dict(visited))}.")


def starts_from_its_file(name: str, variant: VariantConfig | None, files: Mapping[str, Path]) -> bool:
    """Whether the variant extends the recipe file of its own name, as one with neither `extends` nor `steps` does."""
    return name in files and (variant is None or (variant.extends is None and variant.steps is None))


def _check_is_defined(name: str, variant: VariantConfig, files: Mapping[str, Path]) -> None:
    if variant.extends is not None:
        return
    if variant.steps is not None:
        if name in files:
            raise UserError(
                f"Variant {name} has a recipe's name. Beside its steps, say extends: {name} or extends: raw."
            )
    elif not (variant.extractor or variant.source or variant.mix or name in files):
        if "," in name:
            raise UserError(f"Unknown variant {name!r}. Several variants need -m.")
        raise UserError(f"{unknown('variant', name, files)} A new one needs extends or steps. {OWN_FILES_HINT}")
