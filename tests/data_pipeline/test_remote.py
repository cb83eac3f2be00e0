from random import Random

import pytest

from data_pipeline import DataError
from data_pipeline.sources.listings import sample_files
from data_pipeline.sources.remote import download, list_remote_files

CONTENT = Random(0).randbytes(2**16)


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    seconds = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", seconds.append)
    return seconds


@pytest.fixture
def fetch(server, tmp_path, waits):
    """Downloads CONTENT from a server that commits the given faults, one a request, and returns what arrived."""

    def fetch(*faults):
        server.files["/file"] = CONTENT
        server.faults["/file"] = list(faults)
        download(f"{server.url}/file", tmp_path / "file")
        return (tmp_path / "file").read_bytes()

    return fetch


def test_a_busy_server_is_waited_for_as_long_as_it_asks(fetch, waits):
    assert fetch(503, 429, 503) == CONTENT
    assert waits == [1, 1, 1]


def test_waits_grow_and_a_server_that_stays_busy_is_an_error(fetch, waits, monkeypatch):
    monkeypatch.setattr("urllib3.util.retry.Retry.get_retry_after", lambda *_: None)
    with pytest.raises(OSError, match=r"Cannot download .*503"):
        fetch(*[503] * 99)
    assert waits == sorted(waits) and waits[0] < 4 and waits[-1] == 120


def test_a_broken_download_goes_on_from_where_it_broke(fetch, server):
    assert fetch(*["cut"] * 8) == CONTENT
    # Each cut delivers half of what was left.
    assert [start for _, start in server.gets] == [2**16 - 2 ** (16 - cuts) for cuts in range(9)]


def test_a_server_that_ignores_ranges_repeats_no_bytes(fetch):
    assert fetch("cut", "no ranges") == CONTENT


def test_a_later_try_goes_on_too_and_a_whole_file_is_left_alone(fetch, server):
    with pytest.raises(OSError, match="Run again"):
        fetch("cut", *[503] * 99)
    assert fetch() == fetch() == CONTENT
    assert [start for _, start in server.gets[-2:]] == [2**15, 2**16]


def test_a_missing_file_is_named(server, tmp_path):
    with pytest.raises(DataError, match="absent: the server answers 404"):
        download(f"{server.url}/absent", tmp_path / "file")


def test_fsspec_urls_name_a_file_a_folder_or_a_glob():
    import fsspec

    for name in ("a.jsonl", "deep/b.jsonl.gz", "notes.txt"):
        fsspec.filesystem("memory").pipe(f"/bucket/{name}", b"{}")
    wanted = ["memory:///bucket/a.jsonl", "memory:///bucket/deep/b.jsonl.gz"]
    assert list(list_remote_files("memory://bucket", "jsonl").files) == wanted
    assert list(list_remote_files("memory://bucket/a.jsonl", "jsonl").files) == wanted[:1]
    assert list(list_remote_files("memory://bucket/*/*.gz", "jsonl").files) == wanted[1:]
    with pytest.raises(DataError, match="matches no warc file"):
        list_remote_files("memory://bucket", "warc")


def test_a_sample_is_seeded_grows_by_adding_and_is_the_same_for_wet():
    warcs = [f"crawl-data/CC-MAIN-2019-18/segments/{n // 10}/warc/file-{n % 10}.warc.gz" for n in range(200)]
    wets = [path.replace("/warc/", "/wet/").replace(".gz", ".wet.gz") for path in warcs]
    chosen = sample_files(warcs, 10, seed=0)
    assert chosen == sample_files(warcs[::-1], 20, seed=0)[:10] != sample_files(warcs, 10, seed=1)
    assert [wets[warcs.index(path)] for path in chosen] == sample_files(wets, 10, seed=0)
