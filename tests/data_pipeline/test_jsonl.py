import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline import DataError
from data_pipeline.extract import Extraction, extract_file
from data_pipeline.sources.files import find_files
from data_pipeline.sources.records import MAX_RECORD_BYTES

CLEAN = '{"id": "a", "url": "https://a.example", "text": "Één"}\n{"id": "b", "text": "Two\u2028lines"}\n'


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
        extract(tmp_path, b"[" + b" " * MAX_RECORD_BYTES + b"]", "array.json")
    with pytest.raises(DataError, match="no records"):
        extract(tmp_path, b"\n")


def test_a_path_is_a_file_a_folder_or_a_glob(tmp_path):
    folder = tmp_path / "crawl [2024]"
    (folder / "deep").mkdir(parents=True)
    (folder / "store").mkdir()
    wanted = [folder / "a.jsonl", folder / "deep" / "b.jsonl.gz"]
    for path in (*wanted, folder / "notes.txt", folder / "._a.jsonl", folder / "store" / "results.jsonl"):
        path.touch()
    assert find_files(str(folder), "jsonl", folder / "store") == wanted
    assert find_files(str(wanted[0]), "jsonl", folder / "store") == wanted[:1]
    assert find_files(f"{tmp_path}/**/*.gz", "jsonl", folder / "store") == wanted[1:]
    with pytest.raises(DataError, match="holds no warc file"):
        find_files(str(folder), "warc", folder / "store")
