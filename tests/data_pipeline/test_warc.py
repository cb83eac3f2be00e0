import gzip

import pytest

from data_pipeline import DataError
from data_pipeline.extract import Extraction, extract_file
from data_pipeline.extractors import EXTRACTORS, Extractor, trafilatura_text, whole_page_text
from data_pipeline.sources.records import Skipped
from data_pipeline.sources.warc import read_warc, read_wet

PARAGRAPHS = [
    "The harbour was rebuilt after the storm, and the fishing boats came back in the spring of the next year.",
    "Its new wall is made of granite from the hills, which the town brought down to the shore by rail.",
]
PAGE = (
    "<html><body><nav><a href='/'>Home</a> <a href='/shop'>Shop</a></nav><script>track()</script>"
    f"<article><p>{PARAGRAPHS[0]}</p><p>{PARAGRAPHS[1]}</p></article></body></html>"
)


def response(body, headers="Content-Type: text/html", status="200 OK", number=0):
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
        ("<p>café</p>".encode("cp1252"), "Content-Type: text/html; charset=windows-1252"),
        (gzip.compress("<p>café</p>".encode()), "Content-Type: text/html; charset=utf-8\r\nContent-Encoding: gzip"),
        (
            "c\r\n<p>café</p>\r\n0\r\n\r\n".encode(),
            "Content-Type: TEXT/HTML; charset=utf-8\r\nTransfer-Encoding: chunked",
        ),
    ],
)
def test_a_body_is_decoded_as_its_headers_say(tmp_path, body, headers):
    (record,) = read(tmp_path, response(body, headers))
    assert (record.id, record.url, record.content) == ("<urn:0>", "https://site.example/0", "<p>café</p>")


def test_responses_that_are_not_pages_are_counted(tmp_path):
    content = response(b"%PDF", "Content-Type: application/pdf") + response(b"<p>Gone</p>", status="404 Not Found")
    assert read(tmp_path, content) == [Skipped("not_html"), Skipped("http_status")]


@pytest.mark.parametrize(("name", "pack", "margin"), [("crawl.warc", bytes, 8), ("crawl.warc.gz", gzip.compress, 1)])
def test_a_file_cut_inside_a_record_is_refused(tmp_path, name, pack, margin):
    first, second = pack(response(b"<p>One</p>")), pack(response(b"<p>Two</p>", number=1))
    for cut in range(margin, len(second) - margin):
        with pytest.raises(DataError, match="cut short"):
            read(tmp_path, first + second[:cut], name)


def test_trafilatura_keeps_the_article_once_and_has_no_memory():
    assert {trafilatura_text(PAGE) for _ in range(6)} == {"\n".join(PARAGRAPHS)}


def test_whole_page_keeps_all_visible_text():
    assert whole_page_text(PAGE) == "\n".join(["Home Shop", *PARAGRAPHS])


def test_a_page_that_breaks_the_extractor_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setitem(EXTRACTORS, "fragile", Extractor(lambda html: str(1 / int(html)), ()))
    (tmp_path / "crawl.warc").write_bytes(b"".join(response(b"%d" % n, number=n) for n in range(3)))
    counts = extract_file(tmp_path / "crawl.warc", Extraction("warc", "fragile"), tmp_path / "out")
    assert (counts["documents"], counts["dropped"]) == (2, {"extractor_error": 1})
    assert "<urn:0>" in counts["problems"][0]


@pytest.mark.parametrize(
    ("name", "documents"),
    [
        ("commoncrawl/whirlwind.warc.gz", 1),
        ("commoncrawl/resiliparse-warcfile.warc.gz", 16),
        ("commoncrawl/jwarc-cc.warc.gz", 1),
        ("commoncrawl/scalatools-filter_test_1.wet.gz", 25),
        ("warc-format/dolma-wget-sample-0001.warc.gz", 15),
        ("warc-format/warcio-example-bad-non-chunked.warc.gz", 1),
        ("warc-format/warcio-example-iana.org-chunked.warc", 1),
    ],
)
def test_real_files_give_their_documents(shared, tmp_path, name, documents):
    extraction = Extraction("wet") if ".wet" in name else Extraction("warc", "whole_page")
    counts = extract_file(shared / name, extraction, tmp_path / "out")
    assert (counts["records"], counts["documents"]) == (documents, documents)


def test_a_page_has_one_id_in_warc_and_wet(shared):
    (page,) = read_warc(shared / "commoncrawl/whirlwind.warc.gz")
    (text,) = read_wet(shared / "commoncrawl/whirlwind.warc.wet.gz")
    assert (page.id, page.url, page.dump) == (text.id, "https://an.wikipedia.org/wiki/Escopete", "CC-MAIN-2024-22")


@pytest.mark.parametrize("name", ["commoncrawl/whirlwind.warc.wet.gz", "warc-format/warcio-example.arc.gz"])
def test_another_kind_of_file_is_refused_by_name(shared, name):
    with pytest.raises(DataError, match=f"{name} holds no response record"):
        list(read_warc(shared / name))
