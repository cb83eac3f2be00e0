"""What a student learns from, and what it is tested on."""

from itertools import compress, islice, zip_longest
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from data_pipeline.classifiers.agreement import rounded
from data_pipeline.classifiers.labels import TOP_SCORE, Labelled, read_labels
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.classifier import VERIFIED
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.results.recall import stored_as_it_is_now
from fineweb_ablate.results.stored import collect
from fineweb_ablate.workflow.documents import Documents

HELD_OUT_ONE_IN = 5
FEWEST_EXAMPLES = 10


class Examples(NamedTuple):
    """Scores run from 0 to `top`, and those from `threshold` on are good."""

    training: Labelled
    held_out: Labelled
    threshold: int
    top: int
    notes: list[str]


def gather(experiment: Experiment, documents: Documents) -> Examples:
    settings = experiment.config.classifier
    if bool(settings.labels) == bool(settings.positives) or (settings.labels and settings.negatives):
        raise UserError("Give either classifier.labels=FILE, or classifier.positives and classifier.negatives.")
    validation = read_labels(settings.validation.expanduser()) if settings.validation else None
    notes: list[str]
    if settings.labels:
        labelled, threshold, top, notes = read_labels(settings.labels.expanduser()), settings.threshold, TOP_SCORE, []
    else:
        (labelled, notes), threshold, top = _from_sets(experiment, documents), 1, 1
        if validation:
            is_good = rounded(validation.scores, TOP_SCORE) >= settings.threshold
            validation = validation._replace(scores=is_good.astype(float).tolist())
    if validation:
        tested = set(validation.texts)
        is_apart = [text in tested for text in labelled.texts]
        if both := sum(is_apart):
            notes.append(f"{both:,} examples are also in the validation file, and are not trained on.")
    else:
        # By the text, so that copies stay together.
        is_apart = [xxh3_64_intdigest(text, settings.seed) % HELD_OUT_ONE_IN == 0 for text in labelled.texts]
    training, held_out = _part(labelled, [not own for own in is_apart]), validation or _part(labelled, is_apart)
    if len(training.texts) < FEWEST_EXAMPLES or not held_out.texts or len(set(rounded(training.scores, top))) < 2:
        raise UserError(
            f"A student needs {FEWEST_EXAMPLES} examples with two different scores, and some to hold out. "
            f"There are {len(training.texts)}, and {len(held_out.texts)} held out."
        )
    return Examples(training, held_out, threshold, top, notes + on_unscored(labelled.unscored + held_out.unscored))


def on_unscored(count: int) -> list[str]:
    return [f"{count:,} rows have no score, and are left out."] * bool(count)


def _part(labelled: Labelled, is_in: list[bool]) -> Labelled:
    return Labelled(list(compress(labelled.texts, is_in)), list(compress(labelled.scores, is_in)))


def _from_sets(experiment: Experiment, documents: Documents) -> tuple[Labelled, list[str]]:
    """As many of each side, so that a score of 0.5 is the even chance."""
    settings, baseline = experiment.config.classifier, experiment.config.experiment.baseline
    if not (negatives := list(settings.negatives or filter(None, [baseline]))):
        raise UserError("classifier.negatives must name random pages, such as [raw].")
    positives, notes = [name for name in settings.positives if name != VERIFIED], []
    if VERIFIED in settings.positives:
        verdicts = collect(stored_as_it_is_now(experiment)).verdicts
        if not (kept := [name for name, row in verdicts.items() if row["verdict"] == "keep"]):
            raise UserError(f"No variant of {experiment.name} has the verdict keep, so none is verified.")
        positives, notes = [*positives, *kept], [f"The verified sets are {', '.join(kept)}."]

    def pages(names: list[str], seed: int) -> dict[str, tuple[str, str]]:
        """Each text, with what tells its page under any edit."""
        samples = {name: documents.sample(name, settings.sample, seed) for name in names}
        sources = {name: repr(experiment.recipes[name].source) for name in names}
        # In turns, so that any start of it draws on every set.
        turns = (zip(samples, turn, strict=True) for turn in zip_longest(*samples.values()))
        return {own.text: (sources[name], own.id) for turn in turns for name, own in turn if own}

    # Under one seed, the negatives would be just the pages that a positive set's filters drop.
    is_good, others = pages(positives, settings.seed), pages(negatives, settings.seed + 1)
    taken = set(is_good.values())
    bad = [text for text, page in others.items() if text not in is_good and page not in taken]
    if both := len(others) - len(bad):
        notes.append(f"{both:,} of {len(others):,} negatives are among the positives, and are left out.")
    count = min(len(is_good), len(bad), settings.sample)
    return Labelled([*islice(is_good, count), *bad[:count]], [1.0] * count + [0.0] * count), notes
