"""The export command: a variant's documents as Parquet or as token files, with a data set card.

With `streams=true` it writes the tokens of an experiment's runs instead, which `runs.py` does.
"""

from pathlib import Path
from typing import Any

from fineweb_ablate.commands.destinations import Destination, evaluation_inputs, inputs_of
from fineweb_ablate.commands.export.card import card, mixture_card, with_numbers_of_files
from fineweb_ablate.commands.export.columns import CarriedColumns
from fineweb_ablate.commands.export.folder import check_destination, export_folder, notes_on_card
from fineweb_ablate.commands.export.formats import format_named
from fineweb_ablate.commands.export.mixture import MixtureParts, notes_on_portions
from fineweb_ablate.commands.export.parts import Parts
from fineweb_ablate.commands.export.runs import check_has_runs, export_runs
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.results import notes
from fineweb_ablate.results.cataloguing import recipe_entries
from fineweb_ablate.results.evidence import read_evidence, without_quotations
from fineweb_ablate.results.funnel import read_dropped, read_problems
from fineweb_ablate.results.rewrites import on_rewrites, read_rewrites
from fineweb_ablate.results.rule_figures import notes_for_a_card
from fineweb_ablate.store.files import check_is_folder
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.user_files import EXPORT_CARD, user_folder
from fineweb_ablate.text import counted
from fineweb_ablate.workflow.enough_files import notes_on_sample
from fineweb_ablate.workflow.order import Workflow


def destination(experiment: Experiment) -> Destination:
    config = experiment.config
    format_named(config.format)
    if config.streams:
        check_has_runs(experiment)
    recipes = [experiment.recipes[name] for name in _exported_recipes(experiment)]
    out = str(config.out)
    # Here too, so that a wrong folder of a sweep's last point stops the command before the first has begun.
    check_is_folder("out", Path(out))
    with user_folder(out) as folder:
        folder.check_empty_or_earlier("export", allow_additions=True)
    return Destination(out, is_folder=True, inputs=[*inputs_of(recipes, config), *evaluation_inputs(config)])


def make_documents(workflow: Workflow) -> None:
    """Compute all that the export reads, once it is clear that the folder can take it."""
    experiment = workflow.graph.experiment
    with export_folder(str(experiment.config.out)) as folder:
        check_destination(folder, with_manifest=experiment.config.streams)
    if experiment.config.streams:
        workflow.prepare_tokens()
        workflow.make_streams()
    else:
        parts = _parts(workflow, _exported_variant(experiment))
        workflow.make_data(parts.tasks, _exported_recipes(experiment), catalogued=True)


def export(experiment: Experiment, workflow: Workflow) -> Outcome:
    config = experiment.config
    if config.streams:
        return export_runs(workflow)
    store = Store(config.store)
    name = _exported_variant(experiment)
    parts = _parts(workflow, name)
    entries = {
        recipe: recipe_entries(workflow.graph.variant(recipe), experiment.recipes[recipe])
        for recipe in _exported_recipes(experiment)
    }
    remarks = []
    only_for_the_user = set(experiment.notes)
    for of_recipe in entries.values():
        remarks += notes.on_source(experiment, read_problems(of_recipe, store), of_recipe.notes_on_files)
        only_for_the_user.update(of_recipe.notes_on_files)
    remarks = list(dict.fromkeys(remarks)) + notes.on_decontamination(experiment, entries, store)
    remarks += on_rewrites({recipe: read_rewrites(of_recipe, store) for recipe, of_recipe in entries.items()})
    remarks += notes_for_a_card(entries, store)

    with export_folder(str(config.out)) as folder:
        # Making the data may have taken hours since the first check.
        check_destination(folder)
        parts.carried.check_names()
        folder.begin()
        counts = parts.write(folder.open)
        if isinstance(parts, MixtureParts):
            remarks += notes_on_portions(parts.portions, is_size_given=bool(config.mix.tokens))
        public_notes = without_quotations(note for note in remarks if note not in only_for_the_user)
        public_notes = [*public_notes, *notes_on_sample(workflow.graph)]
        if not format_named(config.format).holds_text:
            public_notes.append(parts.vocabulary().in_words)
        as_read = with_numbers_of_files(workflow.graph, _exported_recipes(experiment))
        if isinstance(parts, MixtureParts):
            text = mixture_card(
                name, as_read, portions=parts.portions, tokenizer_name=parts.tokenizer_name, notes=public_notes
            )
        else:
            text = card(
                name,
                as_read.recipes[name],
                config,
                counts=counts,
                tokenizer_name=parts.tokenizer_name,
                dropped=read_dropped(entries[name], store),
                notes=public_notes,
                evidence=read_evidence(entries[name].documents_key, store.folder),
            )
        folder.write_text(EXPORT_CARD, text)
        card_name = folder.finish(variant=name, documents=counts.documents)[EXPORT_CARD]

    remarks += notes_on_card(card_name)
    if config.seed is not None:
        remarks.append(
            f"seed={config.seed} changes nothing here: this is {name} as a whole, which is the same for every seed. "
            "For the tokens of that seed's run, add streams=true."
        )
    if config.mix.tokens and isinstance(parts, Parts):
        remarks.append(f"{name} is no mixture, so it is exported whole, whatever mix.tokens is.")
    if not counts.documents:
        remarks.append(f"Variant {name} keeps no documents, so there is only the card.")
    summary: dict[str, Any] = {
        "documents": counts.documents,
        "tokens": counts.tokens,
        "out": folder.location,
        "card": card_name,
    }
    if isinstance(parts, MixtureParts):
        summary["ingredients"] = [portion._asdict() for portion in parts.portions]
    return Outcome(summary, [f"Wrote {counted(counts.documents, 'document')} to {folder.location}"], remarks)


def _exported_variant(experiment: Experiment) -> str:
    variants = experiment.chosen_variants
    if not experiment.config.out or len(variants) > 1:
        hint = " For the tokens of all of the experiment's runs, add streams=true." if len(variants) > 1 else ""
        raise UserError(f"export writes one variant to a folder: give variant=NAME and out=DIR.{hint}")
    return variants[0]


def _exported_recipes(experiment: Experiment) -> list[str]:
    if experiment.config.streams:
        return experiment.recipes_to_supply
    name = _exported_variant(experiment)
    return list(experiment.mixtures.get(name, [name]))


def _parts(workflow: Workflow, name: str) -> Parts | MixtureParts:
    graph = workflow.graph
    if name in graph.experiment.mixtures:
        return MixtureParts(graph, name)
    variant = graph.variant(name)
    return Parts(variant, graph.extracts(name), graph.config, CarriedColumns([variant], graph.config))
