"""The stages that turn an input file into a table of documents."""

import shutil
from pathlib import Path

from data_pipeline import DataError
from data_pipeline.extract import Extraction, extract_file
from data_pipeline.pages import Screen
from fineweb_ablate.assets import fetch
from fineweb_ablate.errors import UserError
from fineweb_ablate.stages.data import ROWS
from fineweb_ablate.tasks import Counts, Output, Stage

SAMPLE_FILES = [f"sample-{index}.warc.gz" for index in range(4)]
SCREEN_MODEL = "lid.176.ftz"

# A language, the score below which a page is skipped, and the model's name among the assets.
ScreenSettings = tuple[str, float, str] | None


def sample(out: Output) -> Counts:
    from data_pipeline.sources.sample import write_sample_crawl

    return {"pages": write_sample_crawl(fetch("olmo-eval.zip"), [out / name for name in SAMPLE_FILES])}


def extract(out: Output, extraction: Extraction, screen: ScreenSettings, file: Path, modified: int) -> Counts:
    counts = _extract(out, extraction, screen, file)
    if file.stat().st_mtime_ns != modified:
        raise UserError(f"{file} changed while the command ran. Run it again.")
    return counts


def extract_sample(out: Output, extraction: Extraction, screen: ScreenSettings, crawl: Path, name: str) -> Counts:
    return _extract(out, extraction, screen, crawl / name)


def extract_remote(out: Output, extraction: Extraction, screen: ScreenSettings, url: str, name: str) -> Counts:
    """The download lies beside the entry's own folder, so that it outlives a kill and goes on from there."""
    from data_pipeline.sources.remote import download

    folder = out.folder.with_suffix(".download")
    folder.mkdir(exist_ok=True)
    try:
        out.report_progress("downloading")
        download(url, folder / name)
        counts = _extract(out, extraction, screen, folder / name)
    except DataError as error:
        shutil.rmtree(folder)
        raise DataError(str(error).replace(str(folder / name), url)) from error
    shutil.rmtree(folder)
    return counts


def _extract(out: Output, extraction: Extraction, screen: ScreenSettings, file: Path) -> Counts:
    located = Screen(screen[0], screen[1], fetch(screen[2])) if screen else None
    return extract_file(file, extraction, out / ROWS, located, lambda count: out.report_progress(f"{count:,} records"))


SAMPLE = Stage("sample", 1, sample)
EXTRACT = Stage("extract", 1, extract)
EXTRACT_SAMPLE = Stage("extract", EXTRACT.version, extract_sample)
EXTRACT_REMOTE = Stage("extract", EXTRACT.version, extract_remote)
