"""Reads WARC files, whose `response` records hold HTML, and WET files, whose `conversion` records hold text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fastwarc.warc import WarcRecord, WarcRecordType
from w3lib.encoding import html_to_unicode

from data_pipeline import DataError
from data_pipeline.sources.compression import DAMAGE_ERRORS, decompressed
from data_pipeline.sources.records import MAX_RECORD_BYTES, Record, Skipped, snapshot_in
from data_pipeline.sources.warc_records import split_records

HTML_TYPES = ("text/html", "application/xhtml+xml")
# A tag near the start, with no chunk's length and no control byte of a compressed stream before it.
STARTS_AS_HTML = re.compile(rb"(?![0-9A-Fa-f]+\r\n)[^\x00-\x08\x1f]{0,4096}?<[!?A-Za-z]")
# HTTP makes x-gzip another name for gzip, which fastwarc does not know.
X_GZIP = re.compile(rb"^((?:content|transfer)-encoding:.*?)x-gzip", re.IGNORECASE | re.MULTILINE)
END_OF_HEADERS = re.compile(rb"\r?\n\r?\n|\Z")
ISO_2022_JP_ESCAPE = b"\x1b$"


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
        if block is None:
            yield Skipped("too_large")
        else:
            yield _as_record(record, snapshot, block.decode("utf-8-sig", "replace"))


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
    return _decode(record, body)


def _decode(record: WarcRecord, body: bytes) -> str:
    """The page as a browser decodes it, except that valid UTF-8 wins over a declared charset, as in FineWeb."""
    # Japanese in ISO-2022-JP has seven bits a byte, so it would pass for UTF-8.
    if not (body.isascii() and ISO_2022_JP_ESCAPE in body):
        with suppress(UnicodeDecodeError):
            return body.decode("utf-8-sig")
    content_type = None if record.http_headers is None else record.http_headers.get("Content-Type")
    _, html = html_to_unicode(content_type, body, url=_url(record))
    return html


def _read_body(record: WarcRecord, block: bytes) -> bytes | Skipped:
    """Parse the HTTP headers into `record`, and return the body with its chunking and compression undone."""
    headers, stored_body = END_OF_HEADERS.split(block, maxsplit=1)
    record.set_bytes_content(X_GZIP.sub(rb"\1gzip", headers) + block[len(headers) :])
    try:
        record.parse_http(auto_decode="all", quirks_mode=True)
        body = record.reader.read(MAX_RECORD_BYTES + 1)
    except OSError as error:
        # Older Common Crawl files hold the decoded body under headers that still say chunked or gzip.
        body = stored_body
        if record.http_headers is None or not STARTS_AS_HTML.match(body):
            return Skipped("bad_record", f"record {record.record_id}: {error}")
    return Skipped("too_large") if len(body) > MAX_RECORD_BYTES else body


def _url(record: WarcRecord) -> str | None:
    return (record.headers.get("WARC-Target-URI") or "").strip("<>") or None


def _as_record(record: WarcRecord, snapshot: str | None, content: str) -> Record | Skipped:
    url = _url(record)
    # A WET record points to its response. Sharing that id lets WET and WARC runs sample the same pages.
    id_ = record.headers.get("WARC-Refers-To") or record.record_id
    if not id_:
        return Skipped("bad_record", f"the record of {url} has no WARC-Record-ID")
    return Record(id=id_, url=url, dump=snapshot, date=record.headers.get("WARC-Date"), content=content)


def _whole_records(path: Path, wanted: WarcRecordType) -> Iterator[WholeRecord]:
    """The records of the wanted type. A file that is cut short, or has none of them, is an error."""
    snapshot = None
    types_seen = set()
    try:
        with path.open("rb") as stored, decompressed(stored, path.suffix) as stream:
            for record, block in split_records(stream):
                types_seen.add(str(record.record_type))
                if record.record_type == WarcRecordType.warcinfo:
                    snapshot = snapshot_in((block or b"").decode(errors="replace"))
                elif record.record_type == wanted:
                    yield WholeRecord(record, block, snapshot)
    except DAMAGE_ERRORS as error:
        raise DataError(f"{path} is cut short or damaged: {error}") from error
    if str(wanted) not in types_seen:
        contents = ", ".join(sorted(types_seen)) or "no WARC record at all"
        raise DataError(
            f"{path} holds no {wanted} record (found: {contents}). "
            "source=warc reads response records, and source=wet reads conversion records."
        )
