import bz2
import gzip
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline import DataError
from data_pipeline.extract import Extraction, extract_file
from data_pipeline.sources.compression import DECOMPRESSORS
from data_pipeline.sources.files import check_whole
from data_pipeline.sources.parquet import read_parquet
from data_pipeline.sources.records import MAX_RECORD_BYTES

CLEAN = '{"id": "a", "url": "https://a.example", "text": "Één"}\n{"id": "b", "text": "Two\u2028lines"}\n'
METADATA = {"url": "https://a.example", "dump": "CC-MAIN-2019-18"}


def extract(tmp_path, content, name="rows.jsonl", **settings):
    """The documents, by column, and the counts that a JSONL file of these bytes gives."""
    (tmp_path / name).write_bytes(content)
    counts = extract_file(tmp_path / name, Extraction("jsonl", **settings), tmp_path / "out")
    return pq.read_table(tmp_path / "out").to_pydict(), counts


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN.encode(), "rows.jsonl"),
        (CLEAN.encode("utf-8-sig"), "rows.jsonl"),
        (CLEAN.replace("\n", "\r\n").encode(), "rows.jsonl"),
        (CLEAN.replace("\n", "\n \n").encode(), "rows.jsonl"),
        (CLEAN.strip().encode(), "rows.jsonl"),
        (CLEAN.replace('"text"', '"Text"').replace('"url"', '"URL"').encode(), "rows.jsonl"),
        (CLEAN.replace('"url": "https://a.example"', '"metadata": {"url": "https://a.example"}').encode(), "r.jsonl"),
        (gzip.compress(CLEAN.encode(), mtime=0), "rows.jsonl.gz"),
        (gzip.compress(CLEAN.encode()[:9]) + gzip.compress(CLEAN.encode()[9:]), "ROWS.JSONL.GZ"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True), "rows.jsonl.zst"),
        (lzma.compress(CLEAN.encode()), "rows.jsonl.xz"),
        (bz2.compress(CLEAN.encode()), "rows.jsonl.bz2"),
        (pa.compress(CLEAN.encode(), "lz4", asbytes=True), "rows.jsonl.lz4"),
        (CLEAN.replace('"b",', '"b", "url": NaN,').encode(), "rows.jsonl"),
    ],
)
def test_rows_read_alike_however_they_were_saved(tmp_path, content, name):
    table, counts = extract(tmp_path, content, name)
    assert (table["id"], table["url"]) == (["a", "b"], ["https://a.example", None])
    assert table["text"] == ["Één", "Two\u2028lines"]
    assert (counts["records"], counts["without_url"]) == (2, 1)


@pytest.mark.parametrize("bad", [b"\xff", b"{", b"[1]", b'{"text": 3}', b'{"text": "\\ud800"}'])
def test_a_bad_row_is_counted_and_located_and_the_rest_survive(tmp_path, bad):
    table, counts = extract(tmp_path, b'{"text": "one"}\n' + bad + b'\n{"text": "three"}\n')
    assert (table["text"], counts["dropped"]) == (["one", "three"], {"bad_record": 1})
    assert counts["problems"][0].startswith("line 2:")


def test_rows_past_the_limits_are_counted_and_the_next_is_read(tmp_path):
    def nested(depth):
        return b'{"text": "nested", "tree": ' + b"[" * depth + b"]" * depth + b"}\n"

    large = b'{"text": "' + b"x" * 3 * MAX_RECORD_BYTES + b'"}\n'
    table, counts = extract(tmp_path, large + nested(10**5) + nested(201) + nested(199))
    assert (table["text"], counts["dropped"]) == (["nested"], {"too_large": 1, "too_deep": 2})


def test_parquet_reads_as_jsonl_does(tmp_path):
    rows = {"Text": ["one", None, "three"], "id": [7, 8, 7], "metadata": [{"url": "https://a.example"}, None, None]}
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table(rows), path)
    counts = extract_file(path, Extraction("parquet"), tmp_path / "out")
    table = pq.read_table(tmp_path / "out").to_pydict()
    assert (table["id"], table["text"], table["url"]) == (["7", "7#2"], ["one", "three"], ["https://a.example", None])
    assert counts["problems"][0].startswith("row 2:")
    with pytest.raises(DataError, match=r"'body'.*\['Text', 'id', 'metadata'\]"):
        extract_file(path, Extraction("parquet", text_column="body"), tmp_path / "out")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DataError, match=r"rows\.parquet is not Parquet, or is cut short"):
        extract_file(path, Extraction("parquet"), tmp_path / "out")


def test_another_text_column_is_a_setting_and_the_error_lists_the_columns(tmp_path):
    with pytest.raises(DataError, match=r"source.text_column.*\['content'\]"):
        extract(tmp_path, b'{"content": "here"}')
    assert extract(tmp_path, b'{"content": "here"}', text_column="content")[0]["text"] == ["here"]


def test_missing_and_repeated_ids_become_distinct(tmp_path):
    table, _ = extract(tmp_path, b'{"text": "same"}\n' * 2 + b'{"id": 0, "text": "same"}\n' * 2)
    assert len(set(table["id"])) == 4
    assert table["id"][2] == "0"


def test_rows_with_one_id_in_two_files_are_sampled_apart(tmp_path):
    first, second = (extract(tmp_path, b'{"id": 0, "text": "%b"}' % text)[0] for text in (b"one", b"two"))
    assert first["id"] == second["id"] and first["sample_key"] != second["sample_key"]


def test_a_cut_or_empty_file_is_refused(tmp_path):
    with pytest.raises(DataError, match="cut short"):
        extract(tmp_path, gzip.compress(CLEAN.encode())[:-12], "rows.jsonl.gz")
    with pytest.raises(DataError, match="ends inside line 2"):
        extract(tmp_path, CLEAN.encode()[:-5])
    with pytest.raises(DataError, match="every record is too large"):
        extract(tmp_path, b"{" + b" " * MAX_RECORD_BYTES + b"}")
    with pytest.raises(DataError, match="no records"):
        extract(tmp_path, b"\n")


@pytest.mark.parametrize(
    "columns",
    [
        {"metadata": json.dumps(METADATA)},
        {"Metadata": METADATA},
        {"metadata": METADATA, "url": float("nan"), "dump": ""},
        {"metadata": "not JSON", **METADATA},
        {"metadata": "[1, 2]", **METADATA},
        {"metadata": {"url": "https://loses.example"}, **METADATA},
    ],
)
def test_the_url_and_the_snapshot_are_found_wherever_a_row_holds_them(tmp_path, columns):
    table, _ = extract(tmp_path, json.dumps({"text": "one", **columns}).encode())
    assert (table["url"], table["dump"]) == ([METADATA["url"]], [METADATA["dump"]])


@pytest.mark.parametrize(
    "columns",
    [
        {"metadata": [json.dumps(METADATA)]},
        {"metadata": pa.array([METADATA], pa.map_(pa.string(), pa.string()))},
        {"url": [METADATA["url"].encode()], "dump": [METADATA["dump"].encode()]},
    ],
)
def test_parquet_may_hold_them_as_json_text_a_map_or_bytes(tmp_path, columns):
    pq.write_table(pa.table({"text": ["one"], **columns}), tmp_path / "rows.parquet")
    (record,) = read_parquet(tmp_path / "rows.parquet", "text")
    assert (record.url, record.dump) == (METADATA["url"], METADATA["dump"])


def test_nan_is_a_missing_value_in_every_column(tmp_path):
    with_nan = extract(tmp_path, b'{"text": "one", "id": NaN, "url": NaN, "dump": NaN, "date": NaN}')
    assert with_nan == extract(tmp_path, b'{"text": "one"}')


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[{"text": "one"}, {"text": "two"}]', "holds a JSON array"),
        (b'\xef\xbb\xbf[\r\n{"text": "one"},\r\n{"text": "two"}\r\n]', "holds a JSON array"),
        (b"[" + b" " * MAX_RECORD_BYTES + b"]", "holds a JSON array"),
        (CLEAN.encode("utf-16"), "is saved as UTF-16"),
    ],
    ids=["one line", "a line an object", "too large", "UTF-16"],
)
def test_a_file_that_is_not_json_lines_is_refused_with_what_it_is(tmp_path, content, cause):
    with pytest.raises(DataError, match=f"rows.json {cause}"):
        extract(tmp_path, content, "rows.json")


@pytest.mark.parametrize("suffix", DECOMPRESSORS)
def test_every_compression_reads_whole_and_is_refused_when_cut(tmp_path, suffix):
    codec = {".gz": "gzip", ".zst": "zstd", ".br": "brotli"}.get(suffix, suffix[1:])
    path = tmp_path / f"rows.jsonl{suffix}"
    if codec in ("xz", "lzma"):
        path.write_bytes(lzma.compress(CLEAN.encode(), lzma.FORMAT_XZ if codec == "xz" else lzma.FORMAT_ALONE))
    else:
        with pa.CompressedOutputStream(path, codec) as stream:
            stream.write(CLEAN.encode())
    check_whole(path)
    assert extract(tmp_path, path.read_bytes(), path.name)[0]["id"] == ["a", "b"]
    with pytest.raises(DataError, match="cut short"):
        extract(tmp_path, path.read_bytes()[:-3], path.name)
    with pytest.raises(DataError, match="cut short"):
        check_whole(path)
