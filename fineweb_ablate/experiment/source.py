"""Where documents come from."""

import re
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

Share = Annotated[float, Field(ge=0, le=1)]

COMMON_CRAWL = "https://data.commoncrawl.org"
HTML_KEYS = ("page_seconds", "screen_language", "screen_below")
FILE_KEYS = ("path", "files", "sample_seed", "group_size")
KEYS_OF_EVERY_FORMAT = ("format", "max_bad_share")
KEYS_BY_FORMAT = {
    "sample": HTML_KEYS,
    "warc": (*FILE_KEYS, *HTML_KEYS),
    "wet": FILE_KEYS,
    "jsonl": (*FILE_KEYS, "text_column"),
    "parquet": (*FILE_KEYS, "text_column"),
    "hub": (*FILE_KEYS, "text_column", "name", "split", "revision"),
    "commoncrawl": (*FILE_KEYS, "snapshots", "kind", *HTML_KEYS),
}


@dataclass(frozen=True)
class SourceConfig:
    # The kind of input, which `source=` sets.
    format: Literal["sample", "warc", "wet", "jsonl", "parquet", "hub", "commoncrawl"]
    # The command stops if more than this share of a file's records are unreadable.
    max_bad_share: Share = 0.01
    # A file, a folder, a glob or a URL; or a dataset's name on the hub.
    path: str | None = None
    # The column that holds a row's text.
    text_column: str = "text"
    # The CPU time that extracting one page may take.
    page_seconds: Annotated[float, Field(gt=0, le=3600)] = 20.0
    # A language to screen pages for, before the slower extraction.
    screen_language: str | None = None
    # The screen skips a page that scores below this for that language.
    screen_below: Share = 0.02
    # Common Crawl's snapshots, such as CC-MAIN-2019-18.
    snapshots: tuple[str, ...] = ()
    # Which of Common Crawl's files are read.
    kind: Literal["warc", "wet"] = "warc"
    # A dataset's configuration, as in the `datasets` library.
    name: str | None = None
    # A dataset's split.
    split: str = "train"
    # A dataset's branch or commit.
    revision: str | None = None
    # How many files to read, as a random sample, of each snapshot if there are several. None reads all, and "auto" as
    # many as the runs need. `source=commoncrawl` sets it to 1.
    files: PositiveInt | Literal["auto"] | None = None
    # The seed of that sample.
    sample_seed: int = 0
    # The most files that one task reads. None chooses by their count and size.
    group_size: PositiveInt | None = None

    def __post_init__(self) -> None:
        usable_keys = (*KEYS_OF_EVERY_FORMAT, *KEYS_BY_FORMAT[self.format])
        for key in fields(self):
            if key.name not in usable_keys and getattr(self, key.name) != key.default:
                formats = [name for name, keys in KEYS_BY_FORMAT.items() if key.name in keys]
                raise ValueError(f"source={self.format} takes no {key.name}, which is for source={', '.join(formats)}")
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
        """Whether it holds pages that need an extractor, and not text."""
        file_kind = self.kind if self.format == "commoncrawl" else self.format
        return file_kind in ("warc", "sample")

    @property
    def sample_size(self) -> int | None:
        """How many files to draw, or None for all. "auto" stands for all until a number is put in its place."""
        return None if self.files == "auto" else self.files

    def _check_snapshots(self) -> None:
        if not self.snapshots or len(set(self.snapshots)) < len(self.snapshots):
            raise ValueError("source=commoncrawl needs source.snapshots, each once, such as [CC-MAIN-2019-18]")
        for snapshot in self.snapshots:
            if not re.fullmatch(r"CC-MAIN-\d{4}-\d\d", snapshot):
                raise ValueError(f"{snapshot!r} is not a snapshot's name, such as CC-MAIN-2019-18")
        if self.screen_language and self.kind == "wet":
            raise ValueError("screen_language is for WARC files, and WET holds text already")
