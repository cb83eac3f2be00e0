import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.sources.records import MAX_RECORD_BYTES
from data_pipeline.tables import BATCH_BYTES, batched, iter_column, read_rows, write_rows

# Prints the most memory, in kB, that extracting a file and reading its texts back has taken.
PEAK_MEMORY = """
import re, sys
from pathlib import Path
from data_pipeline.extract import Extraction, extract_file
from data_pipeline.tables import iter_column

source, out = map(Path, sys.argv[1:])
documents = extract_file(source, Extraction(source.suffix[1:]), out)["documents"]
assert sum(1 for _ in iter_column(out, "text")) == documents > 0
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@given(st.lists(st.text(max_size=20)), st.integers(1, 5), st.integers(1, 40))
def test_a_batch_ends_with_the_item_that_fills_it(texts, size, max_bytes):
    def is_full(batch):
        return len(batch) >= size or len("".join(batch).encode()) >= max_bytes

    batches = list(batched(texts, size, max_bytes))
    assert [text for batch in batches for text in batch] == texts
    assert all(is_full(batch) for batch in batches[:-1])
    assert not any(is_full(batch[:-1]) for batch in batches)


def test_large_rows_are_written_in_small_groups_and_read_back_whole(tmp_path):
    path = tmp_path / "rows.parquet"
    texts = [letter * (BATCH_BYTES // 2) for letter in "abcd"] + ["small"] * 600
    assert write_rows(path, pa.schema({"text": pa.string()}), ({"text": text} for text in texts)) == 604
    metadata = pq.read_metadata(path)
    assert [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)] == [2, 2, 512, 88]
    assert list(iter_column(path, "text")) == texts
    assert read_rows(path, "text", [603, 2]) == {2: texts[2], 603: "small"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
def test_documents_at_the_size_limit_take_under_a_gigabyte(tmp_path, name):
    # One emoji makes Python hold every character in four bytes.
    text = "😀" + "x" * (MAX_RECORD_BYTES - 100)
    if name == "rows.jsonl":
        with (tmp_path / name).open("w") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for _ in range(24))
    else:
        texts = pa.DictionaryArray.from_arrays([0] * 24, [text])
        pq.write_table(pa.table({"text": texts}), tmp_path / name, store_schema=False)
    command = [sys.executable, "-c", PEAK_MEMORY, tmp_path / name, tmp_path / "out"]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) < 10**6
