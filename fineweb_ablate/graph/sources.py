"""The tasks that turn a source into shards of documents, one for each input file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from data_pipeline.extract import Extraction
from data_pipeline.extractors import EXTRACTORS
from data_pipeline.sources.records import snapshot_in
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.graph.input_files import InputFile, find_inputs
from fineweb_ablate.inputs.assets import ASSETS
from fineweb_ablate.stages.download import DOWNLOAD
from fineweb_ablate.stages.extract import EXTRACT, EXTRACT_REMOTE, EXTRACT_SAMPLE, SCREEN_MODEL, ScreenSettings
from fineweb_ablate.stages.sample import SAMPLE, SAMPLE_FILES
from fineweb_ablate.store.tasks import Task, library_versions, modified_times


class Extracts(NamedTuple):
    """The extraction of each of a source's files."""

    # (file name, task) pairs, ordered by content so that no result depends on how files are named.
    tasks: list[tuple[str, Task]]
    # The share of the source's files that these are, where we drew the sample ourselves.
    share_sampled: float | None
    # What each task reads. The sample crawl has none.
    files: dict[Task, InputFile]
    # What `fetch` does for each task that reads a remote file.
    downloads: dict[Task, Task]
    # What the path names and is not read, and what looks as if it is read twice.
    notes: Sequence[str] = ()


def extract_tasks(source: SourceConfig, extractor: str, store: Path) -> Extracts:
    if source.format == "sample":
        return _sample_extracts(source, extractor)
    inputs = find_inputs(source, store)
    extraction = _extraction(source, inputs.format, extractor)
    extracts = Extracts(tasks=[], share_sampled=inputs.share_sampled, files={}, downloads={}, notes=inputs.notes)
    for file in sorted(inputs.files, key=lambda file: (file.identity, snapshot_in(str(file.location)) or "")):
        label = _label(file.name, extraction)
        settings = {
            "extraction": replace(extraction, snapshot_in_path=snapshot_in(str(file.location))),
            "screen": _screen(source),
        }
        identity = {"libraries": _libraries(extraction), "file": file.identity}
        if isinstance(file.location, Path):
            task = Task(
                EXTRACT,
                label,
                settings=settings,
                identity=identity,
                context={"file": file.location},
                files=modified_times([file.location]),
            )
        else:
            remote: dict[str, Any] = {"url": file.location, "name": file.name}
            download = Task(DOWNLOAD, f"download {file.name}", identity={"file": file.identity}, context=remote)
            context = remote | {"fetched": download.entry(store)}
            task = Task(EXTRACT_REMOTE, label, settings=settings, identity=identity, context=context)
            extracts.downloads[task] = download
        extracts.tasks.append((file.name, task))
        extracts.files[task] = file
    return extracts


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
    return Extracts(tasks=tasks, share_sampled=None, files={}, downloads={})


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
