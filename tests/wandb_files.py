"""Reads back the files of offline wandb runs.

A `.wandb` file is a log in LevelDB's format: a header, then blocks of frames, each of which holds a record or a part.
"""

import json
import struct
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

FILE_HEADER_BYTES = 7
BLOCK_BYTES = 32768
# A frame's checksum, length and kind.
FRAME_HEADER = struct.Struct("<IHB")
# The kinds of frame that end a record.
WHOLE, LAST_PART = 1, 4


def read_records(path):
    data = path.read_bytes()
    position = FILE_HEADER_BYTES
    parts = b""
    while position + FRAME_HEADER.size <= len(data):
        left_in_block = -position % BLOCK_BYTES
        if 0 < left_in_block < FRAME_HEADER.size:
            position += left_in_block
            continue
        _, length, kind = FRAME_HEADER.unpack_from(data, position)
        position += FRAME_HEADER.size
        parts += data[position : position + length]
        position += length
        if kind in (WHOLE, LAST_PART):
            yield Record.FromString(parts)
            parts = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_runs(workdir):
    """The workdir's offline runs, by name. No run may have two folders."""
    runs = {}
    for path in workdir.glob("wandb/offline-run-*/*.wandb"):
        records = list(read_records(path))
        start = next(record.run for record in records if record.HasField("run"))
        metrics = [record.metric for record in records if record.metric.glob_name]
        assert start.display_name not in runs
        runs[start.display_name] = SimpleNamespace(
            id=start.run_id,
            group=start.run_group,
            config=values(start.config.update),
            history=[values(record.history.item) for record in records if record.HasField("history")],
            axes={metric.glob_name: metric.step_metric for metric in metrics},
            exit_codes=[record.exit.exit_code for record in records if record.HasField("exit")],
            files=path.parent / "files",
        )
    return runs
