"""The inspect command: chooses the recipes, has their signals computed, and answers."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice

from rich.console import RenderableType

from fineweb_ablate.commands.inspect import terminal
from fineweb_ablate.commands.inspect.copies import match_tasks
from fineweb_ablate.commands.inspect.inspection import inspect_recipe, shards_to_read
from fineweb_ablate.commands.inspect.page import write_page
from fineweb_ablate.commands.inspect.trace import trace
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Dedup, DomainFilter, Recipe
from fineweb_ablate.graph.sources import Extracts
from fineweb_ablate.graph.variant import VariantGraph
from fineweb_ablate.report.rule_figures import bands_table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results import notes
from fineweb_ablate.results.cataloguing import recipe_entries
from fineweb_ablate.results.rule_figures import notes_on_missing_values, read_bands, read_missing_values
from fineweb_ablate.results.tokenizer import tokenizer_of_scale
from fineweb_ablate.store.reader import Store
from fineweb_ablate.text import suggestion
from fineweb_ablate.workflow.forecast import prepare_target
from fineweb_ablate.workflow.order import Workflow

# Of the documents that share an id or a URL.
MOST_MATCHES = 20
LARGEST_SHARD_PAGES = 10_000_000


def inspect(workflow: Workflow) -> Outcome:
    experiment, store = workflow.graph.experiment, Store(workflow.graph.store)
    names = _recipes_to_inspect(experiment)
    variants = [workflow.graph.variant(name) for name in names]
    if not experiment.config.document:
        for name in names:
            _check_shards_fit(name, workflow.graph.extracts(name))
    targets = [
        task
        for variant in variants
        for task in [*variant.check_tasks, *variant.figure_tasks, *match_tasks(variant.shards)]
    ]
    workflow.make_data(targets, names)
    if experiment.config.document:
        return _follow_document(experiment.config.document, variants, store)

    inspections = {}
    display: list[RenderableType] = []
    notes_on_files = [note for variant in variants for note in variant.notes_on_files]
    all_notes = notes.on_source(experiment, problems=[], notes_on_files=notes_on_files)
    target = prepare_target(experiment.config, workflow.graph.tokenizer, workflow.ensure, all_notes)
    for variant in variants:
        recipe = experiment.recipes[variant.name]
        shards = shards_to_read(variant.shards, store)
        caveats = list(_caveats(variant.name, recipe, files_read=len(shards), files=len(variant.shards)))
        entries = recipe_entries(variant, recipe)
        caveats += notes_on_missing_values({variant.name: read_missing_values(entries, store)})
        caveats += _notes_on_shares(variant)
        all_notes = list(dict.fromkeys([*all_notes, *caveats]))
        inspection = inspect_recipe(variant, shards, store, workflow.ensure, target)
        inspection["tokenizer"] = tokenizer_of_scale(experiment.config.scale)
        bands = read_bands(entries, store)
        inspection["bands"] = list(map(asdict, bands))
        page = write_page(experiment, variant.name, inspection, all_notes)
        inspections[variant.name] = inspection | {"page": str(page)}
        display += terminal.overview(variant.name, inspection, recipe.focus)
        if bands:
            display.append(render(bands_table({variant.name: bands})))
        display.append(f"Page: {page}")
    return Outcome(json={"variants": inspections}, display=display, notes=all_notes)


def _check_shards_fit(name: str, extracts: Extracts) -> None:
    pages = max(contents.pages for contents in extracts.contents.values())
    if pages > LARGEST_SHARD_PAGES:
        raise UserError(
            f"inspect tokenises a whole shard and holds its signals in memory, and {name}'s have up to {pages:,.0f} "
            "pages. Inspect a sample of the files, such as source.files=4."
        )


def _recipes_to_inspect(experiment: Experiment) -> list[str]:
    """The chosen recipes. With `rule=`, those that have the rule, and those on which it is tried."""
    chosen, rule = experiment.chosen_recipes, experiment.config.rule
    if not rule:
        return chosen
    tried = [f"{name} + {rule}" for name in chosen]
    names = [name for name in [*chosen, *tried] if name in experiment.recipes and experiment.recipes[name].focus]
    if not names:
        rules = {step.name for name in chosen for step in experiment.recipes[name].steps}
        advice = suggestion(rule, rules, hint="`data` lists those that drop documents.") if rules else ""
        raise UserError(f"No variant has the rule {rule}. To try it on one, name that with variant=NAME. {advice}")
    return names


def _caveats(name: str, recipe: Recipe, files_read: int, files: int) -> Iterator[str]:
    if files_read < files:
        yield f"For {name}, only {files_read:,} of {files:,} input files are read."
    if recipe.sieved:
        yield "The rules of experiment.sieve are not shown: what they drop is not stored. All shares are of what is."
    if recipe.pools:
        yield "A rule after a pool sees only what the pool keeps, and its shares are of that."
    on_survivors = [step.name for step in recipe.steps[1:] if isinstance(step, Dedup | DomainFilter)]
    if on_survivors:
        yield (
            f"{', '.join(on_survivors)} saw only what the earlier rules keep. Alone it could remove more, "
            "also of what they now remove beyond the others."
        )


def _notes_on_shares(variant: VariantGraph) -> list[str]:
    if not variant.steps.cuts:
        return []
    return [
        f"The share of {', '.join(variant.steps.cuts)} is of the tokens that the earlier rules keep, in all files. "
        "Its threshold is then applied to every document that is read here."
    ]


def _follow_document(id_or_url: str, variants: Sequence[VariantGraph], store: Store) -> Outcome:
    matches = {
        variant.name: list(islice(trace(id_or_url, variant.shards, store), MOST_MATCHES)) for variant in variants
    }
    if not any(matches.values()):
        raise UserError(
            f"No document has the id or URL {id_or_url!r}. It is not in the input, or extraction got no text from it."
        )
    display: list[RenderableType] = []
    for name, documents in matches.items():
        for document in documents:
            display += terminal.journey(name, document)
    json = {"variants": {name: {"matches": documents} for name, documents in matches.items()}}
    return Outcome(json=json, display=display, notes=[])
