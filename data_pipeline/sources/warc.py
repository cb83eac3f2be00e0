"""WARC files, whose responses hold HTML, and WET files, whose conversions hold text."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from fastwarc.warc import ArchiveIterator, WarcRecord, WarcRecordType
from resiliparse.parse.encoding import bytes_to_str, detect_encoding

from data_pipeline import DataError
from data_pipeline.sources.records import Record, Skipped, snapshot_in

HTML_TYPES = ("text/html", "application/xhtml+xml")


def read_warc(path: Path) -> Iterator[Record | Skipped]:
    for record, snapshot in _whole_records(path, WarcRecordType.response):
        if not record.is_http:
            yield Skipped("not_html")
            continue
        try:
            record.parse_http(auto_decode="all", quirks_mode=True)
            body = record.reader.read()
        except OSError as error:
            yield Skipped("bad_record", f"record {record.record_id}: {error}")
            continue
        media_type = record.headers.get("WARC-Identified-Payload-Type") or record.http_content_type
        if not 200 <= (record.http_headers.status_code or 200) < 300:
            yield Skipped("http_status")
        elif media_type and media_type.lower() not in HTML_TYPES:
            yield Skipped("not_html")
        else:
            html = bytes_to_str(body, record.http_charset or detect_encoding(body, from_html_meta=True) or "utf-8")
            yield _describe(record, snapshot, html)


def read_wet(path: Path) -> Iterator[Record | Skipped]:
    for record, snapshot in _whole_records(path, WarcRecordType.conversion):
        yield _describe(record, snapshot, bytes_to_str(record.reader.read()))


def _describe(record: WarcRecord, snapshot: str | None, content: str) -> Record | Skipped:
    url = (record.headers.get("WARC-Target-URI") or "").strip("<>") or None
    # A WET record points to its response. Sharing that id lets WET and WARC runs sample the same pages.
    id_ = record.headers.get("WARC-Refers-To") or record.record_id
    if not id_:
        return Skipped("bad_record", f"the record of {url} has no WARC-Record-ID")
    return Record(id_, url, snapshot, record.headers.get("WARC-Date"), content)


def _whole_records(path: Path, wanted: WarcRecordType) -> Iterator[tuple[WarcRecord, str | None]]:
    """Records of the wanted type, each with the snapshot that the warcinfo before it names."""
    snapshot, types_seen = None, set()
    # fastwarc's own gzip reader takes a cut file for a whole one. Python's does not.
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as stream:
            for record in ArchiveIterator(stream, parse_http=False, quirks_mode=True, stream_detect=False):
                declared_length = record.headers.get("Content-Length")
                block = record.reader.read()
                if not declared_length or len(block) < record.content_length:
                    raise EOFError(f"it ends inside record {record.record_id}")
                types_seen.add(str(record.record_type))
                if record.record_type == WarcRecordType.warcinfo:
                    snapshot = snapshot_in(bytes_to_str(block))
                elif record.record_type == wanted:
                    record.set_bytes_content(block)
                    yield record, snapshot
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is cut short or damaged: {error}") from error
    if str(wanted) not in types_seen:
        found = ", ".join(sorted(types_seen)) or "no WARC record at all"
        raise DataError(
            f"{path} holds no {wanted} record (found: {found}). "
            "source=warc reads response records, and source=wet reads conversion records."
        )
