import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from fineweb_ablate.errors import StageFailed
from fineweb_ablate.inputs import assets


@pytest.fixture
def fetch_from(tmp_path, monkeypatch):
    """Fetches an asset whose origins are files on a loopback server."""
    for name in ("right", "wrong"):
        (tmp_path / name).write_text(name)
    monkeypatch.setenv("FINEWEB_ABLATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def fetch(*names):
        origins = tuple(partial(assets._from_url, f"http://127.0.0.1:{server.server_port}/{name}") for name in names)
        monkeypatch.setitem(assets.ASSETS, "model", assets.Asset(hashlib.sha256(b"right").hexdigest(), origins))
        return assets.fetch("model")

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield fetch
        server.shutdown()


def test_origins_are_tried_until_the_checksum_fits_and_the_copy_is_kept(fetch_from):
    assert fetch_from("absent", "wrong", "right").read_text() == "right"
    assert fetch_from("absent").read_text() == "right"


def test_a_damaged_copy_is_fetched_again(fetch_from):
    fetch_from("right").write_text("rigth")
    assert fetch_from("right").read_text() == "right"


def test_a_process_notices_a_deleted_copy_and_another_cache_folder(fetch_from, tmp_path, monkeypatch):
    fetch_from("right").unlink()
    assert fetch_from("right").read_text() == "right"
    monkeypatch.setenv("FINEWEB_ABLATE_CACHE", str(tmp_path / "elsewhere"))
    assert fetch_from("right") == tmp_path / "elsewhere" / "model"


def test_a_wrong_file_is_never_kept(fetch_from, tmp_path):
    with pytest.raises(StageFailed, match=r"404.*SHA-256 was.*by hand"):
        fetch_from("absent", "wrong")
    assert not (tmp_path / "cache" / "model").exists()
