"""An export's data set card: Markdown under the hub's YAML header, with the recipe, the funnel and the evidence.

It is written to be published, so all that may hold a path or a URL goes through `publishing`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from textwrap import indent
from typing import Any

import yaml

from fineweb_ablate.commands.export.formats import format_named
from fineweb_ablate.commands.export.mixture import Portion
from fineweb_ablate.commands.export.parts import Counts
from fineweb_ablate.commands.export.publishing import public_model_name, public_settings, public_text
from fineweb_ablate.config import PACKAGED
from fineweb_ablate.config.files import recipe_files
from fineweb_ablate.config.hydra_session import config_dir_of
from fineweb_ablate.config.lineage import lineage_of
from fineweb_ablate.config.portable import as_variant, as_yaml, language_settings, source_settings
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Recipe, Repeat
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.sample_size import AUTO
from fineweb_ablate.report.formats import markdown, markdown_text
from fineweb_ablate.report.table import GAIN, Column, Table
from fineweb_ablate.store.user_files import EXPORT_MANIFEST
from fineweb_ablate.text import counted, public

# Each is titled by its key in the evidence.
EVIDENCE_COLUMNS = [
    Column("against"),
    Column("verdict"),
    Column("metric"),
    Column("delta", GAIN),
    Column("low", GAIN),
    Column("high", GAIN),
    Column("seeds", ","),
    Column("parameters", ","),
    Column("tokens", ","),
    Column("annealed"),
    Column("tasks"),
]
# How text and token files hold the copies of a rehydration or an upsampling.
ON_COPIES_OF_TEXT = "Each document is here once. Sample it as often as its column copies says."
ON_COPIES_OF_TOKENS = "Some documents are here several times, and are counted once below."


def card(
    name: str,
    recipe: Recipe,
    config: Config,
    *,
    counts: Counts,
    tokenizer_name: str,
    dropped: Mapping[str, int],
    notes: Sequence[str],
    evidence: Sequence[Mapping[str, Any]],
) -> str:
    tool = f"fineweb-ablate {version('fineweb-ablate')}"
    paragraphs = [
        _header(name, config.format),
        f"# {markdown_text(name)}",
        f"{counted(counts.documents, 'document')}, chosen with {tool}. The source's terms apply.",
        "## Recipe",
        *_recipe(recipe, config),
        *map(_sentence, notes),
    ]
    if any(isinstance(step, Repeat) for step in recipe.steps):
        paragraphs.append(ON_COPIES_OF_TEXT if format_named(config.format).holds_text else ON_COPIES_OF_TOKENS)
    paragraphs += [
        "## Funnel",
        *_funnel(name, counts, tokenizer_name, dropped),
        "## Evidence",
        *_evidence_in_store(evidence),
        *_evidence_in_recipe_file(recipe, config),
    ]
    return "\n\n".join(paragraphs) + "\n"


def mixture_card(
    name: str, experiment: Experiment, *, portions: Sequence[Portion], tokenizer_name: str, notes: Sequence[str]
) -> str:
    config = experiment.config
    documents = sum(portion.documents for portion in portions)
    variant = {
        "mix": {portion.ingredient: float(f"{portion.weight:.6g}") for portion in portions},
        "ingredients": {
            portion.ingredient: _as_public_variant(experiment.recipes[portion.recipe], config) for portion in portions
        },
    }
    columns = [Column("ingredient"), Column("weight", ".2%"), Column("share", ".2%")]
    columns += [Column("documents", ","), Column("tokens", ","), Column("epochs", ".2f")]
    rows = [[getattr(portion, column.title) for column in columns] for portion in portions]
    paragraphs = [
        _header(name, config.format),
        f"# {markdown_text(name)}",
        f"{documents:,} documents, mixed with fineweb-ablate {version('fineweb-ablate')}. The sources' terms apply.",
        "## Recipe",
        *_with_language(variant, config),
        *map(_sentence, notes),
        "## Ingredients",
        markdown(Table(columns, rows)).strip(),
        _sentence(f"Tokens are those of the tokenizer {public_model_name(tokenizer_name)}. Copies count."),
    ]
    lineage = lineage_of(name, config.experiment.variants, recipe_files(config_dir_of(experiment.command_line)))
    # What `mix` found holds only for the weights and ingredients that it wrote.
    definition = next(definition for definition in reversed(lineage) if definition.mix or definition.ingredients)
    if definition.evidence:
        evidence = _yaml_block(_with_public_names(definition.evidence))
        paragraphs += ["## Evidence", "The mixture's file records this, perhaps from other input:", evidence]
    return "\n\n".join(paragraphs) + "\n"


def streams_card(graph: Graph, manifest: Mapping[str, Any], notes: Sequence[str]) -> str:
    config, name = graph.config, public_text(graph.experiment.name)
    rows = []
    for training in [*filter(None, [manifest["base_run"]]), *manifest["runs"]]:
        recipes = ", ".join(dict.fromkeys(public_text(part["recipe"]) for part in training["ingredients"]))
        rows.append([training.get("same_as") or training["name"], recipes, training.get("seed"), training["tokens"]])
    columns = [Column("folder"), Column("reads"), Column("seed", "d"), Column("tokens", ",")]
    paragraphs = [
        _header(name, export_format=None),
        f"# {markdown_text(name)}",
        f"The tokens of each run of an experiment, drawn with {manifest['written_by']}. The sources' terms apply.",
        f"`{EXPORT_MANIFEST}` says how to train each run, and how to name its scores.",
        format_named(config.format).how_to_read_runs,
        *map(_sentence, notes),
        "## Runs",
        markdown(Table(columns, rows)).strip(),
        "## Recipes",
    ]
    # A factorial design's combinations are made of the variants that the user defined.
    recipe_names = graph.experiment.as_defined.recipes_to_supply
    as_read = with_numbers_of_files(graph, recipe_names)
    for recipe in recipe_names:
        paragraphs += [f"### {_sentence(recipe)}", *_recipe(as_read.recipes[recipe], config)]
    return "\n\n".join(paragraphs) + "\n"


def with_numbers_of_files(graph: Graph, names: Iterable[str]) -> Experiment:
    """The experiment with these recipes' `source.files=auto` as the number that it came to. Another scale's differs."""
    recipes = dict(graph.experiment.recipes)
    for name in names:
        recipe = recipes[name]
        if recipe.source.files == AUTO:
            recipes[name] = replace(recipe, source=replace(recipe.source, files=graph.sample_size(name).files))
    return replace(graph.experiment, recipes=recipes)


def _header(name: str, export_format: str | None) -> str:
    """`export_format` is None if the files are not one data set."""
    metadata: dict[str, Any] = {"pretty_name": name, "task_categories": ["text-generation"]}
    if export_format == "parquet":
        data_files = [{"split": "train", "path": "part-*.parquet"}]
        metadata["configs"] = [{"config_name": "default", "data_files": data_files}]
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---"


def _recipe(recipe: Recipe, config: Config) -> list[str]:
    """The recipe as a variant file that a reader can use."""
    step_names = ", ".join(step.name for step in recipe.steps) or "none"
    paragraphs = _with_language(_as_public_variant(recipe, config), config)
    return [*paragraphs, f"Its steps, in order: {markdown_text(step_names)}."]


def _as_public_variant(recipe: Recipe, config: Config) -> dict[str, Any]:
    source = source_settings(recipe.source)
    if recipe.source.path and recipe.source.format != "hub":
        source["path"] = public(recipe.source.path)
    return as_variant(_without_users_files(recipe), config) | {"source": source}


def _with_language(variant: Mapping[str, Any], config: Config) -> list[str]:
    paragraphs = [_yaml_block(variant)]
    language = language_settings(config)
    if language:
        paragraphs += ["With these settings:", _yaml_block(language)]
    return paragraphs


def _without_users_files(recipe: Recipe) -> Recipe:
    """The recipe with the user's own recipe files spelled out, since a reader does not have them."""
    lineage = []
    for definition in recipe.lineage:
        is_packaged = (PACKAGED / "variant" / f"{definition.file}.yaml").exists()
        lineage.append(definition if is_packaged else replace(definition, file=None))
    return replace(recipe, lineage=tuple(lineage))


def _funnel(name: str, counts: Counts, tokenizer_name: str, dropped: Mapping[str, int]) -> list[str]:
    rows = [
        ["documents in", counts.documents + sum(dropped.values())],
        *([f"dropped by {reason}", count] for reason, count in dropped.items() if count),
        ["documents kept", counts.documents],
    ]
    if counts.tokens is not None:
        rows.append([f"tokens kept, by the tokenizer {public_model_name(tokenizer_name)}", counts.tokens])
    return [markdown(Table([Column("count of"), Column(name, ",")], rows)).strip()]


def _evidence_in_store(evidence: Sequence[Mapping[str, Any]]) -> list[str]:
    if not evidence:
        return ["No verdict on these documents is in the store that they were exported from."]
    evidence = [_with_public_names(verdict) for verdict in evidence]
    rows = [[verdict.get(column.title) for column in EVIDENCE_COLUMNS] for verdict in evidence]
    table = markdown(Table(EVIDENCE_COLUMNS, rows)).strip()
    paragraphs = [table, "A positive delta is better, and low to high is its 95% interval."]
    for number, verdict in enumerate(evidence, 1):
        row = f"row {number} ({verdict['verdict']} against {markdown_text(verdict['against'])})"
        if "warnings" not in verdict:
            paragraphs.append(f"The report's warnings on {row} were not stored. Reporting again stores them.")
        elif verdict["warnings"]:
            paragraphs.append(f"The report's warnings on {row}:")
            paragraphs.append("\n".join(f"- {_sentence(warning)}" for warning in verdict["warnings"]))
    return paragraphs


def _with_public_names(verdict: Mapping[str, Any]) -> dict[str, Any]:
    return {key: public_text(value) if isinstance(value, str) else value for key, value in verdict.items()}


def _evidence_in_recipe_file(recipe: Recipe, config: Config) -> list[str]:
    """What `select` wrote into the recipe's file, unless the variant changes that recipe."""
    files = [definition for definition in recipe.lineage if definition.file]
    is_unchanged = as_variant(recipe, config).keys() == {"extends"}
    if not (is_unchanged and files and files[-1].evidence):
        return []
    evidence = _with_public_names(files[-1].evidence)
    return ["The recipe's file records this, perhaps from other input:", _yaml_block(evidence)]


def _sentence(note: str) -> str:
    return markdown_text(public_text(note))


def _yaml_block(values: Mapping[str, Any]) -> str:
    # Unlike a fence, indentation cannot be closed by the text within it.
    return indent(as_yaml(public_settings(values)).rstrip(), "    ")
