"""What a student learns from, and what it is tested on: a file of labels, or corpora of good and of random pages."""

from collections.abc import Mapping, Sequence
from itertools import compress, islice, zip_longest
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from data_pipeline.classifiers.agreement import rounded
from data_pipeline.classifiers.labels import TOP_SCORE, Labelled, read_labels
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.classifier import VERIFIED
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.results.recall import stored_as_it_is_now
from fineweb_ablate.results.stored import collect
from fineweb_ablate.text import counted
from fineweb_ablate.workflow.documents import Documents

HELD_OUT_ONE_IN = 5
FEWEST_EXAMPLES = 10


class Examples(NamedTuple):
    training: Labelled
    held_out: Labelled
    # Scores run from 0 to `top_score`, and those from `threshold` on are good.
    threshold: int
    top_score: int
    notes: list[str]


class _Page(NamedTuple):
    """Identifies a page, whatever a recipe's edits have made of its text."""

    source: SourceConfig
    id: str


def gather(experiment: Experiment, documents: Documents) -> Examples:
    """The examples that the settings name, split into those to train on and those to test on."""
    settings = experiment.config.classifier
    if bool(settings.labels) == bool(settings.positives) or (settings.labels and settings.negatives):
        raise UserError("Give either classifier.labels=FILE, or classifier.positives and classifier.negatives.")
    validation = read_labels(settings.validation.expanduser()) if settings.validation else None
    notes: list[str] = []
    if settings.labels:
        labelled = read_labels(settings.labels.expanduser())
        threshold, top_score = settings.threshold, TOP_SCORE
    else:
        labelled, notes = _from_corpora(experiment, documents)
        threshold, top_score = 1, 1
        if validation:
            is_good = rounded(validation.scores, TOP_SCORE) >= settings.threshold
            validation = validation._replace(scores=is_good.astype(float).tolist())

    if validation:
        validation_texts = set(validation.texts)
        is_held_out = [text in validation_texts for text in labelled.texts]
        if any(is_held_out):
            repeated = counted(sum(is_held_out), "example is", "examples are")
            notes.append(f"{repeated} also in the validation file, and not trained on.")
    else:
        # By the text, so that copies stay together.
        is_held_out = [xxh3_64_intdigest(text, settings.seed) % HELD_OUT_ONE_IN == 0 for text in labelled.texts]
    training = _subset(labelled, [not held for held in is_held_out])
    held_out = validation or _subset(labelled, is_held_out)

    distinct_scores = set(rounded(training.scores, top_score))
    if len(training.texts) < FEWEST_EXAMPLES or not held_out.texts or len(distinct_scores) < 2:
        raise UserError(
            f"A student needs {FEWEST_EXAMPLES} examples with two different scores, and some to hold out. "
            f"There are {len(training.texts)}, and {len(held_out.texts)} held out."
        )
    notes += on_unscored(labelled.unscored + held_out.unscored)
    return Examples(training=training, held_out=held_out, threshold=threshold, top_score=top_score, notes=notes)


def recipes_sampled(experiment: Experiment) -> list[Recipe]:
    """The recipes that `gather` may draw examples from."""
    settings = experiment.config.classifier
    if not settings.positives:
        return []
    names = [*settings.positives, *_negatives(experiment)]
    if VERIFIED in settings.positives:
        names += experiment.variants
    return [experiment.recipes[name] for name in names if name in experiment.recipes]


def on_unscored(count: int) -> list[str]:
    return [f"{counted(count, 'row has no score, and is', 'rows have no score, and are')} left out."] if count else []


def _subset(labelled: Labelled, is_in: list[bool]) -> Labelled:
    return Labelled(list(compress(labelled.texts, is_in)), list(compress(labelled.scores, is_in)))


def _from_corpora(experiment: Experiment, documents: Documents) -> tuple[Labelled, list[str]]:
    """Positives scored 1 and negatives scored 0, with notes. Both are as many, so that 0.5 is the even chance."""
    settings = experiment.config.classifier
    negatives = _negatives(experiment)
    if not negatives:
        raise UserError("classifier.negatives must name random pages, such as [raw].")
    positives = [name for name in settings.positives if name != VERIFIED]
    notes = []
    if VERIFIED in settings.positives:
        verified = _verified_variants(experiment)
        positives += verified
        notes.append(f"The verified sets are {', '.join(verified)}.")

    good = _sample_pages(positives, experiment.recipes, documents, count=settings.sample, seed=settings.seed)
    # Under one seed, the negatives would be just the pages that a positive set's filters drop.
    random = _sample_pages(negatives, experiment.recipes, documents, count=settings.sample, seed=settings.seed + 1)
    good_pages = set(good.values())
    bad = [text for text, page in random.items() if text not in good and page not in good_pages]
    if len(bad) < len(random):
        notes.append(
            f"{len(random) - len(bad):,} of {len(random):,} negatives are among the positives, and are left out."
        )
    count = min(len(good), len(bad), settings.sample)
    return Labelled([*islice(good, count), *bad[:count]], [1.0] * count + [0.0] * count), notes


def _negatives(experiment: Experiment) -> list[str]:
    config = experiment.config
    return list(config.classifier.negatives or filter(None, [config.experiment.baseline]))


def _verified_variants(experiment: Experiment) -> list[str]:
    verdicts = collect(stored_as_it_is_now(experiment)).verdicts
    kept = [name for name, row in verdicts.items() if row["verdict"] == "keep"]
    if not kept:
        raise UserError(f"No variant of {experiment.name} has the verdict keep, so none is verified.")
    return kept


def _sample_pages(
    corpora: Sequence[str], recipes: Mapping[str, Recipe], documents: Documents, *, count: int, seed: int
) -> dict[str, _Page]:
    """Up to `count` texts of each corpus, with their pages. The corpora take turns, so any start draws on them all."""
    samples = {name: documents.sample(name, count, seed) for name in corpora}
    pages = {}
    for turn in zip_longest(*samples.values()):
        for name, document in zip(samples, turn, strict=True):
            if document:
                pages[document.text] = _Page(recipes[name].source, document.id)
    return pages
