"""The settings of the classifier command. docs/classifiers.md explains each key."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

# Among the positives, it stands for the variants that the experiment keeps.
VERIFIED = "verified"


@dataclass(frozen=True)
class ClassifierConfig:
    action: str | None
    sample: Annotated[int, Field(ge=1, le=5_000_000)]
    seed: Annotated[int, Field(ge=0, lt=2**31)]

    rubric: str
    characters: PositiveInt
    teacher: str | None
    url: str | None
    key_variable: str
    concurrency: Annotated[int, Field(ge=1, le=1024)]
    request: Mapping[str, Any]

    labels: Path | None
    positives: tuple[str, ...]
    negatives: tuple[str, ...]
    validation: Path | None
    student: Literal["encoder", "fasttext"]
    encoder: str
    max_tokens: Annotated[int, Field(ge=8)]
    threshold: Annotated[int, Field(ge=1, le=5)]

    model: str

    def __post_init__(self) -> None:
        # The message must not repeat a URL that holds a password.
        if self.url and (not self.url.startswith(("http://", "https://")) or set("@?") & set(self.url)):
            raise ValueError(
                "url must be like http://HOST:PORT/v1, with no password or query. The key comes from key_variable"
            )
