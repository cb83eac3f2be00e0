import os
import signal
import tomllib
from pathlib import Path
from threading import Thread
from unittest.mock import patch

import pytest
from crawl_server import Server
from hypothesis import settings
from support import require

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1"}
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
# A script's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark as quick each test that is in no tier, before `-m` chooses."""
    # pytest's own list also has the marks of its plug-ins, such as parametrize.
    declared = tomllib.loads(config.inipath.read_text())["tool"]["pytest"]["ini_options"]["markers"]
    tiers = {line.partition(":")[0] for line in declared}
    for item in items:
        if tiers.isdisjoint(mark.name for mark in item.iter_markers()):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(autouse=True)
def unchanged_environment():
    """Some libraries set variables when a test imports them, and later tests' workers would inherit those."""
    with patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def shared():
    """Real pages and benchmark items, which belong to other people and are not in the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    require(folder.is_dir(), "the real test data is not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def articles():
    """Real, distinct English passages that pass FineWeb's rules more often than not."""
    from data_pipeline.sources.sample_prose import read_passages
    from fineweb_ablate.inputs.assets import fetch

    return read_passages(fetch("olmo-eval.zip"))["stories"][:120]


@pytest.fixture(scope="session")
def small_tokenizer(tmp_path_factory):
    """GPT-2's first 512 tokens."""
    from data_pipeline.tokenizer import cut_gpt2_tokenizer
    from fineweb_ablate.inputs.assets import fetch

    path = tmp_path_factory.mktemp("tokenizer")
    cut_gpt2_tokenizer(fetch("gpt2-tokenizer.json"), 512, path)
    return path


@pytest.fixture
def server(monkeypatch):
    """S3 leads here too, with dummy keys and no look-up of cloud metadata."""
    with Server() as server:
        environment = {
            "no_proxy": "127.0.0.1",
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
