"""Asking a language model to score documents by a rubric.

For example:

    teacher = Endpoint("http://localhost:8000/v1", "MODEL", key="", request={"max_tokens": 256}, concurrency=8)
    prompt = read_rubric("education").replace(PLACEHOLDER, text)
    for key, reply in teacher.ask([("first", prompt)]):
        print(key, parse_score(reply))
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from http import HTTPStatus
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from data_pipeline import DataError
from data_pipeline.classifiers.labels import TOP_SCORE
from data_pipeline.models import Model, pretrained
from data_pipeline.tables import batched

RUBRICS = Path(__file__).parent / "rubrics"
PLACEHOLDER = "{document}"
# "3 or 4", "3.5" and "3/10" are caught whole, so that they are not read as 3.
STATED_SCORE = re.compile(r"score[ *_]*:[\s*_]*(\d+(?: ?(?:[-\u2013/]|or|to|out of) ?\d+|[.,]\d+)*)", re.IGNORECASE)
PLAIN_SCORE = re.compile(rf"([0-{TOP_SCORE}])(?:\.0)?(?: ?(?:/|out of) ?{TOP_SCORE})?\.?")
# Rate limits and passing faults of the server.
RETRIED = (408, 429, 500, 502, 503, 504, 529)
BACK_OFF = Retry(
    total=8,
    connect=3,
    allowed_methods=None,
    status_forcelist=RETRIED,
    backoff_factor=1,
    backoff_jitter=1,
    raise_on_status=False,
)
SECONDS_OF_SILENCE = 600
# One document can cause these, by its length or its content.
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)

# Each prompt after a key, since replies may come in another order.
Prompts = Iterable[tuple[str, str]]
# Each prompt's key with its reply, or with the error if the teacher refused it.
Replies = Iterator[tuple[str, str | DataError]]


def read_rubric(name: str) -> str:
    """The text of a packaged rubric, or of the user's file."""
    packaged = {path.stem: path for path in sorted(RUBRICS.glob("*.txt"))}
    try:
        rubric = packaged.get(name, Path(name).expanduser()).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise DataError(f"The rubric must be {', '.join(packaged)} or a UTF-8 text file: {error}") from error
    if PLACEHOLDER not in rubric or "score:" not in rubric.lower():
        raise DataError(f'The rubric {name} must hold {PLACEHOLDER}, and ask for a last line such as "Score: 3".')
    return rubric.strip()


def parse_score(reply: str) -> int | None:
    """The score in a reply, or None unless it states one whole score and no other."""
    statements = STATED_SCORE.findall(reply) or [reply.strip()]
    scores = {int(match[1]) if match else None for match in map(PLAIN_SCORE.fullmatch, statements)}
    return scores.pop() if len(scores) == 1 else None


class Endpoint:
    """An OpenAI-compatible server. `request` is added to each request's body."""

    def __init__(self, url: str, model: str, key: str, request: Mapping[str, Any], concurrency: int) -> None:
        self.url = f"{url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        self.body = {"model": model, **request}
        self.key = key.strip()
        self.concurrency = concurrency
        if not (self.key.isascii() and self.key.isprintable()):
            raise DataError("The teacher's key has a line break or another character that no key has.")
        self.session = requests.Session()
        if self.key:
            self.session.headers["Authorization"] = f"Bearer {self.key}"
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, HTTPAdapter(max_retries=BACK_OFF, pool_maxsize=concurrency))

    def ask(self, prompts: Prompts) -> Replies:
        def reply_with_key(keyed_prompt: tuple[str, str]) -> tuple[str, str | DataError]:
            key, prompt = keyed_prompt
            return key, self._reply(prompt)

        # Unlike an executor's, these threads do not hold up Ctrl-C.
        with ThreadPool(self.concurrency) as pool:
            yield from pool.imap_unordered(reply_with_key, prompts)

    def _reply(self, prompt: str) -> str | DataError:
        """The reply to one prompt. An error that concerns only this prompt is returned, and any other is raised."""
        body = self.body | {"messages": [{"role": "user", "content": prompt}]}
        try:
            response = self.session.post(self.url, json=body, timeout=SECONDS_OF_SILENCE)
        except requests.RequestException as error:
            raise OSError(f"Cannot reach the teacher: {self._without_key(str(error))}") from None
        answer = f"The teacher answers {response.status_code}: {self._without_key(response.text)[:300]}"
        if response.status_code in REFUSALS:
            return DataError(answer)
        if response.status_code in RETRIED:
            raise OSError(answer)
        if not response.ok:
            raise DataError(answer)
        try:
            return self._without_key(response.json()["choices"][0]["message"]["content"] or "")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise DataError(f"That is no chat completion. Does the URL end in /v1? {answer}") from None

    def _without_key(self, text: str) -> str:
        """Hide the key, since servers quote one that they refuse. A short one is a local server's dummy, and stays."""
        return text.replace(self.key, "[key]") if len(self.key) >= 8 else text


class LocalTeacher:
    """A chat model that transformers loads, decoded greedily."""

    def __init__(self, model: Model, device: str, max_tokens: int, batch_size: int) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.max_tokens = max_tokens
        self.batch_size = batch_size
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(**pretrained(model), padding_side="left")
            if not self.tokenizer.chat_template:
                raise ValueError("it is not a chat model")
            placing = {"device_map": "auto", "dtype": "auto"} if device == "cuda" else {"dtype": "float32"}
            self.network: Any = AutoModelForCausalLM.from_pretrained(**pretrained(model), **placing)
        except Exception as error:  # Each file format has its own error types.
            raise DataError(f"Cannot load the teacher {model}: {error}") from error
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        # A page that spells out a special token must not end the user's turn.
        special = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        self.special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def ask(self, prompts: Prompts) -> Replies:
        for batch in batched(prompts, self.batch_size):
            chats = [[{"role": "user", "content": self.special.sub(" ", prompt)}] for _, prompt in batch]
            inputs = self.tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
            ).to(self.network.device)
            outputs = self.network.generate(**inputs, max_new_tokens=self.max_tokens, do_sample=False)
            prompt_length = inputs["input_ids"].shape[1]
            replies = self.tokenizer.batch_decode(outputs[:, prompt_length:], skip_special_tokens=True)
            yield from zip((key for key, _ in batch), replies, strict=True)
