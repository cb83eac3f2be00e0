"""Finding the input files that a path names: each real file once, with an account of what was left out."""

import glob
import io
import os
import re
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import pyarrow.parquet as pq

from data_pipeline import DataError
from data_pipeline.sources.compression import DAMAGE_ERRORS, DECOMPRESSORS, decompressed
from data_pipeline.sources.left_out import (
    BROKEN_LINK,
    EMPTY,
    FORBIDDEN,
    LOOP,
    OTHER_NAME,
    SAME_FILE,
    LeftOut,
    Reason,
    describe,
    is_companion,
    reason_in_path,
)

# A larger file is taken to hold records without being opened. An empty Parquet file still holds its schema.
LARGEST_EMPTY_STREAM_BYTES = 512
LARGEST_EMPTY_PARQUET_BYTES = 2**14
BLOCK_BYTES = 2**20
MAYBE_COMPRESSED = f"({'|'.join(map(re.escape, DECOMPRESSORS))})?"


class FileNames(NamedTuple):
    """How the files of one format are named: as a regular expression, and in words for messages."""

    pattern: str
    description: str


FILE_NAMES = {
    "warc": FileNames(rf".*\.warc{MAYBE_COMPRESSED}", "*.warc, maybe compressed"),
    "wet": FileNames(rf".*\.wet{MAYBE_COMPRESSED}", "*.wet, maybe compressed"),
    "jsonl": FileNames(rf".*\.(jsonl|ndjson|json){MAYBE_COMPRESSED}", "*.jsonl, *.ndjson or *.json, maybe compressed"),
    "parquet": FileNames(r".*\.parquet", "*.parquet"),
}


class LocalFiles(NamedTuple):
    files: list[Path]
    # A sentence for each reason that something was left out.
    notes: list[str]


def list_files(path: str, source_format: str, store: Path) -> LocalFiles:
    """The files that `path` names: one file, a folder's files of that format at any depth, or a glob's matches.

    The store is never input, even where it lies inside the folder.
    """
    root = Path(path).expanduser()
    if root.is_file():
        return LocalFiles([root.absolute()], notes=[])

    store = store.resolve()
    if root.is_dir():
        entries = _search_folder(root.absolute(), source_format, store)
        if_none = f"holds no {source_format} file ({FILE_NAMES[source_format].description})"
    else:
        entries = _search_glob(root, store)
        if_none = "does not exist and matches no file to read"

    files: dict[Hashable, Path] = {}
    left_out = []
    # Of several ways to one file, the one without links is kept, since its path may name the snapshot.
    for file, reason in sorted(entries, key=lambda entry: (_real_path(entry[0]) != entry[0], entry[0])):
        reason = reason or _reason_in_file(file, source_format, files)
        if reason:
            left_out.append(LeftOut(str(file), reason))
        else:
            files[_identity(file)] = file
    notes = describe(left_out)
    if not files:
        raise DataError("\n".join([f"source.path {if_none}: {root.absolute()}", *notes]))
    return LocalFiles(sorted(files.values()), notes)


def _search_folder(root: Path, source_format: str, store: Path) -> Iterator[tuple[Path, Reason | None]]:
    """Each file below `root`, with the reason, if any, that its path gives to leave it out."""
    for path, obstacle in _walk(root, store, enclosing=()):
        parts = path.relative_to(root).parts
        if obstacle:
            yield path, obstacle
        elif not is_companion(parts):
            reason = reason_in_folder(parts, source_format)
            # Whatever its name, it may have led to a folder of data.
            yield path, BROKEN_LINK if reason == OTHER_NAME and not path.exists() else reason


def _walk(folder: Path, store: Path, enclosing: tuple[Path, ...]) -> Iterator[tuple[Path, Reason | None]]:
    """The files below `folder`, through links, and the folders that cannot be entered, with the reason."""
    real_folder = folder.resolve()
    if any(outer.is_relative_to(real_folder) for outer in enclosing):
        yield folder, LOOP
        return
    try:
        paths = [(path, path.is_dir()) for path in folder.iterdir() if not _is_in(path, store)]
    except PermissionError:
        yield folder, FORBIDDEN
        return
    for path, is_folder in paths:
        if is_folder:
            yield from _walk(path, store, (*enclosing, real_folder))
        else:
            yield path, None


def _search_glob(pattern: Path, store: Path) -> Iterator[tuple[Path, Reason | None]]:
    """Each file that matches, with the reason, if any, that its path gives to leave it out."""
    if not glob.has_magic(str(pattern)):
        return
    for match in map(Path, set(glob.glob(str(pattern), recursive=True))):  # noqa: PTH207
        if not (match.is_dir() or is_companion(match.parts[-1:]) or _is_in(match, store)):
            yield match.absolute(), reason_in_match(match.parts, pattern.parts)


def reason_in_folder(parts: Sequence[str], source_format: str) -> Reason | None:
    """Why a file is not input, going by its path's parts below the folder."""
    return reason_in_path(parts) or (None if has_name_of(source_format, parts[-1]) else OTHER_NAME)


def reason_in_match(parts: Sequence[str], pattern: Sequence[str]) -> Reason | None:
    """Why a glob's match is not input, going by the parts of both. A glob may match files of any name."""
    first_wildcard = next(index for index, part in enumerate(pattern) if glob.has_magic(part))
    return reason_in_path(parts[first_wildcard:], spelled_out=pattern[first_wildcard:])


def _reason_in_file(file: Path, source_format: str, chosen: Container[Hashable]) -> Reason | None:
    if not file.exists():
        raise DataError(f"{file} is a link to a file that does not exist.")
    if _identity(file) in chosen:
        return SAME_FILE
    if is_empty(source_format, file.name, file.stat().st_size, file.read_bytes):
        return EMPTY
    return None


def _identity(file: Path) -> Hashable:
    """What all symbolic and hard links to a file share."""
    status = file.stat()
    # Some mounts of object stores make inode numbers up, so only a hard link is told by its number.
    return (status.st_dev, status.st_ino) if status.st_nlink > 1 else _real_path(file)


def _real_path(path: Path) -> Path:
    # Unlike Path.resolve, this does not raise on a link to itself.
    return Path(os.path.realpath(path))


def _is_in(path: Path, real_folder: Path) -> bool:
    return _real_path(path).is_relative_to(real_folder)


def has_name_of(source_format: str, name: str) -> bool:
    return bool(re.fullmatch(FILE_NAMES[source_format].pattern, name, re.IGNORECASE))


def is_empty(source_format: str, name: str, size: int, read: Callable[[], bytes]) -> bool:
    """Whether a file has no bytes, only blank lines or no rows. A damaged file is not empty: its reader refuses it."""
    if size == 0:
        return True
    if size > (LARGEST_EMPTY_PARQUET_BYTES if source_format == "parquet" else LARGEST_EMPTY_STREAM_BYTES):
        return False
    stored = io.BytesIO(read())
    try:
        if source_format == "parquet":
            return pq.read_metadata(stored).num_rows == 0
        start = decompressed(stored, PurePath(name).suffix).read(BLOCK_BYTES)
        return len(start) < BLOCK_BYTES and not start.decode("utf-8-sig").strip()
    except (*DAMAGE_ERRORS, ValueError):
        return False


def check_whole(file: Path) -> None:
    """Raise if the file is damaged, as far as its compression or its Parquet footer can tell."""
    try:
        if file.suffix.lower() in DECOMPRESSORS:
            with file.open("rb") as stored, decompressed(stored, file.suffix) as content:
                while content.read(BLOCK_BYTES):
                    pass
        elif file.suffix.lower() == ".parquet":
            pq.read_metadata(file)
    except (*DAMAGE_ERRORS, ValueError) as error:
        raise DataError(f"{file} is damaged or cut short: {error}") from error
