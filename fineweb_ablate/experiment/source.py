"""Where documents come from. docs/sources.md explains each key."""

import re
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

Share = Annotated[float, Field(ge=0, le=1)]

COMMON_CRAWL = "https://data.commoncrawl.org"
HTML_KEYS = ("page_seconds", "screen_language", "screen_below")
KEYS_BY_FORMAT = {
    "sample": HTML_KEYS,
    "warc": ("path", *HTML_KEYS),
    "wet": ("path",),
    "jsonl": ("path", "text_column"),
    "parquet": ("path", "text_column"),
    "hub": ("path", "text_column", "name", "split", "revision", "files", "sample_seed"),
    "commoncrawl": ("path", "snapshots", "kind", "files", "sample_seed", *HTML_KEYS),
}


@dataclass(frozen=True)
class SourceConfig:
    format: Literal["sample", "warc", "wet", "jsonl", "parquet", "hub", "commoncrawl"]
    max_bad_share: Share = 0.01
    path: str | None = None
    text_column: str = "text"
    page_seconds: Annotated[float, Field(gt=0, le=3600)] = 20.0
    screen_language: str | None = None
    screen_below: Share = 0.02
    snapshots: tuple[str, ...] = ()
    kind: Literal["warc", "wet"] = "warc"
    name: str | None = None
    split: str = "train"
    revision: str | None = None
    files: PositiveInt | None = None
    sample_seed: int = 0

    def __post_init__(self) -> None:
        for key in fields(self)[2:]:
            if getattr(self, key.name) != key.default and key.name not in KEYS_BY_FORMAT[self.format]:
                raise ValueError(f"source={self.format} takes no {key.name}")
        if self.format == "commoncrawl":
            self._check_snapshots()
            object.__setattr__(self, "path", self.path or COMMON_CRAWL)
        if self.format != "sample" and not self.path:
            what = "a data set's name" if self.format == "hub" else "a file, a folder, a glob or a URL"
            raise ValueError(f"source={self.format} needs source.path: {what}")
        if self.screen_below != SourceConfig.screen_below and not self.screen_language:
            raise ValueError("screen_below needs screen_language")
        if re.match(r"\w+::|\w+://.*::\w+://", self.path or ""):
            raise ValueError("source.path cannot be a chain of URLs")

    @property
    def has_html(self) -> bool:
        return (self.kind if self.format == "commoncrawl" else self.format) in ("warc", "sample")

    def _check_snapshots(self) -> None:
        if not self.snapshots or len(set(self.snapshots)) < len(self.snapshots):
            raise ValueError("source=commoncrawl needs source.snapshots, each once, such as [CC-MAIN-2019-18]")
        for snapshot in self.snapshots:
            if not re.fullmatch(r"CC-MAIN-\d{4}-\d\d", snapshot):
                raise ValueError(f"{snapshot!r} is not a snapshot's name, such as CC-MAIN-2019-18")
        if self.screen_language and self.kind == "wet":
            raise ValueError("screen_language is for WARC files, and WET holds text already")
