"""classifier label: a teacher scores a seeded sample of a variant. Every reply is kept, and never asked for again."""

import json
import os
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from data_pipeline import DataError
from data_pipeline.classifiers.labels import TOP_SCORE
from data_pipeline.classifiers.teacher import PLACEHOLDER, Endpoint, LocalTeacher, parse_score, read_rubric
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.console import SECONDS_BETWEEN_LOG_LINES, console
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.inputs.models import identity_of, locate, pinned
from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.locks import locked
from fineweb_ablate.store.user_files import check_replaceable, write_own
from fineweb_ablate.workflow.documents import Documents, only_recipe

FORMAT_VERSION = 1
TRIAL_DOCUMENT = "Water boils at a lower temperature on a mountain, because the air presses on it less."


class Teacher:
    """Its replies are in a file of the store that only grows."""

    def __init__(self, config: Config) -> None:
        self.config, self.settings = config, config.classifier
        if not self.settings.teacher:
            raise UserError("Name a chat model as classifier.teacher. For a server's, also give classifier.url.")
        self.model = None if self.settings.url else pinned(locate(self.settings.teacher), config.store)
        # A server may move to another address.
        identity = identity_of(locate(self.settings.teacher), config.store) if self.model else self.settings.teacher
        self.file = config.store / "replies" / f"{key_of([identity, self.settings.request])}.jsonl"
        self.asked, self.servers = 0, set[str | None]()

    def ask(self, prompts: list[str]) -> list[str | DataError]:
        """A refusal is not kept, so it is asked again next time."""
        by_key = {key_of(prompt): prompt for prompt in prompts}
        with locked(self.file.with_suffix(".lock")), self.file.open("a+", encoding="ascii") as journal:
            journal.seek(0)
            replies: dict[str, str | DataError] = {}
            for line in journal:
                # A kill may have cut one.
                with suppress(ValueError):
                    row = json.loads(line)
                    if row["prompt"] in by_key:
                        replies[row["prompt"]] = row["reply"]
                        self.servers.add(row["url"])
            left, last_line = [pair for pair in by_key.items() if pair[0] not in replies], time.monotonic()
            for done, (key, reply) in enumerate(self._backend.ask(left) if left else (), 1):
                replies[key], self.asked = reply, self.asked + 1
                if isinstance(reply, str):
                    row = {"format": FORMAT_VERSION, "prompt": key, "reply": reply, "url": self.settings.url}
                    journal.write("\n" + json.dumps(row))
                    journal.flush()
                if time.monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES:
                    last_line = time.monotonic()
                    console.print(f"replies: {done:,} of {len(left):,}")
        return [replies[key_of(prompt)] for prompt in prompts]

    @cached_property
    def _backend(self) -> Endpoint | LocalTeacher:
        settings = self.settings
        if not self.model:
            key = os.environ.get(settings.key_variable, "")
            return Endpoint(
                str(settings.url), str(settings.teacher), key, _given(settings.request), settings.concurrency
            )
        request = dict(_given(settings.request))
        if type(most := request.pop("max_tokens", None)) is not int or any(request.values()):
            raise UserError("A local teacher decodes greedily: of classifier.request, it takes just max_tokens.")
        return LocalTeacher(self.model, choose_device(self.config.executor.device), most, settings.concurrency)


def _given(request: Mapping[str, object]) -> Mapping[str, object]:
    return {key: value for key, value in request.items() if value is not None}


def label(experiment: Experiment, documents: Documents) -> Outcome:
    config, settings = experiment.config, experiment.config.classifier
    recipe, rubric = only_recipe(experiment, "classifier label"), read_rubric(settings.rubric)
    if not (out := config.out or "labels.jsonl").endswith(".jsonl"):
        raise UserError("classifier label writes JSON Lines: give out=NAME.jsonl.")
    check_replaceable(Path(out), config.store)
    teacher = Teacher(config)
    if isinstance(trial := teacher.ask([rubric.replace(PLACEHOLDER, TRIAL_DOCUMENT)])[0], DataError):
        raise trial

    sample, asked = documents.sample(recipe, settings.sample, settings.seed), teacher.asked
    replies = teacher.ask([rubric.replace(PLACEHOLDER, own.text[: settings.characters]) for own in sample])
    scores = [parse_score(reply) if isinstance(reply, str) else None for reply in replies]
    origin = {"teacher": settings.teacher, "rubric": settings.rubric, "format": FORMAT_VERSION}
    rows = (
        own._asdict() | {"score": score, "reply": str(reply)} | origin
        for own, score, reply in zip(sample, scores, replies, strict=True)
    )
    file = write_own(Path(out), "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows), config.store)

    counts, refused = Counter(scores), sum(isinstance(reply, DataError) for reply in replies)
    summary = {
        "out": str(file),
        "documents": len(sample),
        "asked": teacher.asked - asked,
        "scores": [counts[score] for score in range(TOP_SCORE + 1)],
        "unparsed": counts[None] - refused,
        "refused": refused,
    }
    notes = [f"{recipe} keeps only {len(sample):,} documents."] * (len(sample) < settings.sample)
    if others := sorted(map(str, teacher.servers - {settings.url})):
        notes.append(
            f"Stored replies from {settings.teacher} at {', '.join(others)} are used. "
            f"If that was another model, move {teacher.file} away."
        )
    if counts[None]:
        example = str(replies[scores.index(None)])
        notes.append(
            f"{counts[None]:,} documents have no score, and none is guessed. One reply ends: {example[-200:]!r}"
        )
    titles = [*map(str, range(TOP_SCORE + 1)), "unparsed", "refused"]
    row = ["documents", *(counts[score] for score in range(TOP_SCORE + 1)), counts[None] - refused, refused]
    table = Table([Column("score"), *(Column(title, ",") for title in titles)], [row])
    return Outcome(summary, [render(table), f"Wrote {len(sample):,} model-labelled documents to {file}"], notes)
