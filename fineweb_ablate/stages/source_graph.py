"""The tasks that turn a source into shards of documents, one for each input file."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from data_pipeline.extract import Extraction
from data_pipeline.extractors import EXTRACTORS
from data_pipeline.sources.records import snapshot_in
from fineweb_ablate.assets import ASSETS
from fineweb_ablate.config.source import SourceConfig
from fineweb_ablate.stages import extract
from fineweb_ablate.stages.inputs import Inputs, find_inputs
from fineweb_ablate.tasks import Task, library_versions


class Extracts(NamedTuple):
    """(file name, task) pairs, ordered by content so that no result depends on how files are named."""

    tasks: list[tuple[str, Task]]
    share_sampled: float | None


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
    for file in sorted(inputs.files, key=lambda file: (file.identity, snapshot_in(str(file.location)) or "")):
        is_local = isinstance(file.location, Path)
        task = Task(
            extract.EXTRACT if is_local else extract.EXTRACT_REMOTE,
            f"extract {file.name}{suffix}",
            settings={
                "extraction": replace(extraction, snapshot_in_path=snapshot_in(str(file.location))),
                "screen": screen,
            },
            identity=identity | {"file": file.identity},
            context={"file": file.location, "modified": Path(file.location).stat().st_mtime_ns}
            if is_local
            else {"url": file.location, "name": file.name},
        )
        tasks.append((file.name, task))
    return Extracts(tasks, inputs.share_sampled)
