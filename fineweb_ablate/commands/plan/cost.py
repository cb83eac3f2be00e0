"""The CPU time and disk space that missing work will take.

A task's cost is its input file's pages times a rate. The rate is that of this store's finished tasks of the same kind,
or else the stage's reference rate.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.input_files import InputFile
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import FREE, Cost, Task, walk

# By whether the file holds HTML, and whether it is compressed.
INPUT_BYTES_PER_PAGE = {(True, True): 28_500, (True, False): 164_000, (False, True): 3200, (False, False): 8600}
# Common Crawl's own figures for February 2019: 2.9 billion pages in 64,000 files.
PAGES_PER_CRAWL_FILE = 45_000
PAGES_PER_SAMPLE_FILE = 520


class Estimate(NamedTuple):
    by_stage: dict[str, Cost]
    # The share of the time that rests on this store's rates.
    measured: float
    # How many input files are left out, since their size is not known.
    unsized: int


class _Kind(NamedTuple):
    """Tasks of one kind cost the same for each page."""

    stage: str
    # The extractor or the function that the task runs, if any.
    method: str


def estimate(graph: Graph, recipes: Sequence[str], targets: Sequence[Task], missing: Sequence[Task]) -> Estimate:
    """The cost of the `missing` tasks, which are among those behind these recipes' `targets`."""
    # For each task's key, the pages of the input file that it works on.
    pages: dict[str, float] = {}
    for name in recipes:
        source, extracts = graph.experiment.recipes[name].source, graph.extracts(name)
        for _, task in extracts.tasks:
            pages[task.key] = _pages_in(extracts.files.get(task), source)
    unsized = sum(pages.get(task.key) == 0 for task in missing)
    tasks = list({task.key: task for task in walk(targets)}.values())
    for task in tasks:
        table = task.inputs.get("documents") or task.inputs.get("texts")
        if table:
            # A task that reads the tables of all shards is taken to be free.
            pages[task.key] = pages.get(table.key, 0) if isinstance(table, Task) else 0

    stored_rates = _stored_rates(tasks, pages, Store(graph.store))
    bytes_per_token = 2 if graph.config.scale.model.vocab_size <= 2**16 else 4
    by_stage: dict[str, Cost] = {}
    measured_seconds = 0.0
    for task in missing:
        stage, kind, task_pages = task.stage, _kind_of(task), pages.get(task.key, 0)
        rate = stored_rates.get(kind) or stage.cost_by_method.get(kind.method, stage.cost_per_page)
        seconds = task_pages * rate.seconds
        written = stage.tokens_written(task) * bytes_per_token if stage.tokens_written else task_pages * rate.bytes
        so_far = by_stage.get(stage.name, FREE)
        by_stage[stage.name] = Cost(seconds=so_far.seconds + seconds, bytes=so_far.bytes + written)
        if kind in stored_rates:
            measured_seconds += seconds
    all_seconds = sum(cost.seconds for cost in by_stage.values())
    return Estimate(by_stage=by_stage, measured=measured_seconds / (all_seconds or 1), unsized=unsized)


def _pages_in(file: InputFile | None, source: SourceConfig) -> float:
    """0 if the file's size is not known. The sample crawl has no file."""
    if not file:
        return PAGES_PER_SAMPLE_FILE
    if source.format == "commoncrawl":
        return PAGES_PER_CRAWL_FILE
    is_compressed = file.name.lower().endswith((".gz", ".zst", ".bz2", ".parquet"))
    return (file.size or 0) / INPUT_BYTES_PER_PAGE[source.has_html, is_compressed]


def _stored_rates(tasks: Sequence[Task], pages: Mapping[str, float], store: Store) -> dict[_Kind, Cost]:
    """What a page has cost in the finished tasks of each kind."""
    totals: dict[_Kind, Cost] = {}
    total_pages: dict[_Kind, float] = {}
    for task in tasks:
        manifest = store.entry(task).manifest() if pages.get(task.key) else None
        if manifest and "seconds" in manifest:
            kind = _kind_of(task)
            so_far, written = totals.get(kind, FREE), sum(manifest["files"].values())
            totals[kind] = Cost(seconds=so_far.seconds + manifest["seconds"], bytes=so_far.bytes + written)
            total_pages[kind] = total_pages.get(kind, 0) + pages[task.key]
    return {
        kind: Cost(seconds=total.seconds / total_pages[kind], bytes=total.bytes / total_pages[kind])
        for kind, total in totals.items()
    }


def _kind_of(task: Task) -> _Kind:
    extraction = task.settings.get("extraction")
    if extraction and extraction.format == "warc":
        return _Kind(task.stage.name, method=extraction.extractor)
    return _Kind(task.stage.name, method=task.identity.get("function", ""))
