import pytest

from data_pipeline.sources.sample import write_sample_crawl
from data_pipeline.sources.warc import read_warc
from fineweb_ablate.inputs.assets import fetch


@pytest.mark.slow
def test_the_sample_crawl_is_a_valid_warc_and_the_same_every_time(tmp_path):
    first, second = tmp_path / "first.warc.gz", tmp_path / "second.warc.gz"
    pages = write_sample_crawl(fetch("olmo-eval.zip"), [first])
    write_sample_crawl(fetch("olmo-eval.zip"), [second])
    assert first.read_bytes() == second.read_bytes()
    assert len({record.id for record in read_warc(first)}) == pages > 1000
