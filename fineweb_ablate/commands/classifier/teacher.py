"""The teacher that the settings name, with its replies kept in the store so that none is paid for twice.

`store/replies/KEY.jsonl` is named for the model and for `classifier.request`, and gains a line with each reply:

    {"format": 1, "prompt": KEY, "reply": "... Score: 3", "url": "http://localhost:8000/v1"}
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from data_pipeline import DataError
from data_pipeline.classifiers.teacher import Endpoint, LocalTeacher, parse_score
from fineweb_ablate.console import SECONDS_BETWEEN_LOG_LINES, console
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.classifier import ClassifierConfig
from fineweb_ablate.inputs.models import identity_of, locate, pinned
from fineweb_ablate.stages.devices import choose_device
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.locks import locked

FORMAT_VERSION = 1

# The teacher's text, or the error if it refused the prompt.
Reply = str | DataError


class Teacher:
    def __init__(self, settings: ClassifierConfig, store: Path, device: str) -> None:
        if not settings.teacher:
            raise UserError("Name a chat model as classifier.teacher. For a server's, also give classifier.url.")
        self._settings = settings
        self._device = device
        self._local_model = None if settings.url else pinned(locate(settings.teacher), store)
        # A server's model is known by its name alone, since the server may move to another address.
        identity = settings.teacher if settings.url else identity_of(locate(settings.teacher), store)
        self.file = store / "replies" / f"{key_of([identity, settings.request])}.jsonl"
        # How many prompts were really sent, and where the stored replies that were used came from.
        self.asked = 0
        self.earlier_urls: set[str | None] = set()

    def ask(self, prompts: Sequence[str]) -> list[Reply]:
        """The reply to each prompt, from the store if it is there. A refusal is not stored, so it is asked again."""
        prompts_by_key = {key_of(prompt): prompt for prompt in prompts}
        replies: dict[str, Reply] = {}
        with locked(self.file.with_suffix(".lock")):
            for row in self._stored_rows():
                if row["prompt"] in prompts_by_key:
                    replies[row["prompt"]] = row["reply"]
                    self.earlier_urls.add(row["url"])
            unanswered = {key: prompt for key, prompt in prompts_by_key.items() if key not in replies}
            if unanswered:
                replies |= self._ask_and_store(unanswered)
        return [replies[key_of(prompt)] for prompt in prompts]

    def forget_unscored(self, prompts: Sequence[str]) -> None:
        """Delete the stored replies to these prompts that state no score, so that they are asked again."""
        keys = set(map(key_of, prompts))
        with locked(self.file.with_suffix(".lock")):
            rows = list(self._stored_rows())
            kept = [row for row in rows if row["prompt"] not in keys or parse_score(row["reply"]) is not None]
            if len(kept) < len(rows):
                write_whole(self.file, "\n".join(map(json.dumps, kept)).encode())

    def _stored_rows(self) -> Iterator[dict[str, Any]]:
        if not self.file.exists():
            return
        with self.file.open(encoding="ascii") as lines:
            for line in lines:
                # A kill may have cut a line short.
                with suppress(ValueError):
                    yield json.loads(line)

    def _ask_and_store(self, prompts_by_key: Mapping[str, str]) -> dict[str, Reply]:
        replies = {}
        last_logged = time.monotonic()
        with self.file.open("a", encoding="ascii") as file:
            for key, reply in self._backend.ask(prompts_by_key.items()):
                replies[key] = reply
                self.asked += 1
                if isinstance(reply, str):
                    row = {"format": FORMAT_VERSION, "prompt": key, "reply": reply, "url": self._settings.url}
                    # The line break comes first, to close a line that was cut short.
                    file.write("\n" + json.dumps(row))
                    file.flush()
                if time.monotonic() - last_logged > SECONDS_BETWEEN_LOG_LINES:
                    last_logged = time.monotonic()
                    console.print(f"replies: {len(replies):,} of {len(prompts_by_key):,}")
        return replies

    @cached_property
    def _backend(self) -> Endpoint | LocalTeacher:
        """Made only once a reply is missing, since a local model is slow to load."""
        settings = self._settings
        request = {key: value for key, value in settings.request.items() if value is not None}
        if not self._local_model:
            return Endpoint(
                url=str(settings.url),
                model=str(settings.teacher),
                key=os.environ.get(settings.key_variable, ""),
                request=request,
                concurrency=settings.concurrency,
            )
        max_tokens = request.pop("max_tokens", None)
        if type(max_tokens) is not int or any(request.values()):
            raise UserError("A local teacher decodes greedily: of classifier.request, it takes just max_tokens.")
        device = choose_device(self._device)
        return LocalTeacher(self._local_model, device, max_tokens=max_tokens, batch_size=settings.concurrency)
