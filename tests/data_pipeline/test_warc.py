import gzip
import lzma
import re

import pytest
from faulty_extractors import faulty, never_starts, slow_to_start

from data_pipeline import DataError
from data_pipeline.extract import Extraction, extract_file
from data_pipeline.extractors import EXTRACTORS, Extractor, resiliparse_text, trafilatura_text, whole_page_text
from data_pipeline.pages import MAX_HTML_DEPTH, PageReader, Screen
from data_pipeline.sandbox import PageFailed, call_in_sandbox
from data_pipeline.sources.records import MAX_RECORD_BYTES, Skipped
from data_pipeline.sources.warc import read_warc, read_wet
from data_pipeline.tables import read_column
from fineweb_ablate.inputs.assets import fetch

PARAGRAPHS = [
    "The harbour was rebuilt after the storm, and the fishing boats came back in the spring of the next year.",
    "Its new wall is made of granite from the hills, which the town brought down to the shore by rail.",
]
PAGE = (
    "<html><body><nav><a href='/'>Home</a> <a href='/shop'>Shop</a></nav><script>track()</script>"
    f"<article><p>{PARAGRAPHS[0]}</p><p>{PARAGRAPHS[1]}</p></article></body></html>"
)


def response(body, headers="Content-Type: text/html", status="200 OK", number=0):
    """The bytes of one WARC response record."""
    block = f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body
    head = (
        f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Record-ID: <urn:{number}>\r\n"
        f"WARC-Target-URI: <https://site.example/{number}>\r\n"
        f"Content-Type: application/http; msgtype=response\r\nContent-Length: {len(block)}\r\n\r\n"
    )
    return head.encode() + block + b"\r\n\r\n"


def read(tmp_path, content, name="crawl.warc"):
    (tmp_path / name).write_bytes(content)
    return list(read_warc(tmp_path / name))


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ("<p>café</p>".encode(), "Content-Type: text/html; charset=iso-8859-1"),
        ("<p>café</p>".encode(), "Content-Type: text/html; charset=base64"),
        ("<p>café</p>".encode(), "Content-Type: text/html\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked"),
        ("<p>café</p>".encode(), "Content-Type: text/html\r\nContent-Encoding: none"),
        ("<p>café</p>".encode("cp1252"), "Content-Type: text/html; charset=windows-1252"),
        (
            gzip.compress("<p>café</p>".encode(), mtime=0),
            "Content-Type: text/html; charset=utf-8\r\nContent-Encoding: gzip",
        ),
        (
            "c\r\n<p>café</p>\r\n0\r\n\r\n".encode(),
            "Content-Type: TEXT/HTML; charset=utf-8\r\nTransfer-Encoding: chunked",
        ),
        (gzip.compress("<p>café</p>".encode(), mtime=0), "Content-Type: text/html\r\nContent-Encoding: x-gzip"),
        (gzip.compress("<p>café</p>".encode(), mtime=0), "content-encoding: X-GZIP\r\nContent-Type: text/html"),
    ],
)
def test_a_body_is_decoded_even_under_wrong_headers(tmp_path, body, headers):
    (record,) = read(tmp_path, response(body, headers))
    assert (record.id, record.url, record.content) == ("<urn:0>", "https://site.example/0", "<p>café</p>")


RUSSIAN = "<p>Привет, мир. Сегодня в городе открылась новая библиотека.</p>"


@pytest.mark.parametrize(
    ("html", "codec", "content_type"),
    [
        (RUSSIAN, "cp1251", 'text/html; charset="windows-1251"'),
        (RUSSIAN, "cp1251", "text/html"),
        (f'<meta charset="koi8-r">{RUSSIAN}', "koi8-r", "text/html; charset=unknown"),
        (RUSSIAN, "utf-16", "text/html; charset=iso-8859-1"),
        (RUSSIAN, "utf-8", "text/html; charset=windows-1251"),
        (RUSSIAN, "utf-8-sig", "text/html"),
        ("<p>①日本語のページ</p>", "cp932", "text/html; charset=Shift_JIS"),
        ("<p>日本語のページ</p>", "iso2022_jp", "text/html; charset=ISO-2022-JP"),
        ("<p>朱镕基</p>", "gbk", "text/html; charset=gb2312"),
        ("<p>“5 €”</p>", "cp1252", "text/html; charset=iso-8859-1"),
    ],
)
def test_a_page_decodes_as_in_a_browser_but_valid_utf8_wins(tmp_path, html, codec, content_type):
    (record,) = read(tmp_path, response(html.encode(codec), f"Content-Type: {content_type}"))
    assert record.content == html


def test_one_bad_byte_costs_one_character(tmp_path):
    (page,) = read(tmp_path, response(RUSSIAN.encode() + b"\xff", "Content-Type: text/html; charset=utf-8"))
    assert page.content == f"{RUSSIAN}\ufffd"
    conversion = response(RUSSIAN.encode() + b"\xff").replace(b"Type: response", b"Type: conversion")
    (tmp_path / "crawl.wet").write_bytes(conversion)
    (text,) = read_wet(tmp_path / "crawl.wet")
    assert text.content.endswith(f"{RUSSIAN}\ufffd")


def with_length_off_by(error, record):
    return re.sub(rb"(?<=Content-Length: )\d+", lambda length: b"%d" % (int(length[0]) + error), record)


def test_a_wrong_content_length_loses_nothing_or_the_file_is_refused(tmp_path):
    records = [response(PAGE.encode(), number=number) for number in range(3)]
    harmless = []
    # With a length that ends where the next record does, the file is a valid one of two records.
    for error in range(-len(PAGE), len(records[1]) - 4):
        try:
            pages = read(tmp_path, with_length_off_by(error, records[0]) + records[1] + records[2])
        except DataError as refusal:
            assert "<urn:0> has a wrong Content-Length" in str(refusal)
            continue
        assert [page.content.strip() for page in pages] == [PAGE] * 3, error
        harmless.append(error)
    assert harmless == list(range(-60, 5))


@pytest.mark.parametrize("damaged", range(3))
@pytest.mark.parametrize("header", [b"WARC/1.0", b"WARC-Type", b"Content-Length"])
def test_a_record_with_a_damaged_header_is_never_passed_over(tmp_path, damaged, header):
    records = [response(PAGE.encode(), number=number) for number in range(3)]
    records[damaged] = records[damaged].replace(header, b"?" * len(header))
    with pytest.raises(DataError, match="cut short or damaged"):
        read(tmp_path, b"".join(records))


def test_padding_compression_and_a_page_that_quotes_a_record_are_no_damage(tmp_path):
    quoting = b"<pre>\r\n\r\n" + response(b"<p>Quoted</p>")
    content = response(quoting) + b"\r\n" * 100 + response(b"<p>Last</p>", number=1) + b"\0" * 512
    pages = read(tmp_path, lzma.compress(content), "crawl.warc.xz")
    assert [page.content for page in pages] == [quoting.decode(), "<p>Last</p>"]


def test_a_damaged_body_is_counted_and_never_read_as_text(tmp_path):
    zipped = response(gzip.compress(PAGE.encode())[:30] + b"<p>" * 40, "Content-Encoding: gzip")
    chunked = response(b"5\r\n<p>Longer than its chunk</p>", "Transfer-Encoding: chunked")
    assert [record.reason for record in read(tmp_path, zipped + chunked)] == ["bad_record"] * 2


def test_responses_that_are_not_pages_are_counted(tmp_path):
    content = response(b"%PDF", "Content-Type: application/pdf") + response(b"<p>Gone</p>", status="404 Not Found")
    assert read(tmp_path, content) == [Skipped("not_html"), Skipped("http_status")]


@pytest.mark.parametrize(
    ("name", "pack", "spare_bytes"), [("crawl.warc", bytes, 4), ("crawl.warc.gz", gzip.compress, 0)]
)
def test_a_file_cut_inside_a_record_is_refused(tmp_path, name, pack, spare_bytes):
    first = pack(response(b"<p>One</p>"))
    second = pack(response(b"<p>Two</p>", number=1))
    # A plain file loses nothing with the line breaks after its last record.
    for cut in range(1, len(second) - spare_bytes):
        with pytest.raises(DataError, match="cut short"):
            read(tmp_path, first + second[:cut], name)


def test_a_record_or_a_body_past_the_size_limit_is_counted_and_the_next_is_read(tmp_path):
    large = b" " * (MAX_RECORD_BYTES + 1)
    packed = response(gzip.compress(large), "Content-Type: text/html\r\nContent-Encoding: gzip")
    *skipped, last = read(tmp_path, response(large) + packed + response(b"<p>Last</p>"))
    assert (skipped, last.content) == ([Skipped("too_large")] * 2, "<p>Last</p>")


def test_only_nesting_past_the_limit_is_skipped():
    reader = PageReader(whole_page_text)
    assert reader("<div>" * (MAX_HTML_DEPTH + 1) + "x" + "</div>" * MAX_HTML_DEPTH) == Skipped("too_deep")
    assert set(reader("<div><p>x<br></div>" * 2 * MAX_HTML_DEPTH).split()) == {"x"}


def test_the_language_screen_skips_only_another_language():
    reader = PageReader(whole_page_text, Screen("en", 0.02, fetch("lid.176.ftz")))
    german = "<p>Die Stadt eröffnet im Frühjahr eine neue Bibliothek für Kinder.</p>" * 2
    assert reader(german) == Skipped("other_language")
    assert reader(PAGE) == whole_page_text(PAGE)


def test_resiliparse_leaves_the_navigation_out():
    assert resiliparse_text(PAGE) == "\n".join(PARAGRAPHS)


def test_trafilatura_keeps_the_article_once_and_has_no_memory():
    assert {trafilatura_text(PAGE) for _ in range(6)} == {"\n".join(PARAGRAPHS)}


def test_whole_page_keeps_all_visible_text():
    assert whole_page_text(PAGE) == "\n".join(["Home Shop", *PARAGRAPHS])


@pytest.fixture
def extract_with(tmp_path, monkeypatch):
    def extract(function, *pages):
        monkeypatch.setitem(EXTRACTORS, "faulty", Extractor(function, ()))
        (tmp_path / "crawl.warc").write_bytes(b"".join(response(page, number=n) for n, page in enumerate(pages)))
        extraction = Extraction("warc", extractor="faulty", page_seconds=0.05)
        return extract_file(tmp_path / "crawl.warc", extraction, tmp_path / "out")

    return extract


@pytest.mark.parametrize(
    ("page", "cause"),
    [(b"raise", "ValueError"), (b"spin", "took over"), (b"sleep", "took over"), (b"crash", "crashed")],
)
def test_a_page_that_breaks_the_extractor_costs_only_itself(extract_with, page, cause):
    counts = extract_with(faulty, b"before", page, b"after")
    assert (counts["documents"], counts["dropped"]) == (2, {"extractor_error": 1})
    assert "<urn:1>" in counts["problems"][0] and cause in counts["problems"][0]


def test_a_page_that_takes_too_much_memory_costs_only_itself(monkeypatch):
    monkeypatch.setattr("data_pipeline.sandbox.MAX_PAGE_MEMORY_BYTES", 32 * 2**20)
    with pytest.raises(PageFailed, match="it took over 32 MiB of memory"):
        call_in_sandbox(faulty, "swell", seconds=20)
    monkeypatch.undo()
    assert call_in_sandbox(faulty, "after", seconds=20) == "after"


def test_a_slow_start_loses_no_page(extract_with):
    assert extract_with(slow_to_start, b"one", b"two")["documents"] == 2


def test_an_extractor_that_fails_on_everything_is_an_error(extract_with):
    with pytest.raises(OSError, match="does not start"):
        extract_with(never_starts, b"one")
    with pytest.raises(DataError, match="no record can be read"):
        extract_with(faulty, b"raise", b"raise")


# File -> how many documents it gives and some text of the first, or why it is refused.
REAL_FILES = {
    "jwarc-cc.warc.gz": (1, "Common Crawl"),
    "resiliparse-warcfile.warc.gz": (16, "要闻动态"),
    "scalatools-filter_test_1.wet.gz": (25, "Say yes"),
    "scalatools-fragment3.wet.gz": (5, "Интернет-Аптека"),
    "whirlwind.warc.gz": (1, "Menú principal"),
    "whirlwind.warc.wat.gz": "no response record .found: metadata",
    "whirlwind.warc.wet.gz": (1, "Escopete"),
    "ccnet-sample.warc.txt": "has a wrong Content-Length",
    "dolma-wget-sample-0001.warc.gz": (15, "Creative Commons"),
    "jwarc-gzip_extra_sl.warc.gz": "no response record .found: warcinfo",
    "warcio-example-bad-non-chunked.warc.gz": (1, "More information..."),
    "warcio-example-iana.org-chunked.warc": (1, "Internet Assigned Numbers Authority"),
    "warcio-example-resource.warc.gz": "no response record .found: resource",
    "warcio-example-space-in-target-uri.warc.gz": "no response record .found: resource",
    "warcio-example-trunc.warc": (1, "More information..."),
    "warcio-example-wget-bad-target-uri.warc.gz": (1, "More information..."),
    "warcio-example.arc.gz": "no WARC record at all",
    "warcio-example.warc": (1, "More information..."),
    "warcio-example.warc.gz": (1, "More information..."),
    "warcio-post-test.warc.gz": (0, None),
}


def test_every_real_file_is_read_or_refused_with_its_name_and_the_cause(shared, tmp_path):
    paths = [*(shared / "commoncrawl").iterdir(), *(shared / "warc-format").iterdir()]
    assert {path.name for path in paths} == REAL_FILES.keys()
    for path in paths:
        expected = REAL_FILES[path.name]
        is_wet = ".wet" in path.name or "ccnet" in path.name
        extraction = Extraction("wet") if is_wet else Extraction("warc", "whole_page")
        if isinstance(expected, str):
            with pytest.raises(DataError, match=f"{path.name}.*{expected}"):
                extract_file(path, extraction, tmp_path / "out")
            continue
        documents, phrase = expected
        assert extract_file(path, extraction, tmp_path / "out")["documents"] == documents, path
        for text in read_column(tmp_path / "out", "text")[:1]:
            assert phrase in text, path


def test_a_page_has_one_id_in_warc_and_wet(shared):
    (page,) = read_warc(shared / "commoncrawl/whirlwind.warc.gz")
    (text,) = read_wet(shared / "commoncrawl/whirlwind.warc.wet.gz")
    assert (page.id, page.url, page.dump) == (text.id, "https://an.wikipedia.org/wiki/Escopete", "CC-MAIN-2024-22")
