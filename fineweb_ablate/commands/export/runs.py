"""`export streams=true`: writes an experiment's runs, and says what their user must know."""

import json
from collections.abc import Sequence

from fineweb_ablate.commands.export.card import streams_card
from fineweb_ablate.commands.export.folder import check_destination, export_folder, notes_on_card
from fineweb_ablate.commands.export.formats import format_named
from fineweb_ablate.commands.export.manifest import manifest_of
from fineweb_ablate.commands.export.streams import TOKENIZER_FOLDER, ExportedRun, has_cut_vocabulary, write_streams
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.train import notes_on_chosen_runs
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report import terminal
from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.results.evidence import without_quotations
from fineweb_ablate.store.user_files import EXPORT_CARD, EXPORT_MANIFEST
from fineweb_ablate.workflow.enough_files import notes_on_sample
from fineweb_ablate.workflow.order import Workflow


def check_has_runs(experiment: Experiment) -> None:
    """Refuse, before any work, an experiment whose runs cannot be written to one folder."""
    config = experiment.config
    experiment.require_variants()
    if not config.out:
        raise UserError("export streams=true writes an experiment's runs to a folder: give out=DIR.")
    if config.experiment.scales:
        raise UserError(
            "A ladder chooses each scale's runs from the scores below it. "
            "Export one scale at a time, with experiment.scales=null scale=NAME."
        )
    if not experiment.goes_in_rounds and not any(map(experiment.chosen_seeds, experiment.chosen_variants)):
        raise UserError(f"{', '.join(experiment.chosen_variants)} has no run with seed={config.seed}.")


def export_runs(workflow: Workflow) -> Outcome:
    graph, config, stored = workflow.graph, workflow.graph.config, workflow.stored()
    on_data = notes_on_chosen_runs(graph.experiment, stored)
    only_for_the_user = set(graph.experiment.notes)
    for entries in stored.catalog.recipes.values():
        only_for_the_user.update(entries.notes_on_files)

    with export_folder(str(config.out)) as folder:
        # Making the streams may have taken hours since the first check.
        check_destination(folder, with_manifest=True)
        folder.begin()
        exported = write_streams(graph, folder.open, folder.location)
        manifest = manifest_of(graph, exported)
        # It is put in place after the tokens, so whoever finds it finds all of them.
        with folder.open(EXPORT_MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode())
        on_training = _notes_on_training(graph, exported)
        public_notes = without_quotations(note for note in on_data if note not in only_for_the_user)
        public_notes = [*on_training, *public_notes, *notes_on_sample(graph)]
        folder.write_text(EXPORT_CARD, streams_card(graph, manifest, public_notes))
        card_name = folder.finish(experiment=graph.experiment.name, runs=len(manifest["runs"]))[EXPORT_CARD]

    trainings = [*filter(None, [manifest["base_run"]]), *manifest["runs"]]
    tokens = sum(training["tokens"] for training in trainings if not training.get("same_as"))
    table = Table(
        [Column("run"), Column("variant"), Column("seed", "d"), Column("tokens", ",")],
        [[training.get(key) for key in ("name", "variant", "seed", "tokens")] for training in trainings],
    )
    summary = {
        "out": folder.location,
        "manifest": EXPORT_MANIFEST,
        "card": card_name,
        "tokens": tokens,
        "base_run": manifest["base_run"],
        "runs": manifest["runs"],
    }
    message = f"Wrote {tokens:,} tokens and {EXPORT_MANIFEST} to {folder.location}"
    notes = [*on_data, *on_training, *notes_on_card(card_name)]
    if config.mix.tokens:
        notes.append("The scale decides a run's tokens, whatever mix.tokens is.")
    return Outcome(summary, [terminal.render(table), message], notes)


def _notes_on_training(graph: Graph, exported: Sequence[ExportedRun]) -> list[str]:
    """What another trainer could get wrong without noticing."""
    experiment, config = graph.experiment, graph.config
    notes = []
    if graph.base_runs:
        notes.append(
            f"Train {exported[0].name} first, and start each other run from its last checkpoint. "
            "anneal=false exports whole runs instead."
        )
    if has_cut_vocabulary(graph):
        notes.append(
            f"This scale has only GPT-2's first {config.scale.model.vocab_size:,} tokens, and an end-of-text id of "
            f"its own. Train and score with the tokenizer in {TOKENIZER_FOLDER}/, and not with GPT-2's."
        )
    if not format_named(config.format).has_training_order:
        notes.append(
            "The trainer must shuffle a run's sequences, as Megatron and OLMo-core do by default: "
            "a stream is not in the order of training."
        )
    if twins := [f"{entry.name} as {entry.same_as}" for entry in exported if entry.same_as]:
        notes.append(f"Some runs have the same tokens as another, and so its files and scores: {'; '.join(twins)}.")
    if experiment.factorial:
        notes.append(
            f"This is a factorial design of {len(experiment.factorial.runs)} runs. "
            "Each one's score_row in the manifest says which candidates it has."
        )
        notes += experiment.factorial.notes
    if config.experiment.adds_seeds and experiment.goes_in_rounds:
        notes.append(
            "experiment.seeds=auto adds seeds only after our own runs are scored, so these are its seeds so far. "
            "For more, list them in experiment.seeds."
        )
    return notes
