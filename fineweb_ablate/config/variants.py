"""From the variants in the configuration, and the recipe files that they extend, to an experiment."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fineweb_ablate.config.binding import Binding
from fineweb_ablate.config.files import read_variant
from fineweb_ablate.config.recipes import resolve_recipe
from fineweb_ablate.config.rules import KINDS, SAME_SIDE
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.settings import Config, VariantConfig
from fineweb_ablate.text import unknown

OWN_FILES_HINT = "Your own recipes in conf/variant/ are read with --config-dir conf."


def resolve_experiment(
    config: Config, files: Mapping[str, Path], overridden_rules: Collection[list[str]], binding: Binding
) -> Experiment:
    variants, only, baseline = config.experiment.variants, config.only_variant, config.experiment.baseline
    variants = {name: variant for name, variant in variants.items() if not variant or variant.enabled}
    if baseline is not None and baseline not in variants and (variants or not config.scores):
        raise UserError(unknown("baseline", baseline, variants))
    if only and only not in variants:
        hint = f" To add that recipe to the experiment: experiment.variants.{only}={{}}" if only in files else ""
        raise UserError(unknown("variant", only, variants) + hint)

    lineages = {name: _lineage(name, variants, files) for name in variants}
    mixtures = {name: _mixture(name, lineage) for name, lineage in lineages.items() if any(v.mix for v in lineage)}
    for mixture, shares in mixtures.items():
        for name in shares:
            lineages[name] = _lineage(name, {name: None, **variants}, files)
            if any(variant.mix for variant in lineages[name]):
                raise UserError(f"Variant {mixture} mixes {name}, which is a mixture itself.")

    for name in config.corpora:
        lineages[name] = lineages.get(name) or _corpus(name, variants, files, binding)

    recipes, references, rules_in_use, notes = {}, {}, set(), []
    for name, lineage in lineages.items():
        if name in mixtures:
            continue
        try:
            recipes[name], used = resolve_recipe(lineage, config, binding)
        except UserError as error:
            raise UserError(f"Variant {name}: {error}") from error
        rules_in_use |= used
        if lineage[-1].extractor and not recipes[name].source.has_html:
            notes.append(f"Variant {name} names an extractor, which has no effect: its source holds text, not HTML.")
        notes += [
            f"Variant {name} sets rules.{'.'.join(key)} itself, so the command line's value does not apply to it."
            for key in overridden_rules
            if any(_changes(variant.rules, key) for variant in lineage)
        ]
    tried = only or (next(iter(variants)) if len(variants) == 1 else None)
    if config.rule and tried in recipes and not recipes[tried].focus:
        lineage = [*lineages[tried], VariantConfig(steps=(config.rule,))]
        recipes[f"{tried} + {config.rule}"], used = resolve_recipe(lineage, config, binding)
        rules_in_use |= used
    own_references = {}
    for name in variants:
        own = [variants[name], lineages[name][-2] if _is_file_of_own_name(variants[name], name, files) else None]
        against = next((v.against for v in own if v and v.against), None)
        if against in variants and against != name:
            own_references[name] = against
        if baseline and name != baseline:
            references[name] = against or baseline
            if references[name] == name or references[name] not in variants:
                raise UserError(f"Variant {name}: against must name another variant, not {references[name]!r}.")

    if baseline and references and baseline not in references.values():
        raise UserError(f"No variant is compared with the baseline, {baseline}.")
    undefined = [name for name, rule in config.rules.items() if isinstance(rule, dict) and not rule.keys() & KINDS]
    for name in [*undefined, *(key[0] for key in overridden_rules)]:
        if name not in rules_in_use:
            raise UserError(f"rules.{name} would change nothing: no variant here has a step of that name.")
    offsets = _seed_offsets({name: lineages[name] for name in variants}, config.experiment.seeds)
    if config.anneal.enabled and variants and not baseline:
        raise UserError("anneal needs a baseline, which is the default data. Name it with baseline=NAME.")
    title = config.experiment.name or next(iter(variants), config.eval.checkpoint or "")
    return Experiment(
        config,
        title,
        list(variants),
        recipes,
        mixtures,
        references,
        notes,
        offsets,
        [only] if only else [],
        own_references=own_references,
    )


def _corpus(
    name: str, variants: Mapping[str, VariantConfig | None], files: Mapping[str, Path], binding: Binding
) -> list[VariantConfig]:
    """A recipe on the experiment's source, or else all the documents of a file or a folder."""
    if name in files:
        return _lineage(name, {name: None, **variants}, files)
    source_format = binding.corpus_format(name)
    if source_format is None:
        raise UserError(f"{unknown('corpus', name, [*variants, *files])} It may also be a file or a folder.")
    return [VariantConfig(source={"format": source_format, "path": name})]


def _seed_offsets(lineages: Mapping[str, list[VariantConfig]], seeds: Collection[int]) -> dict[str, int]:
    offsets = {
        name: next((variant.seed_offset for variant in reversed(lineage) if variant.seed_offset is not None), 0)
        for name, lineage in lineages.items()
    }
    shifted = [seed + offset for offset in set(offsets.values()) for seed in seeds]
    if len(set(shifted)) < len(shifted):
        raise UserError("A seed_offset turns one seed into another that is in use. Choose a larger one.")
    return offsets


def _mixture(name: str, lineage: list[VariantConfig]) -> dict[str, float]:
    """Each ingredient's share of the tokens, largest first."""
    if any(v.steps or v.without or v.rules or v.source or v.extractor for v in lineage):
        raise UserError(f"Variant {name} is a mixture, so its steps, rules and source belong in what it mixes.")
    weights = next(variant.mix for variant in reversed(lineage) if variant.mix)
    return {key: weights[key] / sum(weights.values()) for key in sorted(weights, key=lambda key: -weights[key])}


def _changes(rules: Any, key: list[str]) -> bool:
    """Whether `rules` changes that key of a rule that is defined elsewhere."""
    if not isinstance(rule := rules.get(key[0]), dict) or rule.keys() & KINDS:
        return False
    for part in key[1:]:
        if not isinstance(rule, dict) or not rule.keys() & {part, SAME_SIDE.get(part)}:
            return False
        rule = rule.get(part)
    return True


def _is_file_of_own_name(variant: VariantConfig | None, name: str, files: Mapping[str, Path]) -> bool:
    return name in files and (variant is None or (variant.extends is None and variant.steps is None))


def _lineage(name: str, variants: Mapping[str, VariantConfig | None], files: Mapping[str, Path]) -> list[VariantConfig]:
    """The variant and all that it extends, oldest first. The experiment's variants come before recipe files."""
    variant = variants[name] or VariantConfig()
    is_defined = variant.extractor or variant.source or variant.mix or name in files
    if variant.extends is None and variant.steps is None and not is_defined:
        if "," in name:
            raise UserError(f"Unknown variant {name!r}. Several variants need -m.")
        raise UserError(f"{unknown('variant', name, files)} A new one needs extends or steps. {OWN_FILES_HINT}")
    if variant.extends is None and variant.steps is not None and name in files:
        raise UserError(f"Variant {name} has a recipe's name. Beside its steps, say extends: {name} or extends: raw.")
    lineage: list[VariantConfig] = []
    seen: list[tuple[str, bool]] = []
    current, in_experiment = name, True
    while (current, in_experiment) not in seen:
        seen.append((current, in_experiment))
        if not in_experiment and current not in files:
            raise UserError(f"Variant {name}: {unknown('recipe', current, [*files, *variants])} {OWN_FILES_HINT}")
        variant = (variants[current] or VariantConfig()) if in_experiment else read_variant(files[current])
        lineage.insert(0, variant)
        parent = current if in_experiment and _is_file_of_own_name(variant, current, files) else variant.extends
        if parent is None:
            return lineage
        current, in_experiment = parent, in_experiment and parent != current and parent in variants
    raise UserError(f"Variants extend each other in a circle: {', '.join(dict(seen))}.")
