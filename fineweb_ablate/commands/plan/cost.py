"""The CPU time and disk space that missing work will take."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.input_files import InputFile
from fineweb_ablate.store.tasks import FREE, Cost, Task, walk

# By whether the file holds HTML, and whether it is compressed.
INPUT_BYTES_PER_PAGE = {(True, True): 28_500, (True, False): 164_000, (False, True): 3200, (False, False): 8600}
# Common Crawl's own figures for February 2019: 2.9 billion pages in 64,000 files.
PAGES_PER_CRAWL_FILE = 45_000
PAGES_PER_SAMPLE_FILE = 520


class Estimate(NamedTuple):
    """`measured` is the share of the time that rests on this store's own rates. `unsized` counts input files."""

    by_stage: dict[str, Cost]
    measured: float
    unsized: int


def estimate(graph: Graph, recipes: Sequence[str], targets: Sequence[Task], missing: Sequence[Task]) -> Estimate:
    """In proportion to each input file, at the rate of the stored tasks of that kind, or else the reference rate."""
    pages: dict[str, float] = {}
    for name in recipes:
        source, extracts = graph.experiment.recipes[name].source, graph.extracts(name)
        for _, task in extracts.tasks:
            pages[task.key] = _pages(extracts.files.get(task), source.format, source.has_html)
    unsized = sum(not pages.get(task.key, 1) for task in missing)
    tasks = {task.key: task for task in walk(targets)}
    for key, task in tasks.items():
        if own := task.inputs.get("documents") or task.inputs.get("texts"):
            pages[key] = pages.get(own.key, 0) if isinstance(own, Task) else 0

    rates, by_stage, measured = _stored_rates(graph, tasks, pages), dict[str, Cost](), 0.0
    for task in missing:
        size, kind = pages.get(task.key, 0), _kind(task)
        rate = rates.get(kind) or task.stage.cost_by_method.get(_method(task), task.stage.cost_per_page)
        written = _stream_bytes(graph, task) or size * rate.bytes
        so_far = by_stage.get(task.stage.name, FREE)
        by_stage[task.stage.name] = Cost(so_far.seconds + size * rate.seconds, so_far.bytes + written)
        measured += size * rate.seconds if kind in rates else 0
    return Estimate(by_stage, measured / (sum(cost.seconds for cost in by_stage.values()) or 1), unsized)


def _pages(file: InputFile | None, source_format: str, has_html: bool) -> float:
    if not file:
        return PAGES_PER_SAMPLE_FILE
    if source_format == "commoncrawl":
        return PAGES_PER_CRAWL_FILE
    is_compressed = file.name.lower().endswith((".gz", ".zst", ".bz2", ".parquet"))
    return (file.size or 0) / INPUT_BYTES_PER_PAGE[has_html, is_compressed]


def _stored_rates(graph: Graph, tasks: Mapping[str, Task], pages: Mapping[str, float]) -> dict[str, Cost]:
    totals: dict[str, list[tuple[float, float, float]]] = {}
    for key, task in tasks.items():
        if pages.get(key) and (manifest := graph.entry(task).manifest()) and "seconds" in manifest:
            totals.setdefault(_kind(task), []).append(
                (pages[key], manifest["seconds"], sum(manifest["files"].values()))
            )
    sums = {kind: [sum(column) for column in zip(*rows, strict=True)] for kind, rows in totals.items()}
    return {kind: Cost(seconds / size, written / size) for kind, (size, seconds, written) in sums.items()}


def _kind(task: Task) -> str:
    return f"{task.stage.name} {_method(task)}"


def _method(task: Task) -> str:
    """The extractor or the function that the task runs, if any."""
    extraction = task.settings.get("extraction")
    if extraction and extraction.format == "warc":
        return extraction.extractor
    return task.identity.get("function", "")


def _stream_bytes(graph: Graph, task: Task) -> int:
    if not task.stage.tokens_written:
        return 0
    return task.stage.tokens_written(task) * (2 if graph.config.scale.model.vocab_size <= 2**16 else 4)
