"""Finding the input files that a path names."""

import glob
import gzip
import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from data_pipeline import DataError


class FileNames(NamedTuple):
    """How the files of one format are named: as a regular expression, and in words for messages."""

    pattern: str
    description: str


FILE_NAMES = {
    "warc": FileNames(r".*\.warc(\.gz)?", "*.warc or *.warc.gz"),
    "wet": FileNames(r".*\.wet(\.gz)?", "*.wet or *.wet.gz"),
    "jsonl": FileNames(r".*\.(jsonl|ndjson|json)(\.(gz|zst|bz2))?", "*.jsonl, *.ndjson or *.json, maybe compressed"),
    "parquet": FileNames(r".*\.parquet", "*.parquet"),
}


def find_files(path: str, source_format: str, store: Path) -> list[Path]:
    """The files that `path` names: one file, a folder's files of that format at any depth, or a glob's matches.

    The store is never input, even where it lies inside the folder.
    """
    root = Path(path).expanduser()
    if root.is_file():
        return [root.absolute()]

    if root.is_dir():
        candidates = _files_in_folder(root, source_format)
        if_none = f"holds no {source_format} file ({FILE_NAMES[source_format].description})"
    else:
        candidates = _files_matching(root)
        if_none = "does not exist and matches no file"
    files = sorted(file for file in candidates if not _is_in(file, store))
    if not files:
        raise DataError(f"source.path {if_none}: {root.absolute()}")
    return files


def _files_in_folder(folder: Path, source_format: str) -> list[Path]:
    # Unlike Path.rglob, glob follows linked folders and passes over hidden files such as macOS's "._" twins.
    names = glob.glob("**", root_dir=folder, recursive=True)  # noqa: PTH207
    paths = (folder.absolute() / name for name in names if has_name_of(source_format, name))
    return [path for path in paths if not path.is_dir()]


def _files_matching(pattern: Path) -> list[Path]:
    matches = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    return [match.absolute() for match in matches if match.is_file()]


def has_name_of(source_format: str, name: str) -> bool:
    return bool(re.fullmatch(FILE_NAMES[source_format].pattern, name, re.IGNORECASE))


def check_whole(file: Path) -> None:
    """Raise if the file is damaged, as far as its format can tell: gzip has checksums, and Parquet a footer."""
    try:
        if file.suffix.lower() == ".gz":
            with gzip.open(file) as content:
                content.seek(0, os.SEEK_END)
        elif file.suffix.lower() == ".parquet":
            pq.read_metadata(file)
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise DataError(f"{file} is damaged or cut short: {error}") from error


def _is_in(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())
