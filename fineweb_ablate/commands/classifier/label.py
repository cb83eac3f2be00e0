"""classifier label: a teacher scores a seeded sample of a variant.

It writes JSON Lines, which `classifier train` reads. `score` is null where the reply states none:

    {"id": "...", "url": "...", "text": "...", "score": 3, "reply": "... Score: 3", "teacher": "MODEL",
     "rubric": "education", "format": 1}
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import RenderableType

from data_pipeline import DataError
from data_pipeline.chat import PLACEHOLDER
from data_pipeline.classifiers.labels import TOP_SCORE
from data_pipeline.classifiers.teacher import parse_score, read_rubric, why_unfinished
from fineweb_ablate.commands.classifier.teacher import Reply, Teacher
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.classifier import ClassifierConfig
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.store.user_files import check_replaceable, write_user_file
from fineweb_ablate.text import counted
from fineweb_ablate.workflow.documents import Document, Documents

FORMAT_VERSION = 1
TRIAL_DOCUMENT = "Water boils at a lower temperature on a mountain, because the air presses on it less."
REPLY_CHARACTERS_SHOWN = 200
# So many documents are asked about first. The command stops if this share of them get no score.
FIRST_DOCUMENTS = 20
SHARE_UNSCORED_TO_STOP = 0.9


def labels_file(config: Config) -> Path:
    out = config.out or "labels.jsonl"
    if not out.endswith(".jsonl"):
        raise UserError("classifier label writes JSON Lines: give out=NAME.jsonl.")
    return Path(out)


def label(config: Config, recipe: str, documents: Documents) -> Outcome:
    settings = config.classifier
    rubric = read_rubric(settings.rubric)
    file = check_replaceable(labels_file(config), config.store)
    teacher = Teacher(settings, config.store, config.executor.device)
    _try_out(teacher, rubric)
    asked_in_trial = teacher.asked

    sample = documents.sample(recipe, settings.sample, settings.seed)
    prompts = [rubric.replace(PLACEHOLDER, document.text[: settings.characters]) for document in sample]
    replies = _ask_first(teacher, prompts[:FIRST_DOCUMENTS]) + teacher.ask(prompts[FIRST_DOCUMENTS:])
    write_user_file(file, _as_json_lines(sample, replies, settings), config.store)

    counts = Counter(map(_score_in, replies))
    by_score = [counts[score] for score in range(TOP_SCORE + 1)]
    refused = sum(isinstance(reply, DataError) for reply in replies)
    unparsed = counts[None] - refused
    summary = {
        "out": str(file),
        "documents": len(sample),
        "asked": teacher.asked - asked_in_trial,
        "scores": by_score,
        "unparsed": unparsed,
        "refused": refused,
    }
    titles = [*map(str, range(TOP_SCORE + 1)), "unparsed", "refused"]
    columns = [Column("score"), *(Column(title, ",") for title in titles)]
    table = Table(columns, [["documents", *by_score, unparsed, refused]])
    display: list[RenderableType] = [render(table), f"Wrote {len(sample):,} model-labelled documents to {file}"]
    return Outcome(summary, display, _notes(recipe, replies, teacher, settings))


def _try_out(teacher: Teacher, rubric: str) -> None:
    """Ask about one made-up document, so that a wrong teacher stops the command before the sample is built."""
    prompts = [rubric.replace(PLACEHOLDER, TRIAL_DOCUMENT)]
    with _forgetting_if_stopped(teacher, prompts):
        (reply,) = teacher.ask(prompts)
        if isinstance(reply, DataError):
            raise reply
        if cause := why_unfinished(reply):
            raise UserError(f"A trial document got no score. {cause}")


def _ask_first(teacher: Teacher, prompts: Sequence[str]) -> list[Reply]:
    """The replies on the sample's first documents. If nearly none has a score, the rest would be paid for in vain."""
    with _forgetting_if_stopped(teacher, prompts):
        replies = teacher.ask(prompts)
        unscored = [reply for reply in replies if _score_in(reply) is None]
        if len(unscored) >= SHARE_UNSCORED_TO_STOP * FIRST_DOCUMENTS:
            cause = Counter(map(_why_unscored, unscored)).most_common(1)[0][0]
            example = next(reply for reply in unscored if _why_unscored(reply) == cause)
            raise UserError(
                f"{len(unscored)} of the first {len(replies)} replies have no score. {cause} {_example(example)}"
            )
    return replies


@contextmanager
def _forgetting_if_stopped(teacher: Teacher, prompts: Sequence[str]) -> Iterator[None]:
    """The replies that stop a command must not stop the next, for which the user may have changed only the server."""
    try:
        yield
    except (UserError, DataError):
        teacher.forget_unscored(prompts)
        raise


def _why_unscored(reply: Reply) -> str:
    if isinstance(reply, DataError):
        return "The teacher refuses them. If they are too long for it, lower classifier.characters."
    return why_unfinished(reply) or (
        'The teacher does not state one whole score, as in "Score: 3". Try another classifier.rubric or teacher.'
    )


def _score_in(reply: Reply) -> int | None:
    return parse_score(reply) if isinstance(reply, str) else None


def _as_json_lines(sample: Sequence[Document], replies: Sequence[Reply], settings: ClassifierConfig) -> str:
    origin = {"teacher": settings.teacher, "rubric": settings.rubric, "format": FORMAT_VERSION}
    lines = []
    for document, reply in zip(sample, replies, strict=True):
        row = document._asdict() | {"score": _score_in(reply), "reply": str(reply)} | origin
        lines.append(json.dumps(row, ensure_ascii=False) + "\n")
    return "".join(lines)


def _notes(recipe: str, replies: Sequence[Reply], teacher: Teacher, settings: ClassifierConfig) -> list[str]:
    notes = []
    if len(replies) < settings.sample:
        notes.append(f"{recipe} keeps only {len(replies):,} documents.")
    other_urls = sorted(map(str, teacher.earlier_urls - {settings.url}))
    if other_urls:
        notes.append(
            f"Stored replies from {settings.teacher} at {', '.join(other_urls)} are used. "
            f"If that was another model, move {teacher.file} away."
        )
    unscored = [reply for reply in replies if _score_in(reply) is None]
    if unscored:
        documents_have = counted(len(unscored), "document has", "documents have")
        notes.append(f"{documents_have} no score, and none is guessed. {_example(unscored[0])}")
    causes = Counter(why_unfinished(reply) for reply in unscored if isinstance(reply, str))
    notes += [f"For {count:,} of them: {cause}" for cause, count in causes.items() if cause]
    return notes


def _example(reply: Reply) -> str:
    return f"One reply ends: {str(reply)[-REPLY_CHARACTERS_SHOWN:]!r}"
