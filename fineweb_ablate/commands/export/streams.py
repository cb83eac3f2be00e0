"""An export of streams: the tokens of each of an experiment's runs, for another trainer.

    out/
      raw-seed-1/part-00000.bin ...   a folder for each run
      base-model/...                  the run that an annealing starts from
      tokenizer/                      for `AutoTokenizer`
      manifest.json                   how to train each run, and how to name its scores

The tokens are copied from the streams that our own trainer reads, and cut into sequences by its own `Batches`.
"""

from collections.abc import Iterable
from typing import NamedTuple

from data_pipeline.tokenizer import CONFIG_FILE, DEFINITION_FILE
from fineweb_ablate.commands.export.formats import format_named
from fineweb_ablate.commands.export.formats.base import RunPart, Vocabulary
from fineweb_ablate.commands.export.parts import OpenFile, loadable_name, part_name, part_opener
from fineweb_ablate.commands.export.publishing import public_text
from fineweb_ablate.experiment.outside import as_in_a_folder
from fineweb_ablate.experiment.runs import BASE, Run
from fineweb_ablate.experiment.scale import GPT2, GPT2_VOCAB_SIZE
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.stages.formats import TOKEN_FILE
from fineweb_ablate.store.reader import Store
from training.batches import Batches

TOKENIZER_FOLDER = "tokenizer"
# Megatron's index holds a part's length as an int32.
MOST_TOKENS_IN_A_PART = 2**30
LONGEST_VARIANT_IN_A_NAME = 100


class ExportedRun(NamedTuple):
    run: Run
    # Unique in the export, and safe in a path or a shell.
    name: str
    # The name of an earlier run that is the same training, and whose files this one shares. Otherwise None.
    same_as: str | None
    # The file with the tokens, of each part, relative to the export's folder.
    files: list[str]
    # Our own trainer's reader of its stream.
    batches: Batches


def write_streams(graph: Graph, open_file: OpenFile, location: str) -> list[ExportedRun]:
    """Write the tokenizer and the chosen runs, after any base run. `location` is where the export will lie."""
    store = Store(graph.store)
    _write_tokenizer(graph, store, open_file)
    vocabulary = _vocabulary(graph, store, location)
    export_format = format_named(graph.config.format)
    exported = []
    first_by_training: dict[str, ExportedRun] = {}
    for run, name in run_names([*graph.base_runs, *graph.chosen_runs]).items():
        training = graph.train(run).key
        if twin := first_by_training.get(training):
            exported.append(twin._replace(run=run, name=name, same_as=twin.name))
            continue
        batches = _batches(graph, store, run)
        files = []
        for index, part in enumerate(parts_of(batches)):
            export_format.write_run(part, vocabulary, part_opener(open_file, index, folder=f"{name}/"))
            files.append(f"{name}/{part_name(index)}{export_format.suffixes[0]}")
        first_by_training[training] = ExportedRun(run=run, name=name, same_as=None, files=files, batches=batches)
        exported.append(first_by_training[training])
    return exported


def run_names(runs: Iterable[Run]) -> dict[Run, str]:
    """A name such as "base_words.min_50-seed-1" for each run. They differ on a disk that ignores letter case, too."""
    names = {}
    taken = set()
    for run in runs:
        variant = as_in_a_folder(public_text(run.variant)) or "variant"
        plain_name = "base-model" if run == BASE else f"{variant[:LONGEST_VARIANT_IN_A_NAME]}-seed-{run.seed}"
        name, number = plain_name, 1
        while name.lower() in taken:
            number += 1
            name = f"{plain_name}.{number}"
        taken.add(name.lower())
        names[run] = name
    return names


def parts_of(batches: Batches) -> list[RunPart]:
    """A run in parts of whole steps."""
    steps = range(1, batches.sequences // batches.batch_size + 1)
    steps_in_part = max(1, MOST_TOKENS_IN_A_PART // (batches.batch_size * batches.sequence_length))
    return [RunPart(batches, steps[first : first + steps_in_part]) for first in range(0, len(steps), steps_in_part)]


def _batches(graph: Graph, store: Store, run: Run) -> Batches:
    stream, train = graph.stream(run), graph.settings(run)["train"]
    return Batches(
        tokens=store.file(stream, TOKEN_FILE),
        dtype=store.counts(stream)["dtype"],
        sequence_length=graph.config.scale.model.sequence_length,
        batch_size=train.batch_size,
        steps=train.steps,
    )


def _write_tokenizer(graph: Graph, store: Store, open_file: OpenFile) -> None:
    for name in (DEFINITION_FILE, CONFIG_FILE):
        with open_file(f"{TOKENIZER_FOLDER}/{name}") as file:
            file.write(store.file(graph.tokenizer, name).read_bytes())


def has_cut_vocabulary(graph: Graph) -> bool:
    scale = graph.config.scale
    return scale.tokenizer == GPT2 and scale.model.vocab_size < GPT2_VOCAB_SIZE


def _vocabulary(graph: Graph, store: Store, location: str) -> Vocabulary:
    if not has_cut_vocabulary(graph):
        tokenizer = loadable_name(graph.config.scale.tokenizer)
    elif "://" in location:
        # Nothing loads a tokenizer from such a URL, so this is for a copy of the export in the current folder.
        tokenizer = TOKENIZER_FOLDER
    else:
        tokenizer = f"{location}/{TOKENIZER_FOLDER}"
    counts = store.counts(graph.tokenizer)
    return Vocabulary(tokenizer=tokenizer, end_of_text=counts["end_of_text"], dtype=counts["dtype"])
