"""Reads a file through the compression that its suffix names."""

import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

# Suffix -> what turns the stored stream into the content. Each raises where the stream is cut short.
DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
    ".zstd": partial(pa.input_stream, compression="zstd"),
    ".bz2": partial(pa.input_stream, compression="bz2"),
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".lz4": partial(pa.input_stream, compression="lz4"),
    ".br": partial(pa.input_stream, compression="brotli"),
}
# What reading a damaged or cut stream raises.
DAMAGE_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
BYTES_SKIPPED_AT_ONCE = 2**20
# Python's own size is smaller than many a line, which then takes several reads.
BUFFER_BYTES = 2**17


def decompressed(stored: BinaryIO, suffix: str) -> io.BufferedReader:
    """The content of an open file whose name ends in `suffix`. Any other suffix than these means no compression."""
    decompress = DECOMPRESSORS.get(suffix.lower())
    content: Any = decompress(stored) if decompress else stored
    return io.BufferedReader(content, BUFFER_BYTES)


def skip(content: io.BufferedReader, suffix: str, count: int) -> None:
    """Passes over the first bytes of what `decompressed` gave. A compressed stream has to be read for that."""
    if suffix.lower() in DECOMPRESSORS:
        for done in range(0, count, BYTES_SKIPPED_AT_ONCE):
            content.read(min(BYTES_SKIPPED_AT_ONCE, count - done))
    elif count:
        content.seek(count)
