import gzip
import json
import os

import pandas as pd
import pytest
from support import ablate, ablate_json, jsonl, read_export, stages, write_files

SNAPSHOTS = ["CC-MAIN-2019-18", "CC-MAIN-2024-10"]
CRAWL = ["source=commoncrawl", f"source.snapshots=[{','.join(SNAPSHOTS)}]", "executor.workers=2"]


def crawl_file(kind, text):
    block = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<p>{text}</p>" if kind == "warc" else text
    header = "response\r\nContent-Type: application/http" if kind == "warc" else "conversion"
    header += f"\r\nWARC-Record-ID: <{text}>\r\nContent-Length: {len(block)}"
    return gzip.compress(f"WARC/1.0\r\nWARC-Type: {header}\r\n\r\n{block}\r\n\r\n".encode())


@pytest.fixture
def crawl(server):
    """Common Crawl's layout below /commoncrawl: two snapshots of eight files, each with one page."""
    for snapshot in SNAPSHOTS:
        for kind, ending in (("warc", "warc.gz"), ("wet", "warc.wet.gz")):
            paths = [f"crawl-data/{snapshot}/segments/{n}/{kind}/page-{n}.{ending}" for n in range(8)]
            server.files[f"/commoncrawl/crawl-data/{snapshot}/{kind}.paths.gz"] = gzip.compress(
                "\n".join(paths).encode()
            )
            server.files |= {
                f"/commoncrawl/{path}": crawl_file(kind, f"{snapshot} {n}") for n, path in enumerate(paths)
            }
    return server


def exported(folder, *arguments, **options):
    ablate("export", *arguments, "out=out", cwd=folder, **options)
    return read_export(folder / "out").sort_values("id", ignore_index=True)


@pytest.mark.slow
def test_a_misbehaving_common_crawl_gives_the_same_sample_over_http_and_s3_and_as_wet(crawl, tmp_path):
    http = f"source.path={crawl.url}/commoncrawl"
    variant = "experiment.variants.pages.extractor=whole_page"
    tables = []
    for name, settings in {
        "http": [http],
        "s3": ["source.path=s3://commoncrawl"],
        "wet": [http, "source.kind=wet"],
    }.items():
        for path in crawl.files:
            crawl.faults[path] = ["cut", 503 if "paths" in path else "cut"]
        tables.append(exported(tmp_path, variant, *CRAWL, "source.files=2", *settings, f"workdir={name}"))
    assert list(tables[0].dump) == sorted(SNAPSHOTS * 2)
    assert tables[1].file_path.str.startswith("s3://commoncrawl/crawl-data/").all()
    over_http, over_s3, as_wet = (table.drop(columns="file_path") for table in tables)
    assert over_http.equals(over_s3) and over_http.equals(as_wet)
    assert not list(tmp_path.rglob("*.gz"))


def test_more_files_add_only_their_own_downloads_and_a_stored_sample_needs_no_server(crawl, tmp_path):
    command = ["data", "variant=raw", *CRAWL, "source.kind=wet", f"source.path={crawl.url}/commoncrawl"]
    assert ablate_json(*command, "source.files=2", cwd=tmp_path)["variants"]["raw"]["share_sampled"] == 0.25
    crawl.gets.clear()
    assert ablate_json(*command, "source.files=3", cwd=tmp_path)["variants"]["raw"]["documents_in"] == 6
    assert len(crawl.gets) == 2
    crawl.files.clear()
    assert ablate_json(*command, "source.files=3", cwd=tmp_path)["computed"] == []


def test_an_unknown_snapshot_and_a_damaged_file_are_named(crawl, tmp_path):
    command = ["data", "variant=raw", *CRAWL, "source.kind=wet", f"source.path={crawl.url}/commoncrawl"]
    error = ablate(*command, "source.snapshots=[CC-MAIN-2019-19]", cwd=tmp_path, status=2).stderr
    assert "CC-MAIN-2019-19/wet.paths.gz: the server answers 404" in error
    whole = dict(crawl.files)
    crawl.files |= {path: content[:-9] for path, content in whole.items() if "paths" not in path}
    assert ".warc.wet.gz is cut short" in ablate(*command, cwd=tmp_path, status=2).stderr
    crawl.files |= whole
    assert ablate_json(*command, cwd=tmp_path)["variants"]["raw"]["documents_kept"] == 2


def test_a_changed_remote_file_is_read_again(server, tmp_path):
    command = ["variant=raw", "source=jsonl", f"source.path={server.url}/rows.jsonl?token=1"]
    for text in ("one", "two"):
        server.files["/rows.jsonl"] = jsonl([text]).encode()
        assert list(exported(tmp_path, *command).text) == [text]


def parquet(texts):
    return pd.DataFrame({"text": texts}).to_parquet()


@pytest.mark.processes
def test_a_data_set_is_read_through_the_hubs_api_and_stays_at_its_commit(server, tmp_path):
    commit, files = "c" * 40, {f"data/train-0000{n}-of-00003.parquet": parquet([f"row {n}"]) for n in range(3)}
    listed = [{"type": "file", "path": name, "size": len(content), "oid": "0" * 40} for name, content in files.items()]
    folder = {"type": "directory", "path": "data", "oid": "0" * 40}
    info = {"id": "lab/corpus", "sha": commit}
    answers = {"": info, f"/revision/{commit}": info, "/revision/main": info, f"/tree/{commit}/data": listed}
    answers |= {f"/tree/{commit}": [folder, *listed], f"/paths-info/{commit}": []}
    server.files = {f"/api/datasets/lab/corpus{path}": json.dumps(answer).encode() for path, answer in answers.items()}
    for revision in ("main", commit):
        served = files | {"README.md": b"A corpus"}
        server.files |= {f"/datasets/lab/corpus/resolve/{revision}/{name}": content for name, content in served.items()}
    options = {"env": os.environ | {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")}}

    command = ["variant=raw", "source=hub", "source.path=lab/corpus"]
    assert len(exported(tmp_path, *command, "source.files=2", **options)) == 2
    del server.files["/datasets/lab/corpus/resolve/main/README.md"]
    assert sorted(exported(tmp_path, *command, **options).text) == ["row 0", "row 1", "row 2"]


def test_variants_read_their_own_sources(tmp_path):
    experiment = """
baseline: raw
variants:
  raw:
  table: {source: {format: parquet, path: rows.parquet}}
  data_set: {source: {format: hub, path: corpus, split: test}}
"""
    files = {"conf/experiment/mine.yaml": experiment, "rows.jsonl": jsonl(["a"])}
    write_files(tmp_path, files | {"corpus/train.jsonl": jsonl(["a"] * 4), "corpus/test.jsonl": jsonl(["a"] * 3)})
    (tmp_path / "rows.parquet").write_bytes(parquet(["a", "b"]))
    output = ablate_json(
        "data", "-cd", "conf", "experiment=mine", "source=jsonl", "source.path=rows.jsonl", cwd=tmp_path
    )
    assert [funnel["documents_kept"] for funnel in output["variants"].values()] == [1, 2, 3]
    assert "sample" not in stages(output["computed"])


@pytest.mark.processes
def test_after_fetch_nothing_needs_the_network(crawl, tmp_path):
    crawl.files["/rows.jsonl"] = jsonl(["a row"]).encode()
    variants = f"experiment.variants={{raw: null, url: {{source: {{format: jsonl, path: '{crawl.url}/rows.jsonl'}}}}}}"
    settings = [f"+{variants}", "baseline=raw", *CRAWL, "source.kind=wet", f"source.path={crawl.url}/commoncrawl"]
    settings += ["source.files=2", "eval.data=packaged", "eval.tasks=[piqa]"]
    assert "Run `fetch`" in ablate("data", *settings, "offline=true", cwd=tmp_path, status=2).stderr
    assert ablate_json("fetch", *settings, "inputs=false", cwd=tmp_path)["input_files"] == 0
    assert ablate_json("plan", *settings, cwd=tmp_path)["missing_assets"] == ["5 remote input files"]

    whole = dict(crawl.files)
    crawl.files |= {path: content[:-9] for path, content in whole.items() if path.endswith("wet.gz")}
    assert ".warc.wet.gz is damaged or cut short" in ablate("fetch", *settings, cwd=tmp_path, status=2).stderr
    crawl.files |= whole
    assert ablate_json("fetch", *settings, cwd=tmp_path)["input_files"] == 5
    crawl.files.clear()
    assert ablate_json("plan", *settings, cwd=tmp_path)["missing_assets"] == []
    funnels = ablate_json("data", *settings, "offline=true", cwd=tmp_path)["variants"]
    assert [funnel["documents_kept"] for funnel in funnels.values()] == [4, 1]


@pytest.mark.slow
def test_a_bucket_is_read_and_written(server, tmp_path, monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*s3.get_host_and_port()))
        bucket = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        bucket.mkdir("lab")
        bucket.pipe({"lab/in/a.jsonl": jsonl(["one"], "a").encode(), "lab/in/b.jsonl": jsonl(["two"], "b").encode()})
        command = ["export", "variant=raw", "source=jsonl", "source.path=s3://lab/in"]
        assert ablate_json(*command, "out=s3://lab/my out", cwd=tmp_path)["documents"] == 2
        ablate(*command, "source.path=s3://lab/in/b.jsonl", "out=s3://lab/my out/", cwd=tmp_path)
        assert bucket.find("lab/my out") == [
            f"lab/my out/{name}" for name in (".fineweb-ablate.json", "README.md", "part-00000.parquet")
        ]
        assert list(pd.read_parquet("lab/my out/part-00000.parquet", filesystem=bucket).text) == ["two"]
        assert "neither empty nor" in ablate(*command, "out=s3://lab/in", cwd=tmp_path, status=2).stderr
        assert "Cannot write to s3://absent/x" in ablate(*command, "out=s3://absent/x", cwd=tmp_path, status=1).stderr
    finally:
        s3.stop()
