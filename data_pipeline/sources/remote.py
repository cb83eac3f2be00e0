"""Files behind a URL: HTTP through requests, and every other protocol through fsspec."""

import errno
import glob
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import fsspec
import requests
from requests.adapters import HTTPAdapter, Retry

from data_pipeline import DataError
from data_pipeline.sources.files import FILE_NAMES, is_empty, reason_in_folder, reason_in_match
from data_pipeline.sources.left_out import EMPTY, REMOTE_LINK, LeftOut, Reason, describe, is_companion

# The waits double up to two minutes, and a Retry-After header overrides them.
BACK_OFF = Retry(total=10, connect=3, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=1, backoff_jitter=1)
TIMEOUT_SECONDS = 60
MAX_BREAKS_WITHOUT_PROGRESS = 5
BLOCK_BYTES = 2**24
# What servers and fsspec's file systems call the things that change with a file's content.
VERSION_FIELDS = ("size", "content-length", "etag", "md5hash", "blob_id", "mtime", "lastmodified", "last-modified")


class RemoteFiles(NamedTuple):
    # Each file's URL -> what is known of its version, such as {"size": "120", "etag": "..."}.
    files: dict[str, dict[str, str]]
    # A sentence for each reason that something was left out.
    notes: list[str]


def list_remote_files(url: str, source_format: str) -> RemoteFiles:
    """The files that `url` names: one file, a folder's files of that format, or a glob's matches."""
    files = {}
    left_out = []
    with _refusals_as_data_errors(url):
        if _is_http(url):
            return RemoteFiles({url: _version(dict(_request("HEAD", url).headers))}, notes=[])
        for file, fields, reason in _search(url, source_format):
            if reason:
                left_out.append(LeftOut(file, reason))
            else:
                files[file] = _version(fields)
    notes = describe(left_out)
    if not files:
        problem = f"source.path matches no {source_format} file ({FILE_NAMES[source_format].description}): {url}"
        raise DataError("\n".join([problem, *notes]))
    return RemoteFiles(files, notes)


def _search(url: str, source_format: str) -> Iterator[tuple[str, dict[str, Any], Reason | None]]:
    """Each file's URL, fsspec's details of it, and the reason, if any, to leave it out."""
    file_system, path = _file_system(url)
    is_folder = file_system.isdir(path)
    listing = file_system.find(path, detail=True) if is_folder else file_system.glob(path, detail=True)
    wanted_parts = PurePosixPath(path.strip("/")).parts
    for name, fields in listing.items():
        if fields["type"] == "link":
            yield file_system.unstrip_protocol(name), fields, REMOTE_LINK
        # An object whose name ends in a slash stands for a folder.
        if fields["type"] != "file" or name.endswith("/"):
            continue
        parts = PurePosixPath(name.strip("/")).parts
        reason = None
        if is_folder or glob.has_magic(path):
            if is_companion(parts):
                continue
            if is_folder:
                reason = reason_in_folder(parts[len(wanted_parts) :], source_format)
            else:
                reason = reason_in_match(parts, wanted_parts)
            read = partial(file_system.cat_file, name)
            if not reason and fields["size"] is not None and is_empty(source_format, name, fields["size"], read):
                reason = EMPTY
        yield file_system.unstrip_protocol(name), fields, reason


def _version(fields: dict[str, Any]) -> dict[str, str]:
    return {name.lower(): str(value) for name, value in fields.items() if name.lower() in VERSION_FIELDS}


def download(url: str, out: Path) -> None:
    """Download `url` to `out`, going on after each break. `out` may hold the start of the file from an earlier try."""
    append_rest = _append_from_http if _is_http(url) else _append_from_fsspec
    most_bytes = 0
    breaks_without_progress = 0
    with out.open("ab") as file:
        while True:
            try:
                with _refusals_as_data_errors(url):
                    append_rest(url, file)
                return
            except DataError:
                raise
            except Exception as error:  # Each client has its own error types.
                if file.tell() > most_bytes:
                    most_bytes = file.tell()
                    breaks_without_progress = 0
                else:
                    breaks_without_progress += 1
                if _is_final(error) or breaks_without_progress == MAX_BREAKS_WITHOUT_PROGRESS:
                    raise OSError(f"Cannot download {url}: {error}. Run again to go on from here.") from error


def _is_final(error: Exception) -> bool:
    """Whether another try is pointless: the disk is full, or requests has already backed off in vain."""
    return isinstance(error, requests.RequestException) or getattr(error, "errno", 0) == errno.ENOSPC


def _append_from_http(url: str, file: BinaryIO) -> None:
    headers = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
    with _request("GET", url, headers) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # The file was whole already.
            return
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # The server sends it from the start.
            file.seek(0)
            file.truncate()
        # Unlike read, read1 hands over what came before a break.
        file.writelines(iter(partial(response.raw.read1, BLOCK_BYTES), b""))


def _append_from_fsspec(url: str, file: BinaryIO) -> None:
    file_system, path = _file_system(url)
    with file_system.open(path, "rb", block_size=BLOCK_BYTES) as source:
        source.seek(file.tell())
        shutil.copyfileobj(source, file, BLOCK_BYTES)


def _request(method: str, url: str, headers: dict[str, str] | None = None) -> requests.Response:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=BACK_OFF))
    # Offsets count the file's own bytes, so the transfer must not be compressed.
    headers = {"Accept-Encoding": "identity", "User-Agent": "fineweb-ablate", **(headers or {})}
    response = session.request(method, url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
    if not response.ok and response.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        raise DataError(f"Cannot read {url}: the server answers {response.status_code} {response.reason}.")
    return response


def _file_system(url: str) -> tuple[Any, str]:
    try:
        return fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise DataError(f"Cannot read {url}: {error}") from error


@contextmanager
def _refusals_as_data_errors(url: str) -> Iterator[None]:
    """A missing or forbidden file is the user's to fix, so it is not tried again."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(f"Cannot read {url}: {type(error).__name__}: {error}") from error


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))
