"""The tasks that turn a source into shards of documents, one for each input file."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from data_pipeline.extract import Extraction
from data_pipeline.extractors import EXTRACTORS
from data_pipeline.sources.records import snapshot_in
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.graph.input_files import InputFile, Inputs, find_inputs
from fineweb_ablate.inputs.assets import ASSETS
from fineweb_ablate.stages import extract
from fineweb_ablate.store.tasks import Task, library_versions, modified_times


class Extracts(NamedTuple):
    """(file name, task) pairs, ordered by content so that no result depends on how files are named.

    `downloads` has what `fetch` does for each task that reads a remote file.
    """

    tasks: list[tuple[str, Task]]
    share_sampled: float | None
    files: dict[Task, InputFile]
    downloads: dict[Task, Task]


def extract_tasks(source: SourceConfig, extractor: str, store: Path) -> Extracts:
    inputs = Inputs("warc", []) if source.format == "sample" else find_inputs(source, store)
    extraction, suffix = Extraction(inputs.format, text_column=source.text_column), ""
    libraries = ["fastwarc", "resiliparse"] if inputs.format in ("warc", "wet") else []
    if inputs.format == "warc":
        extraction, suffix = Extraction("warc", extractor, page_seconds=source.page_seconds), f" with {extractor}"
        libraries += EXTRACTORS[extractor].libraries
    identity = {"libraries": library_versions(*libraries)}
    screen = (source.screen_language, source.screen_below, extract.SCREEN_MODEL) if source.screen_language else None

    tasks = []
    if source.format == "sample":
        crawl = Task(extract.SAMPLE, "sample crawl", identity={"prose": ASSETS["olmo-eval.zip"].sha256})
        for name in extract.SAMPLE_FILES:
            settings = {"extraction": extraction, "screen": screen, "name": name}
            task = Task(extract.EXTRACT_SAMPLE, f"extract {name}{suffix}", {"crawl": crawl}, settings, identity)
            tasks.append((name, task))
    downloads, files = {}, {}
    for file in sorted(inputs.files, key=lambda file: (file.identity, snapshot_in(str(file.location)) or "")):
        label, place, own = f"extract {file.name}{suffix}", file.location, identity | {"file": file.identity}
        settings = {"extraction": replace(extraction, snapshot_in_path=snapshot_in(str(place))), "screen": screen}
        if isinstance(place, Path):
            task = Task(extract.EXTRACT, label, {}, settings, own, {"file": place}, modified_times([place]))
        else:
            remote = {"url": place, "name": file.name}
            download = Task(extract.DOWNLOAD, f"download {file.name}", {}, {}, {"file": file.identity}, remote)
            task = Task(extract.EXTRACT_REMOTE, label, {}, settings, own, remote | {"fetched": download.entry(store)})
            downloads[task] = download
        tasks.append((file.name, task))
        files[task] = file
    return Extracts(tasks, inputs.share_sampled, files, downloads)
