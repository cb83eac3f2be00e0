"""Files behind a URL: HTTP through requests, and every other protocol through fsspec."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
import requests
from requests.adapters import HTTPAdapter, Retry

from data_pipeline import DataError
from data_pipeline.sources.files import FILE_NAMES, has_name_of

# The waits double up to two minutes, and a Retry-After header overrides them.
BACK_OFF = Retry(total=10, connect=3, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=1, backoff_jitter=1)
SECONDS_OF_SILENCE = 60
BREAKS_WITHOUT_PROGRESS = 5
BLOCK_BYTES = 2**24
# What servers and fsspec's file systems call the things that change with a file's content.
VERSION_FIELDS = ("size", "content-length", "etag", "md5hash", "blob_id", "mtime", "lastmodified", "last-modified")


def find_remote_files(url: str, source_format: str) -> dict[str, dict[str, str]]:
    """The file, a folder's files of that format or a glob's matches, each with what is known of its version."""
    with _refusals_named(url):
        if _is_http(url):
            found = {url: dict(_request("HEAD", url).headers)}
        else:
            system, path = _file_system(url)
            if system.isdir(path):
                listed = system.find(path, detail=True)
                listed = {name: info for name, info in listed.items() if has_name_of(source_format, name)}
            else:
                listed = system.glob(path, detail=True)
            found = {system.unstrip_protocol(name): info for name, info in listed.items() if info["type"] == "file"}
    if not found:
        raise DataError(f"source.path matches no {source_format} file ({FILE_NAMES[source_format][1]}): {url}")
    return {
        file: {name.lower(): str(value) for name, value in info.items() if name.lower() in VERSION_FIELDS}
        for file, info in found.items()
    }


def download(url: str, out: Path) -> None:
    """Complete `out`, which may hold the start of the file from an earlier try."""
    furthest = breaks = 0
    with out.open("ab") as file:
        while True:
            try:
                with _refusals_named(url):
                    return _append_from_http(url, file) if _is_http(url) else _append_from_fsspec(url, file)
            except DataError:
                raise
            except Exception as error:  # Each client has its own error types.
                breaks = 0 if file.tell() > furthest else breaks + 1
                furthest = max(furthest, file.tell())
                # requests raises only once it has backed off in vain.
                is_final = isinstance(error, requests.RequestException) or getattr(error, "errno", 0) == errno.ENOSPC
                if is_final or breaks == BREAKS_WITHOUT_PROGRESS:
                    raise OSError(f"Cannot download {url}: {error}. Run again to go on from here.") from error


def _append_from_http(url: str, file: BinaryIO) -> None:
    with _request("GET", url, {"Range": f"bytes={file.tell()}-"} if file.tell() else {}) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # The file was whole already.
            return
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            file.truncate(file.seek(0))
        # Unlike read, read1 hands over what came before a break.
        file.writelines(iter(partial(response.raw.read1, BLOCK_BYTES), b""))


def _append_from_fsspec(url: str, file: BinaryIO) -> None:
    system, path = _file_system(url)
    with system.open(path, "rb", block_size=BLOCK_BYTES) as source:
        source.seek(file.tell())
        shutil.copyfileobj(source, file, BLOCK_BYTES)


def _request(method: str, url: str, headers: dict[str, str] | None = None) -> requests.Response:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=BACK_OFF))
    # Offsets count the file's own bytes, so the transfer must not be compressed.
    headers = {"Accept-Encoding": "identity", "User-Agent": "fineweb-ablate", **(headers or {})}
    response = session.request(method, url, headers=headers, stream=True, timeout=SECONDS_OF_SILENCE)
    if not response.ok and response.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        raise DataError(f"Cannot read {url}: the server answers {response.status_code} {response.reason}.")
    return response


def _file_system(url: str) -> tuple[Any, str]:
    try:
        return fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise DataError(f"Cannot read {url}: {error}") from error


@contextmanager
def _refusals_named(url: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(f"Cannot read {url}: {type(error).__name__}: {error}") from error


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))
