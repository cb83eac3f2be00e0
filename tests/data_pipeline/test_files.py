"""Which files a path names. The rules for names are tested on a local folder and on a remote one alike."""

import gzip
import io

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline import DataError
from data_pipeline.sources.files import list_files
from data_pipeline.sources.listings import list_data_set
from data_pipeline.sources.remote import list_remote_files

ROW = b'{"text": "one"}\n'


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(ROW)


@pytest.fixture(params=["local", "remote"])
def find(request, tmp_path):
    """Writes files into a folder, and gives the files and the notes of a path in it, both without the folder's name."""
    root = f"{tmp_path}/" if request.param == "local" else f"memory://{tmp_path}/"

    def find(contents, path="", source_format="jsonl"):
        for name, content in contents.items():
            with fsspec.open(root + name, "wb") as file:
                file.write(content)
        if request.param == "local":
            files, notes = list_files(root + path, source_format, tmp_path / "store")
        else:
            files, notes = list_remote_files(root + path, source_format)
        return sorted(str(file).removeprefix(root) for file in files), [note.replace(root, "") for note in notes]

    return find


def test_a_path_is_a_file_a_folder_or_a_glob(tmp_path):
    folder = tmp_path / "crawl [2024]"
    write(folder, "a.jsonl", "deep/b.jsonl.gz", "notes.txt", "._a.jsonl", "store/results.jsonl")
    wanted = [folder / "a.jsonl", folder / "deep" / "b.jsonl.gz"]
    assert list_files(str(folder), "jsonl", folder / "store").files == wanted
    assert list_files(str(wanted[0]), "jsonl", folder / "store").files == wanted[:1]
    assert list_files(f"{tmp_path}/**/*.gz", "jsonl", folder / "store").files == wanted[1:]
    with pytest.raises(DataError, match="holds no warc file"):
        list_files(str(folder), "warc", folder / "store")


def test_every_compression_is_found_and_other_files_are_named(find):
    data = ["a.jsonl", "b.jsonl.xz", "c.json.zstd", "d.JSONL.LZ4"]
    companions = ["README.md", "_SUCCESS", ".a.jsonl.crc", "._a.jsonl", ".git/config"]
    files, notes = find(dict.fromkeys([*data, *companions, "e.jsonl.zip", "f.csv"], ROW))
    assert files == data
    assert notes == ["Left out 2 files not named as source.format expects (such as e.jsonl.zip)."]


@pytest.mark.parametrize("path", ["", "**/*.jsonl"])
@pytest.mark.parametrize(
    ("folder", "tool"), [("removed", "datatrove"), ("_temporary", "Spark"), ("attributes", "Dolma")]
)
def test_another_tools_folder_is_left_out_unless_the_path_names_it(find, path, folder, tool):
    inside = f"out/{folder}/0/a.jsonl"
    files, (note,) = find({"out/a.jsonl": ROW, inside: ROW}, path)
    assert files == ["out/a.jsonl"]
    assert note.startswith(f"Left out 1 file in {folder}/, where {tool}") and note.endswith(f"({inside}).")
    for naming in (inside, f"out/{folder}", f"out/{folder}/0", f"out/{folder}/*/*", f"*/{folder}/**/*.jsonl"):
        assert find({}, naming) == ([inside], [])


def test_hidden_files_and_other_tools_records_are_left_out_unless_named(find):
    others = [".ipynb_checkpoints/a.jsonl", "dataset_info.json", "logs/executor.json", "logs/stats/00000.json"]
    assert find(dict.fromkeys(["a.json", *others], ROW)) == (
        ["a.json"],
        [
            "Left out 1 file whose name or folder starts with a dot (.ipynb_checkpoints/a.jsonl).",
            "Left out 3 files that another tool wrote to describe the data (such as dataset_info.json).",
        ],
    )
    assert find({}, ".ipynb*/*") == (others[:1], [])
    assert find({}, "dataset_info.json") == (["dataset_info.json"], [])


def test_empty_shards_are_left_out_and_damaged_ones_are_not(find):
    empty = {"b.jsonl": b"", "c.jsonl": b"\xef\xbb\xbf\r\n", "d.jsonl.gz": gzip.compress(b"")}
    files, notes = find({"a.jsonl": ROW, "cut.jsonl.gz": gzip.compress(ROW)[:12], **empty})
    assert (files, notes) == (["a.jsonl", "cut.jsonl.gz"], ["Left out 3 files with no records (such as b.jsonl)."])


def test_a_parquet_shard_with_no_rows_is_left_out(find):
    def parquet(*texts):
        file = io.BytesIO()
        pq.write_table(pa.table({"text": pa.array(texts, pa.string())}), file)
        return file.getvalue()

    files, notes = find({"a.parquet": parquet("one"), "b.parquet": parquet()}, source_format="parquet")
    assert (files, notes) == (["a.parquet"], ["Left out 1 file with no records (b.parquet)."])


@pytest.mark.parametrize("source_format", ["jsonl", "parquet"])
def test_a_folder_of_save_to_disk_is_refused_with_the_way_out(find, source_format):
    names = ["dataset_dict.json", "train/data-00000-of-00001.arrow", "train/dataset_info.json", "train/state.json"]
    with pytest.raises(DataError, match=r"save_to_disk.*to_parquet"):
        find(dict.fromkeys(names, ROW), source_format=source_format)


def test_the_hub_source_refuses_a_folder_of_save_to_disk_with_the_way_out(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"text": ["one"]}).save_to_disk(tmp_path / "saved")
    with pytest.raises(DataError, match=r"save_to_disk.*to_parquet"):
        list_data_set(str(tmp_path / "saved"), name=None, split="train", revision=None)


@pytest.mark.parametrize("path", ["", "*/*.jsonl"])
def test_a_file_is_read_once_however_many_links_lead_to_it(tmp_path, path):
    write(tmp_path, "crawl/v1/a.jsonl", "crawl/v1/b.jsonl", "elsewhere/c.jsonl")
    crawl = tmp_path / "crawl"
    (crawl / "latest").symlink_to("v1")
    (crawl / "more").symlink_to("../elsewhere")
    (crawl / "v1/hard.jsonl").hardlink_to(crawl / "v1/a.jsonl")
    files, notes = list_files(str(crawl / path), "jsonl", tmp_path / "store")
    assert files == [crawl / "more/c.jsonl", crawl / "v1/a.jsonl", crawl / "v1/b.jsonl"]
    assert notes == [f"Left out 4 links to input that is already read (such as {crawl}/latest/a.jsonl)."]


def test_links_that_loop_or_lead_nowhere_are_named(tmp_path):
    write(tmp_path, "crawl/a.jsonl", "beside.jsonl")
    crawl = tmp_path / "crawl"
    for name, target in {"here": ".", "up": "..", "itself": "itself", "unmounted": "absent"}.items():
        (crawl / name).symlink_to(target)
    assert list_files(str(crawl), "jsonl", tmp_path / "store") == (
        [crawl / "a.jsonl"],
        [
            f"Left out 2 links back to an enclosing folder (such as {crawl}/here).",
            f"Left out 2 links to nothing (such as {crawl}/itself).",
        ],
    )
    (crawl / "b.jsonl").symlink_to("purged")
    with pytest.raises(DataError, match=r"b\.jsonl is a link to a file that does not exist"):
        list_files(str(crawl), "jsonl", tmp_path / "store")
