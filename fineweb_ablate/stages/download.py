"""The stage that keeps a remote input file in the store, so that it can be extracted with no network."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_pipeline import DataError
from fineweb_ablate.inputs.network import require_network
from fineweb_ablate.store.tasks import Counts, Output, Stage


def download(out: Output, url: str, name: str) -> Counts:
    from data_pipeline.sources.files import check_whole

    with downloaded(out, url, name) as file:
        check_whole(file)
        file.rename(out / name)
    return {}


@contextmanager
def downloaded(out: Output, url: str, name: str) -> Iterator[Path]:
    """The remote file, for the length of the block. It lies beside the entry, so a download can go on after a kill."""
    from data_pipeline.sources import remote

    require_network(url)
    folder = out.folder.with_suffix(".download")
    folder.mkdir(exist_ok=True)
    try:
        with errors_named(url, folder / name):
            out.report_progress("downloading")
            remote.download(url, folder / name)
            yield folder / name
    except DataError:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


@contextmanager
def errors_named(url: str, file: Path) -> Iterator[None]:
    """Errors within the block name the URL, and not its temporary copy."""
    try:
        yield
    except DataError as error:
        raise DataError(str(error).replace(str(file), url)) from error


DOWNLOAD = Stage("download", version=1, function=download)
