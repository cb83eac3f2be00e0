"""The tasks that turn a source into shards of documents. A shard is a file, a group of files or a piece of a file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipeline.extract import Extraction
from data_pipeline.extractors import EXTRACTORS
from data_pipeline.sources.compression import DECOMPRESSORS
from data_pipeline.spill import occurrence_numbers
from data_pipeline.split import SPLITTABLE_FORMATS
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.graph.grouping import MOST_PIECES_OF_A_STREAM, MOST_SHARDS_OF_FEW_FILES, group_files
from fineweb_ablate.graph.input_files import Inputs, find_inputs
from fineweb_ablate.graph.pages import PAGES_PER_SAMPLE_FILE, estimate_pages
from fineweb_ablate.inputs.assets import ASSETS
from fineweb_ablate.inputs.download_slots import DEFAULT_DOWNLOADS, DownloadSlots
from fineweb_ablate.inputs.file_lists import InputFile
from fineweb_ablate.stages.extract import EXTRACT, EXTRACT_REMOTE, EXTRACT_SAMPLE, SCREEN_MODEL, ScreenSettings
from fineweb_ablate.stages.extract_group import EXTRACT_GROUP, download_task, key_of_files
from fineweb_ablate.stages.sample import SAMPLE, SAMPLE_FILES
from fineweb_ablate.stages.split import EXTRACT_PIECE, SPLIT
from fineweb_ablate.store.groupings import Group, grouping_file, save_grouping, saved_groups
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.records import known_keys
from fineweb_ablate.store.tasks import Task, library_versions, modified_times

# Working out a key for each file takes too long beyond this, and no release could plan that many shards.
MOST_FILES_LOOKED_UP = 200_000


class Contents(NamedTuple):
    """What one shard is made from."""

    group: Group
    # An estimate, which is 0 where the files' sizes are not known.
    pages: float


class Extracts(NamedTuple):
    """The extraction of each of a source's shards."""

    # (shard's name, task) pairs, ordered by content so that no result depends on how files are named.
    tasks: list[tuple[str, Task]]
    contents: Mapping[Task, Contents]
    # The sample crawl has none of these.
    inputs: Inputs | None = None
    slots: DownloadSlots | None = None
    save_grouping: Callable[[], None] | None = None

    def keep_shards(self) -> None:
        """Call this before the work starts, so that the files stay in these shards when the source grows."""
        if self.save_grouping:
            self.save_grouping()

    @property
    def share_sampled(self) -> float | None:
        """The share of the source's files that these are, where we drew the sample ourselves."""
        return self.inputs.share_sampled if self.inputs else None

    @property
    def notes(self) -> Sequence[str]:
        """What the path names and is not read, and what looks as if it is read twice."""
        return self.inputs.notes if self.inputs else ()

    @property
    def pages(self) -> float:
        return sum(self.contents[task].pages for _, task in self.tasks)

    @property
    def file_count(self) -> float:
        """Whole, unless `tasks` has only some of a file's pieces."""
        groups = (self.contents[task].group for _, task in self.tasks)
        return round(sum(len(group.members) / group.pieces for group in groups), 6)

    def files_of(self, task: Task) -> list[InputFile]:
        """The files that a shard's documents come from, in their order."""
        return list(self.inputs.files.take(self.contents[task].group.members)) if self.inputs else []

    def file_name(self, task: Task, position: int) -> str:
        """That of one of a shard's files."""
        return self.files_of(task)[position].name if self.inputs else task.settings["name"]


def extract_tasks(
    source: SourceConfig, extractor: str, store: Path, max_downloads: int = DEFAULT_DOWNLOADS
) -> Extracts:
    if source.format == "sample":
        return _sample_extracts(source, extractor)
    inputs = find_inputs(source, store)
    reading = _Reading(
        extraction=_extraction(source, inputs.format, extractor),
        screen=_screen(source),
        inputs=inputs,
        store=store,
        slots=DownloadSlots(store, max_downloads),
        may_be_empty=source.format == "hub",
    )
    groups, save = _groups(reading, source.group_size)

    pages = estimate_pages(inputs.files, source)
    groups.sort(key=lambda group: group.members[0])
    firsts = inputs.files.take(np.array([group.members[0] for group in groups]))
    tasks, contents = [], {}
    for group, first in sorted(zip(groups, firsts, strict=True), key=lambda pair: pair[1].rank):
        for name, task in reading.shards(group, first):
            tasks.append((name, task))
            contents[task] = Contents(group, pages=float(pages[group.members].sum()) / group.pieces)
    return Extracts(tasks=tasks, contents=contents, inputs=inputs, slots=reading.slots, save_grouping=save)


@dataclass(frozen=True)
class _Reading:
    """Makes the tasks that read a source's files in one way."""

    extraction: Extraction
    screen: ScreenSettings
    inputs: Inputs
    store: Path
    slots: DownloadSlots
    may_be_empty: bool

    def shards(self, group: Group, first: InputFile) -> Iterator[tuple[str, Task]]:
        """Each shard's name and extraction. `first` is the group's first file."""
        if len(group.members) > 1:
            name = f"{first.name} and {len(group.members) - 1:,} more"
            yield name, self._of_group(name, group)
        elif group.pieces > 1:
            yield from self._of_pieces(first, group.pieces)
        else:
            yield first.name, self._of_file(first)

    def read_alone(self, positions: np.ndarray) -> np.ndarray:
        """Those of these files that the store knows as shards by themselves, as every file once was."""
        keys = known_keys(self.store, EXTRACT.name) if 0 < len(positions) <= MOST_FILES_LOOKED_UP else None
        if not keys:
            return positions[:0]
        return positions[[self._of_file(file).key in keys for file in self.inputs.files.take(positions)]]

    def most_pieces(self, position: int) -> int:
        if self.extraction.format not in SPLITTABLE_FORMATS:
            return 1
        (file,) = self.inputs.files.take(np.array([position]))
        is_a_stream = Path(file.name).suffix.lower() in DECOMPRESSORS
        return MOST_PIECES_OF_A_STREAM if is_a_stream else MOST_SHARDS_OF_FEW_FILES

    def _of_file(self, file: InputFile) -> Task:
        task = partial(
            Task,
            label=_label(file.name, self.extraction),
            settings={"extraction": replace(self.extraction, snapshot_in_path=file.snapshot), "screen": self.screen},
            identity={"libraries": _libraries(self.extraction), "file": file.identity},
        )
        context = {"may_be_empty": self.may_be_empty}
        if isinstance(file.location, Path):
            return task(EXTRACT, context={**context, "file": file.location}, files=modified_times([file.location]))
        download = download_task(file, self.slots)
        return task(EXTRACT_REMOTE, context={**context, **download.context, "fetched": download.entry(self.store)})

    def _of_group(self, name: str, group: Group) -> Task:
        files = self.inputs.files.take(group.members)
        modified = modified_times(files.local_paths())
        return Task(
            EXTRACT_GROUP,
            _label(name, self.extraction),
            settings={
                "extraction": self.extraction,
                "screen": self.screen,
                "files_key": key_of_files(self.inputs.hashes[group.members]),
            },
            identity={"libraries": _libraries(self.extraction)},
            context={"files": files, "modified": modified, "slots": self.slots, "may_be_empty": self.may_be_empty},
            files=modified,
        )

    def _of_pieces(self, file: InputFile, pieces: int) -> Iterator[tuple[str, Task]]:
        extraction = replace(self.extraction, snapshot_in_path=file.snapshot)
        reads_file: dict[str, Any] = {"identity": {"file": file.identity}, "context": {"file": file}}
        download = {}
        if isinstance(file.location, Path):
            reads_file["files"] = modified_times([file.location])
        else:
            download["download"] = download_task(file, self.slots)
        settings = {"extraction": extraction, "pieces": pieces}
        split = Task(SPLIT, f"split {file.name}", inputs=download, settings=settings, **reads_file)
        for piece in range(pieces):
            name = f"{file.name} ({piece + 1} of {pieces})"
            inputs = {"split": split, **download}
            settings = {"extraction": extraction, "piece": piece}
            yield name, Task(EXTRACT_PIECE, _label(name, extraction), inputs=inputs, settings=settings, **reads_file)


def _groups(reading: _Reading, group_size: int | None) -> tuple[list[Group], Callable[[], None]]:
    """The source's groups, and a function that saves them in the store."""
    inputs = reading.inputs
    hashes, in_order = inputs.hashes, np.sort(inputs.hashes)
    if (in_order[1:] == in_order[:-1]).any():
        # Files with the same content are all read, so they must be told apart.
        hashes = hashes + (occurrence_numbers(hashes) - 1)
    files_key = key_of([key_of_files(in_order), group_size])
    file = grouping_file(reading.store, key_of([reading.extraction, reading.screen]), files_key)
    groups = group_files(
        inputs.files.sizes(),
        inputs.batches,
        earlier=saved_groups(file, hashes),
        read_alone=reading.read_alone,
        most_pieces=reading.most_pieces,
        group_size=group_size,
    )
    return groups, partial(save_grouping, file, groups, hashes)


def _sample_extracts(source: SourceConfig, extractor: str) -> Extracts:
    crawl = Task(SAMPLE, "sample crawl", identity={"prose": ASSETS["olmo-eval.zip"].sha256})
    extraction = _extraction(source, "warc", extractor)
    tasks = []
    for name in SAMPLE_FILES:
        task = Task(
            EXTRACT_SAMPLE,
            _label(name, extraction),
            inputs={"crawl": crawl},
            settings={"extraction": extraction, "screen": _screen(source), "name": name},
            identity={"libraries": _libraries(extraction)},
        )
        tasks.append((name, task))
    contents = {
        task: Contents(Group(np.array([index])), PAGES_PER_SAMPLE_FILE) for index, (_, task) in enumerate(tasks)
    }
    return Extracts(tasks=tasks, contents=contents)


def _extraction(source: SourceConfig, file_format: str, extractor: str) -> Extraction:
    """Has only the settings that matter to this format, so that the others change no key."""
    if file_format == "warc":
        return Extraction("warc", extractor=extractor, page_seconds=source.page_seconds)
    return Extraction(file_format, text_column=source.text_column)


def _libraries(extraction: Extraction) -> dict[str, str]:
    """The versions of the libraries that decide the extracted text."""
    names = ["fastwarc", "resiliparse"] if extraction.format in ("warc", "wet") else []
    if extraction.extractor:
        # The first two decide how a page's bytes become text.
        names += ["w3lib", "frostwork", *EXTRACTORS[extraction.extractor].libraries]
    return library_versions(*names)


def _screen(source: SourceConfig) -> ScreenSettings:
    return (source.screen_language, source.screen_below, SCREEN_MODEL) if source.screen_language else None


def _label(file_name: str, extraction: Extraction) -> str:
    return f"extract {file_name} with {extraction.extractor}" if extraction.extractor else f"extract {file_name}"
