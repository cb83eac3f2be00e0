"""The stages that turn an input file into a table of documents."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_pipeline import DataError
from data_pipeline.extract import Extraction, extract_file
from data_pipeline.pages import Screen
from fineweb_ablate.inputs.assets import fetch
from fineweb_ablate.inputs.network import require_network
from fineweb_ablate.stages.formats import ROWS
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.tasks import Counts, Output, Stage

SAMPLE_FILES = [f"sample-{index}.warc.gz" for index in range(4)]
SCREEN_MODEL = "lid.176.ftz"

# A language, the score below which a page is skipped, and the model's name among the assets.
ScreenSettings = tuple[str, float, str] | None


def sample(out: Output) -> Counts:
    from data_pipeline.sources.sample import write_sample_crawl

    return {"pages": write_sample_crawl(fetch("olmo-eval.zip"), [out / name for name in SAMPLE_FILES])}


def extract(out: Output, extraction: Extraction, screen: ScreenSettings, file: Path) -> Counts:
    located = Screen(screen[0], screen[1], fetch(screen[2])) if screen else None
    return extract_file(file, extraction, out / ROWS, located, lambda count: out.report_progress(f"{count:,} records"))


def extract_sample(out: Output, extraction: Extraction, screen: ScreenSettings, crawl: Path, name: str) -> Counts:
    return extract(out, extraction, screen, crawl / name)


def extract_remote(
    out: Output, extraction: Extraction, screen: ScreenSettings, url: str, name: str, fetched: Entry
) -> Counts:
    if fetched.is_complete():
        with _errors_named(url, fetched.path / name):
            return extract(out, extraction, screen, fetched.path / name)
    with _downloaded(out, url, name) as file:
        return extract(out, extraction, screen, file)


def download(out: Output, url: str, name: str) -> Counts:
    from data_pipeline.sources.files import check_whole

    with _downloaded(out, url, name) as file:
        check_whole(file)
        file.rename(out / name)
    return {}


@contextmanager
def _downloaded(out: Output, url: str, name: str) -> Iterator[Path]:
    """The download lies beside the entry's own folder, so that it outlives a kill and goes on from there."""
    from data_pipeline.sources import remote

    require_network(url)
    folder = out.folder.with_suffix(".download")
    folder.mkdir(exist_ok=True)
    try:
        with _errors_named(url, folder / name):
            out.report_progress("downloading")
            remote.download(url, folder / name)
            yield folder / name
    except DataError:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


@contextmanager
def _errors_named(url: str, file: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(str(error).replace(str(file), url)) from error


SAMPLE = Stage("sample", 1, sample)
DOWNLOAD = Stage("download", 1, download)
EXTRACT = Stage("extract", 1, extract)
EXTRACT_SAMPLE = Stage("extract", EXTRACT.version, extract_sample)
EXTRACT_REMOTE = Stage("extract", EXTRACT.version, extract_remote)
