"""Splits a WARC or WET file into its records, and refuses a file in which any could go missing.

A record is some headers, a blank line, a block of Content-Length bytes, and two line breaks:

    WARC/1.0
    WARC-Type: response
    WARC-Record-ID: <urn:uuid:...>
    WARC-Target-URI: https://site.example/
    Content-Length: 56

    HTTP/1.1 200 OK
    Content-Type: text/html

    <p>Hello</p>

fastwarc parses the headers. Its iterator is not used: it either passes in silence over whatever lies between two
records, which may be a whole record, or stops at files that lose nothing.
"""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from fastwarc.warc import WarcRecord

from data_pipeline.sources.records import MAX_RECORD_BYTES

FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(WARC/\d+\.\d+\r?\n)")
SWALLOWED_FIRST_LINE = re.compile(rb"\nWARC/\d")
RECORD_END = b"\r\n\r\n"
PADDING = b"\r\n\t \0"
MAX_HEADER_BYTES = 2**15
# Some writers count a block a few bytes short. No record can hide in so few.
MAX_UNCOUNTED_BYTES = 64


def split_records(stream: BinaryIO) -> Iterator[tuple[WarcRecord, bytes | None]]:
    """Each record's headers, with its block, or None for a block over the size limit. Damage raises OSError."""
    stray, first_line = _read_to_next_record(stream)
    if first_line and stray.strip(PADDING):
        raise OSError("it does not start with a record")
    while first_line:
        record = _read_headers(stream, first_line)
        block = _read_block(stream, record)
        stray, first_line = _read_to_next_record(stream)
        if stray.strip(PADDING):
            if not _is_rest_of_block(stray, block or b""):
                raise OSError(f"record {record.record_id} has a wrong Content-Length, or what follows is not a record")
            if block is not None:
                block += stray.removesuffix(RECORD_END)
        yield record, block


def _read_to_next_record(stream: BinaryIO) -> tuple[bytes, bytes | None]:
    """The start of what lies before the next record, and that record's first line, or None at the file's end."""
    stray = b""
    while line := stream.readline(MAX_HEADER_BYTES):
        if first_line := FIRST_LINE.fullmatch(line):
            return stray, first_line[1]
        # Long padding must not push other bytes out of what is kept.
        if len(stray) <= MAX_UNCOUNTED_BYTES or (line.strip(PADDING) and not stray.strip(PADDING)):
            stray += line
    return stray, None


def _read_headers(stream: BinaryIO, first_line: bytes) -> WarcRecord:
    headers = line = first_line
    while line not in (b"\r\n", b"\n"):
        line = stream.readline(MAX_HEADER_BYTES)
        headers += line
        if not line or len(headers) > MAX_HEADER_BYTES:
            raise OSError("a record's headers do not end")
    record = WarcRecord.from_reader(io.BytesIO(headers), quirks_mode=True)
    if len(record.headers.get_multiple("WARC-Type")) != 1:
        raise OSError(f"record {record.record_id} does not have one WARC-Type")
    if not (record.headers.get("Content-Length") or "").isdecimal():
        raise OSError(f"record {record.record_id} has no valid Content-Length")
    return record


def _read_block(stream: BinaryIO, record: WarcRecord) -> bytes | None:
    """The record's block. One over the size limit is read past a piece at a time, and gives None."""
    piece = b""
    unread = record.content_length
    while unread:
        piece = stream.read(min(unread, MAX_RECORD_BYTES))
        if not piece:
            raise OSError(f"it ends inside record {record.record_id}")
        unread -= len(piece)
    return piece if record.content_length <= MAX_RECORD_BYTES else None


def _is_rest_of_block(stray: bytes, block: bytes) -> bool:
    """Whether the bytes after a block are its own last few, and not the remains of another record."""
    return (
        len(stray) <= MAX_UNCOUNTED_BYTES
        and stray.endswith(RECORD_END)
        and not stray.startswith(RECORD_END)
        and not SWALLOWED_FIRST_LINE.search(block)
    )
