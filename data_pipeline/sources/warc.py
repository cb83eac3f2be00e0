"""Reads WARC files, whose `response` records hold HTML, and WET files, whose `conversion` records hold text.

A record is some headers, a blank line, a block of Content-Length bytes, and two line breaks:

    WARC/1.0
    WARC-Type: response
    WARC-Record-ID: <urn:uuid:...>
    WARC-Target-URI: https://site.example/
    Content-Length: 56

    HTTP/1.1 200 OK
    Content-Type: text/html

    <p>Hello</p>
"""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fastwarc.warc import ArchiveIterator, WarcRecord, WarcRecordType
from resiliparse.parse.encoding import bytes_to_str, detect_encoding, map_encoding_to_html5

from data_pipeline import DataError
from data_pipeline.sources.records import MAX_RECORD_BYTES, Record, Skipped, snapshot_in

HTML_TYPES = ("text/html", "application/xhtml+xml")
# A tag near the start, with no chunk's length and no control byte of a compressed stream before it.
STARTS_AS_HTML = re.compile(rb"(?![0-9A-Fa-f]+\r\n)[^\x00-\x08\x1f]{0,4096}?<[!?A-Za-z]")


class WholeRecord(NamedTuple):
    """A record that has been read to its end."""

    record: WarcRecord
    # None if it is over the size limit.
    block: bytes | None
    # The snapshot that the last warcinfo record before it names.
    snapshot: str | None


def read_warc(path: Path) -> Iterator[Record | Skipped]:
    """One result for each response."""
    for record, block, snapshot in _whole_records(path, WarcRecordType.response):
        html = Skipped("too_large") if block is None else _read_html(record, block)
        yield html if isinstance(html, Skipped) else _as_record(record, snapshot, html)


def read_wet(path: Path) -> Iterator[Record | Skipped]:
    """One result for each conversion."""
    for record, block, snapshot in _whole_records(path, WarcRecordType.conversion):
        yield Skipped("too_large") if block is None else _as_record(record, snapshot, bytes_to_str(block))


def _read_html(record: WarcRecord, block: bytes) -> str | Skipped:
    """The page in an HTTP response, or why there is none."""
    if not record.is_http:
        return Skipped("not_html")
    body = _read_body(record, block)
    media_type = record.headers.get("WARC-Identified-Payload-Type") or record.http_content_type
    if media_type and media_type.lower() not in HTML_TYPES:
        return Skipped("not_html")
    if record.http_headers is not None and not 200 <= (record.http_headers.status_code or 200) < 300:
        return Skipped("http_status")
    if isinstance(body, Skipped):
        return body
    # As in FineWeb, valid UTF-8 wins over a declared charset, which is often wrong.
    charset = map_encoding_to_html5(record.http_charset or detect_encoding(body, from_html_meta=True) or "utf-8")
    return bytes_to_str(body, "utf-8", fallback_encodings=(str(charset),))


def _read_body(record: WarcRecord, block: bytes) -> bytes | Skipped:
    """Parse the HTTP headers into `record`, and return the body with its chunking and compression undone."""
    record.set_bytes_content(block)
    try:
        record.parse_http(auto_decode="all", quirks_mode=True)
        body = record.reader.read(MAX_RECORD_BYTES + 1)
    except OSError as error:
        # Older Common Crawl files hold the decoded body under headers that still say chunked or gzip.
        body = block.partition(b"\r\n\r\n")[2]
        if record.http_headers is None or not STARTS_AS_HTML.match(body):
            return Skipped("bad_record", f"record {record.record_id}: {error}")
    return Skipped("too_large") if len(body) > MAX_RECORD_BYTES else body


def _as_record(record: WarcRecord, snapshot: str | None, content: str) -> Record | Skipped:
    url = (record.headers.get("WARC-Target-URI") or "").strip("<>") or None
    # A WET record points to its response. Sharing that id lets WET and WARC runs sample the same pages.
    id_ = record.headers.get("WARC-Refers-To") or record.record_id
    if not id_:
        return Skipped("bad_record", f"the record of {url} has no WARC-Record-ID")
    return Record(id=id_, url=url, dump=snapshot, date=record.headers.get("WARC-Date"), content=content)


def _whole_records(path: Path, wanted: WarcRecordType) -> Iterator[WholeRecord]:
    """The records of the wanted type. A file that is cut short, or has none of them, is an error."""
    snapshot = None
    types_seen = set()
    is_compressed = path.suffix.lower() == ".gz"
    # fastwarc's own gzip reader takes a cut file for a whole one. Python's does not.
    opener = gzip.open if is_compressed else open
    try:
        with opener(path, "rb") as stream:
            for record in ArchiveIterator(stream, parse_http=False, quirks_mode=True, stream_detect=False):
                declared_length = record.headers.get("Content-Length")
                block = record.reader.read(MAX_RECORD_BYTES)
                left_over = record.reader.consume()
                if not declared_length or len(block) + left_over < record.content_length:
                    raise EOFError(f"it ends inside record {record.record_id}")
                types_seen.add(str(record.record_type))
                if record.record_type == WarcRecordType.warcinfo:
                    snapshot = snapshot_in(bytes_to_str(block))
                elif record.record_type == wanted:
                    yield WholeRecord(record, None if left_over else block, snapshot)
            # A cut in the first line of a record looks like the end of the file.
            if types_seen and not is_compressed:
                stream.seek(-1, os.SEEK_END)
                if stream.read() != b"\n":
                    raise EOFError("its last line is unfinished")
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is cut short or damaged: {error}") from error
    if str(wanted) not in types_seen:
        contents = ", ".join(sorted(types_seen)) or "no WARC record at all"
        raise DataError(
            f"{path} holds no {wanted} record (found: {contents}). "
            "source=warc reads response records, and source=wet reads conversion records."
        )
