"""The tasks that turn a source into shards of documents, one for each input file."""

from pathlib import Path

from data_pipeline.extract import Extraction
from data_pipeline.extractors import EXTRACTORS
from data_pipeline.sources.files import find_files
from data_pipeline.sources.records import snapshot_in
from fineweb_ablate.assets import ASSETS
from fineweb_ablate.config.schema import SourceConfig
from fineweb_ablate.digests import file_digests
from fineweb_ablate.stages import data
from fineweb_ablate.tasks import Task, library_versions


def extract_tasks(source: SourceConfig, extractor: str, store: Path) -> list[tuple[str, Task]]:
    """(file name, task) pairs, ordered by content so that no result depends on how files are named."""
    has_html = source.format in ("sample", "warc")
    libraries = library_versions(
        *(EXTRACTORS[extractor].libraries if has_html else ()),
        *(("fastwarc", "resiliparse") if source.format != "jsonl" else ()),
    )
    suffix = f" with {extractor}" if has_html else ""

    if source.path is None:
        crawl = Task(data.SAMPLE, "sample crawl", identity={"prose": ASSETS["olmo-eval.zip"].sha256})
        settings = {"extraction": Extraction("warc", extractor)}
        return [
            (
                name,
                Task(
                    data.EXTRACT_SAMPLE,
                    f"extract {name}{suffix}",
                    inputs={"crawl": crawl},
                    settings=settings | {"name": name},
                    identity={"libraries": libraries},
                ),
            )
            for name in data.SAMPLE_FILES
        ]

    files = find_files(source.path, source.format, store)
    modified = {file: file.stat().st_mtime_ns for file in files}
    snapshots = [snapshot_in(str(file)) or "" for file in files]
    tasks = []
    for digest, snapshot, file in sorted(zip(file_digests(files, store), snapshots, files, strict=True)):
        extraction = Extraction(
            source.format,
            extractor if has_html else None,
            source.text_column,
            snapshot or None,
        )
        task = Task(
            data.EXTRACT,
            f"extract {file.name}{suffix}",
            settings={"extraction": extraction},
            identity={"sha256": digest, "libraries": libraries},
            context={"file": file, "modified": modified[file]},
        )
        tasks.append((file.name, task))
    return tasks
